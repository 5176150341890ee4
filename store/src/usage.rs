//! Usage records, and the sums that are kept beside them.
//!
//! A record is added to the sums of its day, and of the 4, 16, 64, 256 and 1024 days that hold it.
//! Any period is then a few such stretches, however many records it has.

use downbeat_schemas::usage::{Day, UsageQuery, UsageRecord, UsageRow};
use downbeat_schemas::{BadName, JobId, PlacementId, Subject};

use crate::database::Connection;
use crate::sql::query;
use crate::{Record, Store, StoreError, decode_all, signed};

/// The lengths of stretches, longest first. Each starts at a multiple of its length.
const LENGTHS: [i64; 6] = [1024, 256, 64, 16, 4, 1];
/// Days from 1970 that are told apart. That is until 2149.
const DAYS: i64 = 1 << 16;

type Sums = (String, String, String, i64, i64, f64, f64, f64, i64);

fn stretch(length: i64, day: i64) -> i64 {
    length * DAYS + day - day % length
}

/// The fewest stretches of these `lengths` that make up the days from `first` to `last`.
fn stretches(first: i64, last: i64, lengths: &[i64]) -> Vec<i64> {
    let (mut day, end, mut found) = (first.max(0), last.min(DAYS - 1) + 1, vec![]);
    while let Some(length) = lengths.iter().find(|it| day % **it == 0 && day + **it <= end) {
        found.push(stretch(*length, day));
        day += length;
    }
    found
}

/// A second record of one placement changes nothing.
pub(crate) async fn add(
    connection: &mut Connection,
    placement: &PlacementId,
    record: &UsageRecord,
) -> Result<(), StoreError> {
    let UsageRecord { user, job, site, ended, bill } = record;
    let insert = query("INSERT INTO usage VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING")
        .bind(site.as_str())
        .bind(placement.to_string())
        .bind(user.as_str())
        .bind(job.as_str())
        .bind(ended.micros())
        .bind(Record::of(record)?.0);
    if insert.execute(connection).await? == 0 {
        return Ok(());
    }
    let sums = query(
        "INSERT INTO usage_sums
         SELECT column1, $1, $2, $3, 1, $4, $5, $6, $7
         FROM (VALUES ($8), ($9), ($10), ($11), ($12), ($13)) AS stretches WHERE TRUE
         ON CONFLICT (stretch, owner, project, site) DO UPDATE SET
             attempts = usage_sums.attempts + 1,
             wall = usage_sums.wall + $4,
             held = usage_sums.held + $5,
             cpu = usage_sums.cpu + $6,
             peak = CASE WHEN usage_sums.peak > $7 THEN usage_sums.peak ELSE $7 END",
    )
    .bind(user.as_str())
    .bind(bill.project.as_deref().unwrap_or_default())
    .bind(site.as_str())
    .bind(bill.used.wall.secs_f64())
    .bind(bill.used.wall.secs_f64() * f64::from(bill.cores))
    .bind(bill.used.cpu.secs_f64())
    .bind(signed(bill.used.peak_memory.bytes()));
    let day = Day::of(*ended).number().clamp(0, DAYS - 1);
    let sums = LENGTHS.iter().fold(sums, |sums, length| sums.bind(stretch(*length, day)));
    sums.execute(connection).await?;
    Ok(())
}

impl Store {
    /// In the order of day, user, project and site.
    pub async fn usage(&self, wanted: &UsageQuery) -> Result<Vec<UsageRow>, StoreError> {
        let UsageQuery { by, since, until, user, project, site } = wanted;
        let lengths = if by.day { &[1][..] } else { &LENGTHS };
        let period =
            stretches(since.map_or(0, Day::number), until.map_or(DAYS, Day::number), lengths);
        if period.is_empty() {
            return Ok(vec![]);
        }
        let keys =
            [(by.day, "stretch"), (by.user, "owner"), (by.project, "project"), (by.site, "site")];
        let [day, owner, charged, place] = keys.map(|(is_on, name)| is_on.then_some(name));
        let mut sql = query("SELECT ");
        let texts = [owner, charged, place].map(|column| column.unwrap_or("''")).join(", ");
        sql.push(format_args!("{texts}, {}, ", day.unwrap_or("CAST(0 AS BIGINT)")));
        sql.push("CAST(SUM(attempts) AS BIGINT), SUM(wall), SUM(held), SUM(cpu), MAX(peak) FROM usage_sums");
        let period: Vec<String> = period.iter().map(i64::to_string).collect();
        sql.push(format_args!(" WHERE stretch IN ({})", period.join(", ")));
        let filters = [
            ("owner", user.as_ref().map(Subject::as_str)),
            ("project", project.as_deref()),
            ("site", site.as_ref().map(|site| site.as_str())),
        ];
        for (column, wanted) in filters.into_iter().filter_map(|(it, value)| Some((it, value?))) {
            sql.push(format_args!(" AND {column} = ")).push_bind(wanted);
        }
        match [day, owner, charged, place].into_iter().flatten().collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => sql.push(" HAVING COUNT(*) > 0"),
            groups => sql.push(format_args!(" GROUP BY {groups} ORDER BY {groups}")),
        };
        let rows: Vec<Sums> = sql.rows(&self.database).await?;
        let rows: Result<_, BadName> = rows.into_iter().map(row).collect();
        rows.map_err(|bad| StoreError::Corrupt(bad.to_string()))
    }

    /// Oldest first. With no `owner`, those of anybody's job with this id.
    pub async fn usage_of_job(
        &self,
        owner: Option<&Subject>,
        job: &JobId,
    ) -> Result<Vec<UsageRecord>, StoreError> {
        let query = query(
            "SELECT record FROM usage WHERE job = $1 AND owner = COALESCE($2, owner) ORDER BY ended",
        );
        let query = query.bind(job.as_str()).bind(owner.map(Subject::as_str));
        decode_all(query.texts(&self.database).await?)
    }
}

fn row(sums: Sums) -> Result<UsageRow, BadName> {
    let (user, project, site, stretch, attempts, wall, held, cpu, peak) = sums;
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let to_millis = |seconds: f64| (seconds * 1e3).round() / 1e3;
    Ok(UsageRow {
        user: given(user).map(|it| it.parse()).transpose()?,
        project: given(project),
        site: given(site).map(|it| it.parse()).transpose()?,
        day: (stretch > 0).then(|| Day::from_number(stretch % DAYS)),
        attempts: attempts.unsigned_abs(),
        wall_seconds: to_millis(wall),
        core_seconds: to_millis(held),
        cpu_seconds: to_millis(cpu),
        peak_memory_bytes: peak.unsigned_abs(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_is_a_few_stretches() {
        assert!((20_000..21_024).all(|first| stretches(first, first + 364, &LENGTHS).len() <= 25));
    }
}
