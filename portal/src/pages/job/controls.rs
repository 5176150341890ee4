//! Cancelling, holding and the like.

use axum::Form;
use axum::extract::Path;
use axum::response::Redirect;
use downbeat_identity::Scope;
use downbeat_schemas::{Control, JobState, JobStatus, SubjobState};
use maud::{Markup, html};

use crate::draw::words;
use crate::failure::Answer;
use crate::sign_in::Visitor;

pub(in crate::pages) async fn control(
    visitor: Visitor,
    Path(job): Path<String>,
    Form(what): Form<Control>,
) -> Answer<Redirect> {
    visitor.needs(Scope::to(what))?;
    let job = visitor.api().control(&visitor.user, &job, what).await?;
    Ok(Redirect::to(&format!("/jobs/{}", job.id)))
}

/// Each button has an id, so that one never turns into another under the keyboard's focus.
pub(super) fn buttons(job: &JobStatus) -> Markup {
    use JobState::{Booking, Held, Queued, Reserved, Running, Stopping, Suspended, Waiting};
    let all_are_ready = job.subjobs.iter().all(|subjob| subjob.state == SubjobState::Ready);
    let pause = match job.state {
        Waiting | Booking | Reserved | Queued => Some(("hold", "Hold")),
        Held => Some(("release", "Release")),
        Running => Some(("suspend", "Suspend")),
        Suspended => Some(("resume", "Resume")),
        _ => None,
    };
    html! {
        form.row method="post" action={ "/jobs/" (job.id) } {
            @if job.state == Queued && all_are_ready {
                button #open.primary name="action" value="release_barrier" { "Give the downbeat" }
            }
            @if let Some((action, label)) = pause { button id=(action) name="action" value=(action) { (label) } }
            @if !job.state.is_final() && job.state != Stopping {
                button #ask.danger type="button" popovertarget="sure" { "Cancel job" }
                #sure popover role="alertdialog" aria-labelledby="question" { .stack {
                    h2 #question { "Cancel " (words::clipped(words::job_name(job), 60)) "?" }
                    p { "Its parts are stopped at every site. This cannot be undone." }
                    .row {
                        button type="button" popovertarget="sure" popovertargetaction="hide" autofocus { "Keep it" }
                        button.danger name="action" value="cancel" { "Yes, cancel it" }
                    }
                } }
            }
        }
    }
}
