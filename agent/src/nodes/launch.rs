//! Starts an agent on each other node, through the batch system's own launcher.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;
use std::process::ExitStatus;

use downbeat_schemas::agent::{ORDERS_FILE, Orders};
use downbeat_schemas::batch::Launcher;
use nix::unistd::Pid;

use super::Plan;
use crate::journal;
use crate::system::helper::Helper;

#[derive(Default)]
pub struct Launchers {
    running: HashMap<Pid, (Helper, Call)>,
    groups: HashSet<Pid>,
}

/// One run of a launcher.
struct Call {
    command: Vec<String>,
    nodes: Range<u32>,
    target: String,
}

impl Launchers {
    pub fn start(&mut self, orders: &Orders, plan: &Plan) -> Result<(), String> {
        let Some(access) = orders.node_access.as_ref().filter(|_| !plan.peers.is_empty()) else {
            return Ok(());
        };
        let environment = std::env::vars_os().collect();
        for call in calls(&access.launcher, &orders.peer_command, plan)? {
            let helper = Helper::start(&call.command, &environment, 0)
                .map_err(|error| format!("cannot run {}: {error}", call.name()))?;
            self.groups.insert(helper.pid);
            self.running.insert(helper.pid, (helper, call));
        }
        Ok(())
    }

    /// Their process groups, which are no part of this node's job.
    pub fn groups(&self) -> &HashSet<Pid> {
        &self.groups
    }

    pub fn are_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// What went wrong, if `pid` was a launcher and has failed.
    pub fn on_exit(&mut self, pid: Pid, status: ExitStatus, directory: &Path) -> Option<String> {
        let (helper, call) = self.running.remove(&pid)?;
        // Some launchers exit with 0 whatever became of their tasks, so ask the journals.
        let all_ended = call.nodes.clone().all(|node| journal::outcome(directory, node).is_some());
        if all_ended || !directory.join(ORDERS_FILE).exists() {
            return None;
        }
        Some(format!("{} ended before the job did, with {}", call.name(), helper.epitaph(status)))
    }
}

impl Call {
    fn name(&self) -> String {
        format!("`{}` for {}", self.command.first().map_or("", String::as_str), self.target)
    }
}

fn calls(launcher: &Launcher, agent: &[String], plan: &Plan) -> Result<Vec<Call>, String> {
    match launcher {
        Launcher::EachNode { command, through_shell } => (1..)
            .zip(&plan.peers)
            .map(|(node, share)| {
                let role = [
                    format!("--node={node}"),
                    format!("--of={}", plan.of),
                    format!("--share={share}"),
                ];
                let mut words: Vec<String> =
                    command.iter().map(|word| word.replace("{host}", &share.host)).collect();
                for word in agent.iter().chain(&role) {
                    words.push(if *through_shell { quoted(word)? } else { word.clone() });
                }
                Ok(Call { command: words, nodes: node..node + 1, target: share.host.clone() })
            })
            .collect(),
        Launcher::AllNodes { command, host_variable } => {
            let role = [format!("--node-from-environment={host_variable}"), "--share".into()];
            let shares = std::iter::once(&plan.here).chain(&plan.peers).map(ToString::to_string);
            let command = command.iter().chain(agent).cloned().chain(role).chain(shares).collect();
            Ok(vec![Call { command, nodes: 1..plan.of, target: "the other nodes".into() }])
        }
        Launcher::BatchSystem { .. } => Ok(vec![]),
    }
}

fn quoted(word: &str) -> Result<String, String> {
    shlex::try_quote(word).map(Into::into).map_err(|error| format!("the agent's command: {error}"))
}
