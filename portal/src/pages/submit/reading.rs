//! From the form's fields to a job, or to what is wrong with them.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::StatusCode;
use downbeat_api::{ApiError, Unsigned};
use downbeat_identity::sha256;
use downbeat_schemas::files::{FilePath, InputFile};
use downbeat_schemas::jobfile::{self, Clock, Draft, Problem, Profile};
use downbeat_schemas::workflow::Graph;
use downbeat_schemas::{Description, JobId, Moment, Subjob, limits};
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde::{Deserialize, Deserializer};

use crate::draw::words;
use crate::sign_in::Visitor;

/// Characters shown on each side of a mistake, and of it.
const CONTEXT: usize = 60;

#[derive(Deserialize)]
pub(in crate::pages) struct Fields {
    pub id: JobId,
    #[serde(deserialize_with = "without_byte_order_mark")]
    pub text: String,
    /// The browser's, which local times in the text refer to.
    pub zone: String,
    /// JSON: the files uploaded so far, by name.
    pub attached: String,
}

pub(super) enum Fault {
    InText(Problem),
    Refused(ApiError),
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

impl Fields {
    pub(super) async fn read(&self, visitor: &Visitor) -> Result<Unsigned, Fault> {
        if self.text.len() as u64 > limits::DESCRIPTION.bytes() {
            return Err(invalid(format!("a job file has at most {}", limits::DESCRIPTION)));
        }
        let zone = TimeZone::get(&self.zone).unwrap_or(TimeZone::UTC);
        let (text, clock) = (self.text.clone(), Clock { now: Moment::now(), zone });
        let draft =
            tokio::task::spawn_blocking(move || jobfile::draft(&text, &Profile::default(), &clock));
        let draft = draft.await.map_err(|error| ApiError::Retry(error.to_string()))?;
        let Draft { mut description, reservation, .. } = draft.map_err(Fault::InText)?;
        if let Some(job) = reservation {
            description.reservation = Some(visitor.api().status(&visitor.user, &job).await?.id);
        }
        self.attach(&mut description)?;
        let source = Some(sha256(format!("{}{}", self.attached, self.text).as_bytes()));
        Ok(Unsigned { source, ..Unsigned::new(self.id.clone(), description) })
    }

    pub(super) fn attached(&self) -> Result<BTreeMap<FilePath, InputFile>, Fault> {
        let attached = serde_json::from_str(&self.attached);
        attached.map_err(|_| invalid("the form is damaged; load it again".into()))
    }

    /// Every subjob gets every attached file, but for those that an earlier step makes anew.
    fn attach(&self, description: &mut Description) -> Result<(), Fault> {
        let attached = self.attached()?;
        let subjobs: usize = description.parts().map(|part| part.subjobs.len()).sum();
        if self.attached.len().saturating_mul(subjobs) as u64 > limits::MESSAGE.bytes() {
            return Err(invalid(
                "too many files for so many subjobs; use `downbeat submit`".into(),
            ));
        }
        let sources = Graph::of(&description.steps).unwrap_or_default().sources;
        let steps = description.steps.iter_mut().map(|step| &mut step.description.subjobs);
        let parts = steps.zip(sources).chain([(&mut description.subjobs, BTreeMap::new())]);
        for (subjobs, sources) in parts {
            let is_passed = |input: &InputFile| {
                input.local_path().is_some_and(|path| sources.contains_key(path.as_str()))
            };
            for Subjob { inputs, .. } in subjobs {
                let passed = inputs.iter().filter(|it| is_passed(it)).filter_map(InputFile::name);
                let passed = BTreeSet::from_iter(passed);
                let is_attached =
                    |it: &InputFile| it.name().is_some_and(|it| attached.contains_key(&it));
                inputs.retain(|input| is_passed(input) || !is_attached(input));
                if let Some(input) = inputs.iter().find(|it| it.is_unread() && !is_passed(it)) {
                    return Err(invalid(format!(
                        "the input `{}` is not attached; choose it under Inputs, and list it by its bare name",
                        input.from
                    )));
                }
                let given = attached.iter().filter(|(name, _)| !passed.contains(*name));
                inputs.extend(given.map(|(_, file)| file.clone()));
            }
        }
        Ok(())
    }
}

fn without_byte_order_mark<'de, D: Deserializer<'de>>(field: D) -> Result<String, D::Error> {
    String::deserialize(field).map(|text| text.trim_start_matches('\u{feff}').into())
}

fn invalid(why: String) -> Fault {
    Fault::Refused(ApiError::Invalid(why))
}

pub(super) fn size(description: &Description) -> String {
    let subjobs = &description.subjobs;
    let processes: u64 = subjobs.iter().map(|subjob| u64::from(subjob.count)).sum();
    match description.steps.len() {
        0 if description.array.is_some() => "An array.".into(),
        0 => format!(
            "{} in {}.",
            words::count(processes, "process", "processes"),
            words::count(subjobs.len(), "subjob", "subjobs")
        ),
        steps => format!("A workflow of {}.", words::count(steps, "step", "steps")),
    }
}

impl Fault {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::InText(_) => StatusCode::BAD_REQUEST,
            Self::Refused(error) => error.status(),
        }
    }

    pub fn draw(&self, text: &str) -> Markup {
        let Problem { message, span } = match self {
            Self::InText(problem) => problem,
            Self::Refused(error) => {
                return html! { p.notice data-state="failed" { (words::message(&error.to_string())) } };
            }
        };
        let (before, rest) = text.split_at_checked(span.start).unwrap_or((text, ""));
        let rest = rest.lines().next().unwrap_or_default();
        let (mistake, after) = rest.split_at_checked(span.len()).unwrap_or((rest, ""));
        let start = before.rsplit('\n').next().unwrap_or_default();
        let (line, column) = jobfile::position(text, span.start);
        let start: String = start.chars().skip(column.saturating_sub(CONTEXT)).collect();
        html! {
            p.notice data-state="failed" {
                strong { "Line " (line) ", column " (column) ". " } (words::message(message))
            }
            @if !(start.is_empty() && rest.is_empty()) {
                pre.source { (start) mark { (words::clipped(mistake, CONTEXT)) } (words::clipped(after, CONTEXT)) }
            }
        }
    }
}
