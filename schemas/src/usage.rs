//! What jobs have used, and how to ask for the sums.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text_form::text_form;
use crate::{JobId, Moment, SiteName, Size, Span, StepName, Subject, SubjobName};

const SECONDS_PER_DAY: i64 = 86_400;

/// What the processes of one node, or of one part, have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Consumption {
    pub wall: Span,
    pub cpu: Span,
    /// The most that they held at once; over several nodes, the sum of each one's.
    pub peak_memory: Size,
}

/// A site's account of a part that ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bill {
    /// In a workflow.
    pub step: Option<StepName>,
    pub subjob: SubjobName,
    pub attempt: u32,
    /// As the site charged it.
    pub project: Option<String>,
    pub cores: u32,
    #[serde(flatten)]
    pub used: Consumption,
}

/// One attempt of one subjob, at one site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRecord {
    pub user: Subject,
    pub job: JobId,
    pub site: SiteName,
    pub ended: Moment,
    #[serde(flatten)]
    pub bill: Bill,
}

/// Selects the records to add up. One counts on the day that it ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    pub by: Grouping,
    /// The first day.
    pub since: Option<Day>,
    /// The last day.
    pub until: Option<Day>,
    /// Only an admin may name another. Left out, it is everybody for an admin.
    pub user: Option<Subject>,
    pub project: Option<String>,
    pub site: Option<SiteName>,
}

/// The sums of one group. What it is not grouped by is `None`, as is the project of jobs with none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    pub user: Option<Subject>,
    pub project: Option<String>,
    pub site: Option<SiteName>,
    pub day: Option<Day>,
    /// The records.
    pub attempts: u64,
    pub wall_seconds: f64,
    /// Cores times wall time: what was held.
    pub core_seconds: f64,
    pub cpu_seconds: f64,
    /// The largest of any record.
    pub peak_memory_bytes: u64,
}

/// What tells one row from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grouping {
    pub user: bool,
    pub project: bool,
    pub site: bool,
    /// It needs `since`, and a period of at most a year.
    pub day: bool,
}

impl Default for Grouping {
    fn default() -> Self {
        Self { user: true, project: true, site: true, day: false }
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [
            (self.user, "user"),
            (self.project, "project"),
            (self.site, "site"),
            (self.day, "day"),
        ];
        let words: Vec<&str> = all.iter().filter(|(is_on, _)| *is_on).map(|it| it.1).collect();
        f.pad(&if words.is_empty() { "none".into() } else { words.join(",") })
    }
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut by = Self { user: false, project: false, site: false, day: false };
        for word in text.to_ascii_lowercase().split(',') {
            match word.trim() {
                "user" => by.user = true,
                "project" => by.project = true,
                "site" => by.site = true,
                "day" => by.day = true,
                "none" => {}
                _ => {
                    return Err(
                        "group by `user`, `project`, `site` or `day`, several with commas, or `none`",
                    );
                }
            }
        }
        Ok(by)
    }
}

text_form!(Grouping, "Any of `user`, `project`, `site` and `day`, with commas between; or `none`");

/// A day in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(Date);

impl Day {
    pub fn of(moment: Moment) -> Self {
        Self(Offset::UTC.to_datetime(moment.timestamp()).date())
    }

    /// Counts from 1 January 1970.
    pub fn number(self) -> i64 {
        self.0.duration_since(jiff::civil::date(1970, 1, 1)).as_secs() / SECONDS_PER_DAY
    }

    pub fn from_number(number: i64) -> Self {
        Self::of(Moment::from_secs(number.saturating_mul(SECONDS_PER_DAY)))
    }

    /// The first and the last day of a month such as `2030-01`.
    pub fn month(text: &str) -> Result<(Self, Self), &'static str> {
        let Self(first) = format!("{text}-01").parse().map_err(|_| "write a month as `2030-01`")?;
        Ok((Self(first), Self(first.last_of_month())))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Day {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A time after the date would parse, and be ignored.
        let date = text.parse().ok().filter(|_| text.len() <= "2030-01-31".len());
        date.map(Self).ok_or("usage is kept by whole days in UTC; write one as `2030-01-31`")
    }
}

text_form!(Day, "A day in UTC, such as `2030-01-31`");
