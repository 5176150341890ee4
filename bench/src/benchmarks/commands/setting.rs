//! A grid at one size, with a job of each kind to ask about.

use downbeat_schemas::{JobId, JobState};
use serde_json::{Value, json};

use crate::rig::{Grid, Site, User, concurrently, until};
use crate::{Options, Result};

const CORES: usize = 256;

/// How much work there is.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub sites: usize,
    pub waiting: usize,
    /// Given to one command.
    pub jobs: usize,
    pub subjobs: usize,
    pub processes: usize,
    pub steps: usize,
    pub tasks: usize,
    pub files: usize,
    pub kilobytes: usize,
    /// Lines of a log, a batch script or the like.
    pub lines: usize,
}

impl Sizes {
    fn new(options: &Options, times: usize) -> Self {
        let size = |usual, quick| options.size(usual, quick) * times;
        Self {
            sites: size(3, 2),
            waiting: size(500, 10),
            jobs: size(10, 1),
            subjobs: size(25, 2),
            processes: size(8, 1),
            steps: size(30, 2),
            tasks: size(200, 4),
            files: size(200, 5),
            kilobytes: size(400, 20),
            lines: size(1000, 20),
        }
    }
}

pub struct Setting {
    pub user: User,
    pub sizes: Sizes,
    /// It has many subjobs.
    pub waiting: JobId,
    /// It has printed much, and left many files and a large one.
    pub ended: JobId,
    /// Every other task has failed.
    pub array: JobId,
    pub workflow: JobId,
    pub grid: Grid,
}

impl Setting {
    pub async fn new(options: &Options, times: usize) -> Result<Self> {
        let (sizes, mut grid) = (Sizes::new(options, times), Grid::new(options).await?);
        grid.broker_keys = "admins = ['/O=Bench/CN=User 0']".into();
        let free = Site { keys: "[reservations]".into(), ..Site::fork("free", CORES) };
        let spare = (2..sizes.sites).map(|number| Site::fork(&format!("spare{number}"), 1));
        let user = grid.raise([free, Site::fork("busy", CORES)].into_iter().chain(spare)).await?;
        user.fill("busy", CORES).await?;
        concurrently(sizes.waiting, async |_| user.submit_trivial("busy").await).await?;

        let Sizes { files, kilobytes, tasks, .. } = sizes;
        let script = format!(
            "mkdir out; seq {files} | (cd out; xargs touch); \
             seq 1000000000 2000000000 | head -c {kilobytes}000 | tee large"
        );
        let ended = json!({"command": script, "site": "free", "outputs": ["out", "large"]});
        let failing = "exit $((DOWNBEAT_TASK % 2))";
        let array = json!({"command": failing, "site": "free", "array": format!("1-{tasks}")});
        let start = async |job| Ok::<_, Box<dyn std::error::Error>>(user.submit(&job).await?.id);
        let (ended, array) = (start(ended).await?, start(array).await?);
        let workflow = start(workflow(sizes.steps)).await?;
        for (job, state) in
            [(&ended, JobState::Done), (&array, JobState::Failed), (&workflow, JobState::Done)]
        {
            until(async || user.check_state(job, state).await).await?;
        }
        let waiting = start(parallel(sizes.subjobs, "busy")).await?;
        Ok(Self { user, sizes, waiting, ended, array, workflow, grid })
    }

    /// What a command or route with no size of its own is set against.
    pub fn load(&self) -> String {
        format!("{} sites and {} waiting", self.sizes.sites, self.sizes.waiting)
    }
}

pub fn parallel(subjobs: usize, site: &str) -> Value {
    json!({"command": ["/bin/true"], "site": site, "subjobs": vec![json!({}); subjobs]})
}

/// A tree.
pub fn workflow(steps: usize) -> Value {
    let step = |number: usize| {
        let after = Vec::from_iter((number > 1).then(|| format!("s{}", number / 2)));
        json!({"name": format!("s{number}"), "command": ["/bin/true"], "after": after})
    };
    json!({"site": "free", "steps": Vec::from_iter((1..=steps).map(step))})
}
