//! A workflow's steps: all of them as a graph, and one in detail.

use std::collections::HashSet;

use downbeat_schemas::workflow::StepStatus;
use downbeat_schemas::{JobState, JobStatus, Moment};
use maud::{Markup, html};

use crate::draw::graph::{self, graph};
use crate::draw::timeline::Score;
use crate::draw::words;

pub(super) fn workflow(job: &JobStatus, chosen: Option<&str>, now: Moment) -> Markup {
    let in_state = |state| job.steps.iter().find(|step| step.state == state);
    let named = job.steps.iter().find(|step| Some(step.name.as_str()) == chosen);
    let chosen = named.or(in_state(JobState::Failed)).or(in_state(JobState::Running));
    html! {
        section #steps.sheet {
            .row.spread {
                h2 { "Steps" }
                @if let Some(counts) = job.progress {
                    small {
                        (words::number(counts.done)) " of " (words::number(counts.total)) " done"
                        @if counts.running > 0 { ", " (words::number(counts.running)) " running" }
                        @if counts.failed > 0 { ", " (words::number(counts.failed)) " failed" }
                    }
                }
            }
            (graph(&job.steps, chosen))
            @if job.steps.len() > graph::STEPS {
                small { "Only " (graph::STEPS) " steps are drawn, around the chosen one. " code { "downbeat graph" } " gives all." }
            }
        }
        @if let Some(step) = chosen {
            (details(job, step, now))
            @if let Some(array) = &step.array { (super::tasks::tasks(array, &step.subjobs, now)) }
        }
    }
}

fn details(job: &JobStatus, step: &StepStatus, now: Moment) -> Markup {
    let after: HashSet<_> = step.after.iter().collect();
    let before = job.steps.iter().filter(|it| after.contains(&it.name));
    let score = Score {
        submitted: before.filter_map(|it| it.ended).max().unwrap_or(job.submitted),
        started: step.started,
        until: step.ended.unwrap_or(now),
        subjobs: &step.subjobs,
    };
    html! {
        section #step.sheet {
            .row { h2 { "Step " (step.name) } (words::state(step.state)) }
            @if let Some(reason) = &step.reason { p.notice data-state=(step.state) { (words::prose(reason)) } }
            @if let Some(earlier) = &step.done_in {
                p { "It was done in job " a href={ "/jobs/" (earlier) } { code { (earlier) } } "." }
            }
            @if !step.subjobs.is_empty() && step.array.is_none() { (score) }
        }
    }
}
