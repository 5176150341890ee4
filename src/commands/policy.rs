use std::process::ExitCode;

use downbeat_schemas::planning::{Policies, PolicySwitch, QueuePolicy};
use miette::ensure;

use crate::client::Inquiry;
use crate::terminal::jobs::or_blank;
use crate::terminal::{Table, escaped, failure};

/// Show the broker's queues and policies or, as one of its admins, switch
#[derive(clap::Args)]
pub struct Args {
    /// fifo, easy, conservative, fair-share or plan
    name: Option<String>,
    /// Only this queue [default: all, or in a switch all that have no policy of their own]
    #[arg(long)]
    queue: Option<String>,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(Args { name, queue, inquiry }: Args) -> miette::Result<ExitCode> {
    inquiry.session(async |session, format| {
        let answer = match name {
            Some(policy) => {
                session.client.switch_policy(&PolicySwitch { policy, queue: queue.clone() }).await
            }
            None => session.client.policies().await,
        };
        let mut policies = answer.map_err(failure)?;
        if let Some(queue) = queue {
            policies.queues.retain(|it| it.name == queue);
            ensure!(!policies.queues.is_empty(), "there is no queue named `{}`", escaped(queue));
        }
        format.print(&policies, || in_words(&policies))?;
        Ok(ExitCode::SUCCESS)
    })
}

fn in_words(policies: &Policies) -> String {
    if policies.policy.is_none() {
        return "This is a gatekeeper: its batch system decides the order of jobs.".into();
    }
    let row =
        |it: &QueuePolicy| [it.name.clone(), or_blank(it.policy.as_ref()), it.route.join(", ")];
    Table::new(["QUEUE", "POLICY", "ROUTES TO"], policies.queues.iter().map(row)).to_string()
}
