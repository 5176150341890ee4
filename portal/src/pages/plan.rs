//! What runs and is to run at each site.

use downbeat_api::JobQuery;
use downbeat_schemas::Span;
use downbeat_schemas::planning::Stage;
use maud::html;
use serde::Deserialize;

use super::{Options, tabs};
use crate::draw::gantt::Gantt;
use crate::draw::{Page, Section, words};
use crate::failure::Answer;
use crate::sign_in::Visitor;

const HORIZONS: [(&str, Option<u16>); 5] =
    [("All", None), ("15m", Some(15)), ("1h", Some(60)), ("6h", Some(360)), ("1d", Some(1440))];
/// The user's older jobs are shown by their ids.
const NAMED: u32 = 200;

#[derive(Deserialize)]
pub(super) struct View {
    minutes: Option<u16>,
}

pub(super) async fn page(visitor: Visitor, Options(View { minutes }): Options<View>) -> Answer {
    let (api, user) = (visitor.api(), &visitor.user);
    let own = api.jobs(user, JobQuery { limit: Some(NAMED), ..JobQuery::active() });
    let (schedule, own, policies) = tokio::try_join!(api.schedule(user), own, api.policies())?;
    let names = own.iter().map(|job| (&job.id, words::job_name(job))).collect();
    let slots = schedule.sites.iter().flat_map(|site| &site.slots);
    let running = slots.filter(|slot| slot.stage == Stage::Running);
    let cores: u64 = running.map(|slot| u64::from(slot.cores)).sum();
    let views = HORIZONS.map(|(name, horizon)| {
        let address = horizon.map_or("/plan".into(), |minutes| format!("/plan?minutes={minutes}"));
        (name, address, horizon == minutes)
    });
    let content = html! {
        .heading {
            div {
                h1 { "The plan" }
                p {
                    (words::count(cores, "core", "cores")) " at work, and "
                    (words::count(schedule.waiting, "job", "jobs")) " waiting for a site"
                    @if let Some(policy) = &policies.policy { ", under the " code { (policy) } " policy" }
                    ". Every end, and every start to come, is an expectation."
                }
            }
            (tabs("How far ahead", views))
        }
        .sheet { (Gantt::new(&schedule, names, minutes.map(|it| Span::from_minutes(it.into())))) }
    };
    let page =
        Page { title: "Plan", section: Some(Section::Plan), live: Some("/live"), user: None };
    Ok(visitor.show(page, content))
}
