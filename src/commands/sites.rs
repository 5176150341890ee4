use std::process::ExitCode;

use downbeat_schemas::{Moment, Queue, SiteStatus, Span};

use crate::client::Inquiry;
use crate::terminal::jobs::or_blank;
use crate::terminal::{Table, failure};

/// Stands for what a site withholds, or has not said.
const UNKNOWN: &str = "-";

/// List the sites, with as much of their cores and queues as they disclose
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        let sites = session.client.sites().await.map_err(failure)?;
        let headings =
            ["SITE", "STATE", "SHOWS", "SYSTEM", "CORES", "FREE", "CAP", "AGE", "QUEUES", "REASON"];
        format.print(&sites, || Table::new(headings, sites.iter().map(row)))?;
        Ok(ExitCode::SUCCESS)
    })
}

fn row(site: &SiteStatus) -> [String; 10] {
    let view = site.view.as_ref();
    let (hardware, load) =
        (view.and_then(|it| it.hardware.as_ref()), view.and_then(|it| it.load.as_ref()));
    let drains = view.map_or(&[][..], |it| &it.drains);
    let drained =
        drains.iter().map(|it| it.describe(&site.name)).reduce(|all, it| format!("{all}; {it}"));
    let (state, reason) = match (&site.unreachable, view.and_then(|it| it.trouble.as_ref())) {
        (None, None) if drains.iter().any(|it| it.queue.is_none()) => ("drained", None),
        (Some(why), _) => ("unreachable", Some(why)),
        (None, Some(trouble)) => ("stale", Some(trouble)),
        (None, None) => ("up", None),
    };
    let queues = hardware.map(|it| it.queues.iter().map(queue).collect::<Vec<_>>().join(", "));
    [
        site.name.to_string(),
        state.into(),
        or_unknown(view.map(|it| it.disclosure)),
        or_unknown(hardware.map(|it| &it.system)),
        or_unknown(hardware.map(|it| it.cores)),
        or_unknown(load.filter(|_| reason.is_none()).map(|it| it.free_cores)),
        or_blank(view.and_then(|it| it.cap)),
        or_unknown(site.seen.map(|seen| Span::from_secs((Moment::now() - seen).secs()).rough())),
        or_unknown(queues),
        or_blank(reason.or(drained.as_ref())),
    ]
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or(UNKNOWN.into(), |value| value.to_string())
}

fn queue(queue: &Queue) -> String {
    match queue.max_walltime {
        _ if queue.closed => format!("{} (closed)", queue.name),
        Some(limit) => format!("{} (up to {limit})", queue.name),
        None => queue.name.clone(),
    }
}
