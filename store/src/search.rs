//! Finding an owner's jobs. Each kind of search walks an index that holds only what it may find.

use downbeat_schemas::{JobState, Labels, Moment, Subject};
use serde::de::DeserializeOwned;

use crate::database::Kind;
use crate::sql::query;
use crate::{Store, StoreError, decode, decode_all, signed};

/// A job's name, one of its labels, or the two together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag(String);

impl Tag {
    /// The narrowest come first, since a search walks its first.
    pub fn all(name: Option<&str>, labels: &Labels) -> Vec<Self> {
        let labels = || labels.iter().map(|(key, value)| format!("{key}={value}"));
        // No label has an empty key, or a line break.
        let name = name.map(|name| format!("={name}"));
        let both =
            name.iter().flat_map(|name| labels().map(move |label| format!("{label}\n{name}")));
        both.chain(labels()).chain(name.clone()).map(Self).collect()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Default)]
pub struct Search {
    pub only_active: bool,
    pub state: Option<JobState>,
    pub tags: Vec<Tag>,
    pub since: Option<Moment>,
    pub before: Option<Moment>,
    pub limit: u32,
}

pub(crate) fn ending(state: JobState) -> String {
    if state.is_final() { state.to_string() } else { String::new() }
}

impl Store {
    /// Newest first.
    pub async fn search<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        search: &Search,
    ) -> Result<Vec<T>, StoreError> {
        let only_ended = search.state.is_some_and(JobState::is_final);
        let only_active = search.only_active || (search.state.is_some() && !only_ended);
        let mut sql = query("SELECT record FROM ");
        let walked = if search.tags.is_empty() { "jobs" } else { "tags" };
        let (index, rows) = match (only_active, only_ended) {
            (true, _) => ("jobs_unsettled", "NOT settled"),
            (false, true) => ("jobs_by_ending", "ended"),
            (false, false) => ("jobs_by_age", "true"),
        };
        match (search.tags.is_empty(), &self.database.0) {
            (true, Kind::Sqlite(_)) => sql.push(format!("jobs INDEXED BY {index} WHERE {rows}")),
            (true, Kind::Postgres(_)) => sql.push(format!("jobs WHERE {rows}")),
            (false, _) => sql.push("tags CROSS JOIN jobs WHERE (jobs.owner, jobs.submitted) = (tags.owner, tags.submitted)"),
        };
        sql.push(format_args!(" AND {walked}.owner = ")).push_bind(owner.as_str());
        if let [first, others @ ..] = search.tags.as_slice() {
            sql.push(" AND tag = ").push_bind(first.as_str());
            if only_active || only_ended {
                sql.push(" AND ending = ").push_bind(search.state.map(ending).unwrap_or_default());
            }
            for other in others {
                sql.push(" AND EXISTS (SELECT 1 FROM tags AS other WHERE (other.owner, other.submitted) = (tags.owner, tags.submitted)");
                sql.push(" AND other.tag = ").push_bind(other.as_str()).push(")");
            }
        }
        if only_active {
            sql.push(" AND NOT ended");
        }
        if let Some(state) = search.state {
            sql.push(" AND state = ").push_bind(state.to_string());
        }
        sql.push(format_args!(" AND {walked}.submitted >= "))
            .push_bind(search.since.map_or(0, Moment::micros));
        sql.push(format_args!(" AND {walked}.submitted < "))
            .push_bind(search.before.map_or(i64::MAX, Moment::micros));
        sql.push(format_args!(" ORDER BY {walked}.submitted DESC LIMIT "))
            .push_bind(i64::from(search.limit));
        decode_all(sql.texts(&self.database).await?)
    }

    /// The next jobs to have changed since `after`, each with the number of its last change.
    pub async fn changed_jobs<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        after: u64,
    ) -> Result<Vec<(u64, T)>, StoreError> {
        let query = query(
            "SELECT changed, record FROM jobs WHERE owner = $1 AND changed > $2 ORDER BY changed LIMIT 256",
        );
        let rows: Vec<(i64, String)> =
            query.bind(owner.as_str()).bind(signed(after)).rows(&self.database).await?;
        rows.iter().map(|(changed, record)| Ok((changed.unsigned_abs(), decode(record)?))).collect()
    }
}
