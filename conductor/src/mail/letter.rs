//! What a job's mail says.

use std::collections::BTreeSet;

use downbeat_schemas::{JobState, JobStatus, Mail, MailAddress, Moment, Occasion, Ticket};
use downbeat_store::{Change, Record, StoreError};
use serde::{Deserialize, Serialize};

use super::PostOffice;

/// For one address, so that one that fails holds up no other.
#[derive(Serialize, Deserialize)]
pub(super) struct Letter {
    /// The same whenever it is written or sent.
    pub name: String,
    pub written: Moment,
    pub to: MailAddress,
    pub subject: String,
    pub text: String,
}

impl PostOffice {
    /// All that the job has given cause for so far. The store ignores those that it has already.
    pub(crate) fn letters(
        &self,
        ticket: &Ticket,
        job: &JobStatus,
        mail: &Mail,
    ) -> Result<Vec<Change>, StoreError> {
        let has_started = job.started.is_some() || job.state == JobState::Running;
        let has_failed = matches!(job.state, JobState::Failed | JobState::Lost);
        let wants = |occasion| mail.on.contains(&occasion);
        let tells_end =
            job.state.is_final() && wants(Occasion::End) || has_failed && wants(Occasion::Failure);
        let occasions =
            [(Occasion::Start, has_started && wants(Occasion::Start)), (Occasion::End, tells_end)];
        let recipients = BTreeSet::from_iter(self.recipients(&job.owner, mail));
        let mut changes = vec![];
        for (occasion, _) in occasions.into_iter().filter(|(_, is_due)| *is_due) {
            let (subject, text) = words(job, occasion);
            for (number, to) in recipients.iter().cloned().enumerate() {
                let (name, written) = (format!("{ticket}.{occasion}.{number}"), Moment::now());
                let (subject, text) = (subject.clone(), text.clone());
                let record =
                    Record::of(&Letter { name: name.clone(), written, to, subject, text })?;
                changes.push(Change::Letter { name, due: written, record });
            }
        }
        Ok(changes)
    }
}

fn words(job: &JobStatus, occasion: Occasion) -> (String, String) {
    let has_ended = occasion == Occasion::End;
    let news = if has_ended { job.state.to_string() } else { "started".into() };
    let title = job.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let sites: BTreeSet<&str> =
        job.subjobs.iter().flat_map(|it| &it.site).map(|it| it.as_str()).collect();
    let time = |moment: Option<Moment>| moment.map(|it| Moment::from_secs(it.secs()).to_string());
    let of_start = [
        ("Job", Some(job.id.to_string())),
        ("Name", job.name.clone()),
        ("Owner", Some(job.owner.to_string())),
        ("Sites", sites.into_iter().map(String::from).reduce(|all, next| format!("{all}, {next}"))),
        ("Submitted", time(Some(job.submitted))),
        ("Started", time(job.started)),
    ];
    let of_end = [
        ("Ended", time(job.ended)),
        ("State", Some(job.state.to_string())),
        ("Reason", job.reason.clone()),
        ("Exit code", job.exit_code.map(|code| code.to_string())),
    ];
    let facts = of_start.into_iter().chain(of_end.into_iter().filter(|_| has_ended));
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!("{label:<11}{}\n", one_line(&value?)))
    };
    let text: String = facts.filter_map(line).collect();
    let subject = one_line(&format!("Downbeat job {} {news}{title}", job.id));
    (subject, format!("{text}\nFor more, run `downbeat status {}`.\n", job.id))
}

/// A reason may quote what a program or a site printed.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
