//! A multi-user gatekeeper's memory with 50,000 jobs in its batch queue. Slurm takes too long to
//! accept that many, so a few lines of shell stand in for its commands.

use std::fs;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::report::{Goal, Report};
use crate::rig::{Grid, Sandbox, Site, concurrently, until};
use crate::{Options, Result};

const SITE: &str = "cluster";
const SMALL: Goal = Goal::MedianUnder(200.0);
const GLANCE: Duration = Duration::from_millis(250);
const POLLS: u64 = 2;

/// A cluster of 64,000 cores, which one job fills. A broker queues up to a site's size there.
const COMMANDS: [(&str, &str); 3] = [
    ("sinfo", "seq -f 'n%g|main*|up|infinite|1-infinite|128/0/0/128|256000|(null)' 500"),
    (
        "sbatch",
        r#"until [ "$1" = --job-name ]; do shift; done
echo "$$|PENDING|Resources|N/A|$2" >>own
echo "$$|PENDING|Resources|1|1:00:00|$since|N/A|$2" >>all
printf . >>submissions
echo $$"#,
    ),
    (
        "squeue",
        r#"echo 'JOBID|'
case $* in
*--user*) cat own; printf . >>polls ;;
*) echo "1|RUNNING|None|64000|1-00:00:00|$since|$since|other"; cat all ;;
esac"#,
    ),
];

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let jobs = options.size(50_000, 2000);
    for is_direct in [true, false] {
        let mut grid = Grid::new(options).await?;
        let (slurm, accounts) = (StandIn::new(&grid.sandbox)?, vec![grid.sandbox.account().await?]);
        let keys = "poll_interval = '2s'".into();
        let site = Site { keys, accounts, ..Site::new(SITE, &slurm.batch_table()) };
        let (user, way) = match is_direct {
            true => {
                grid.add_site(site).await?;
                (grid.user(0, SITE).await?, "directly")
            }
            false => (grid.raise([site]).await?, "through a broker"),
        };
        let begun = Instant::now();
        let queueing = async {
            concurrently(jobs, async |_| user.submit_trivial(SITE).await).await?;
            slurm.await_queued(jobs as u64).await?;
            let took = begun.elapsed().as_secs_f64();
            slurm.await_polls().await.map(|()| took)
        };
        let (took, memory) = weighing(&mut grid, queueing).await?;
        report.row(&format!("{jobs} jobs queued {way}"), "s", &[took]).show();
        let measure = "The highest PSS of the gatekeeper's processes, up to two polls later";
        report.row(measure, "MB", &[memory]).goal(SMALL).show();

        grid.server(SITE)?.kill().await?;
        grid.server(SITE)?.start_again().await?;
        let ((), memory) = weighing(&mut grid, slurm.await_polls()).await?;
        report.row("The same after `kill -9`", "MB", &[memory]).goal(SMALL).show();
        slurm.await_queued(jobs as u64).await?;
    }
    Ok(())
}

/// Also gives the most memory that the site was seen to take meanwhile.
async fn weighing<T>(grid: &mut Grid, work: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
    let (mut work, mut most) = (pin!(work), 0.0);
    loop {
        most = grid.server(SITE)?.memory_of_own_program()?.pss.max(most);
        if let Ok(done) = timeout(GLANCE, &mut work).await {
            return Ok((done?, most));
        }
    }
}

struct StandIn {
    directory: PathBuf,
}

impl StandIn {
    fn new(sandbox: &Sandbox) -> Result<Self> {
        let (directory, since) = (sandbox.path(""), downbeat_schemas::Moment::now().secs());
        for (name, body) in COMMANDS {
            let script = format!("#!/bin/sh\ncd {directory:?}\nsince={since}\n{body}\n");
            sandbox.write(name, &script, 0o755)?;
        }
        for name in ["own", "all", "submissions", "polls"] {
            sandbox.write(name, "", 0o666)?;
        }
        Ok(Self { directory })
    }

    fn batch_table(&self) -> String {
        format!("adapter = 'slurm'\nbin = {:?}\n", self.directory)
    }

    fn count(&self, calls: &str) -> Result<u64> {
        Ok(fs::metadata(self.directory.join(calls))?.len())
    }

    /// Waits for as long as the calls keep coming.
    async fn await_count(&self, calls: &str, wanted: u64) -> Result<u64> {
        let mut seen = self.count(calls)?;
        while seen < wanted {
            let progress = until(async || {
                sleep(GLANCE).await;
                match self.count(calls)? {
                    count if count > seen => Ok(count),
                    count => Err(format!("the {calls} stop at {count} of {wanted}").into()),
                }
            });
            seen = progress.await?;
        }
        Ok(seen)
    }

    async fn await_queued(&self, jobs: u64) -> Result {
        match self.await_count("submissions", jobs).await? {
            count if count == jobs => Ok(()),
            count => Err(format!("{count} jobs were submitted, not {jobs}").into()),
        }
    }

    /// A poll's answer has been taken in once the next poll begins.
    async fn await_polls(&self) -> Result {
        self.await_count("polls", self.count("polls")? + POLLS + 1).await.map(drop)
    }
}
