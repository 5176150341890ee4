//! Which of a listing's records speak for a job.

use downbeat_schemas::batch::{BatchId, BatchJob, BatchState, Tag};

use super::{Record, serial};

/// The records that carry a tag of ours. Systems reuse ids, but no two placements share a tag.
#[derive(Debug, Default)]
pub struct Roster(Vec<Record>);

impl Roster {
    pub fn new(mut records: Vec<Record>) -> Self {
        records.retain(|record| Tag::parse(&record.name).is_some());
        records.sort_by(|one, other| one.name.cmp(&other.name));
        Self(records)
    }

    /// A copy under another id, which the system requeued or a repeated submission made, may be
    /// the one that runs. So the job is not over while any copy is unfinished.
    pub fn state(&self, job: &BatchJob) -> Option<BatchState> {
        let own = |record: &Record| serial(&record.id) == serial(&job.id);
        let relevant = self.tagged(&job.tag).filter(|record| own(record) || !record.is_finished());
        let running = |record: &Record| record.state == BatchState::Running;
        // Of equals this takes the last, which in an accounting log is the final word.
        let best = relevant.max_by_key(|it| (!it.is_finished(), running(it), own(it)));
        best.map(|record| record.state.clone())
    }

    pub fn unfinished(&self, tag: &Tag) -> impl Iterator<Item = &Record> {
        self.tagged(tag).filter(|record| !record.is_finished())
    }

    pub fn any(&self, tag: &Tag) -> Option<BatchId> {
        self.tagged(tag).min_by_key(|record| record.is_finished()).map(|record| record.id.clone())
    }

    fn tagged(&self, tag: &Tag) -> impl Iterator<Item = &Record> {
        let name = tag.to_string();
        let from = self.0.partition_point(|record| record.name < name);
        self.0[from..].iter().take_while(move |record| record.name == name)
    }
}

#[cfg(test)]
mod tests {
    use downbeat_schemas::{Moment, Outcome};

    use super::*;

    const OURS: &str = "db-ourticket-1";
    const OVER: BatchState = BatchState::Finished(None);

    fn state_of_812(records: &[(&str, &str, BatchState)]) -> Option<BatchState> {
        let records =
            records.iter().flat_map(|(id, name, state)| Record::new(id, name, state.clone()));
        let (tag, id) = (Tag::parse(OURS).unwrap(), BatchId("812;north".into()));
        Roster::new(records.collect()).state(&BatchJob { tag, id, since: Moment::EPOCH })
    }

    #[test]
    fn kind_05_last_years_job_with_our_id_is_not_ours() {
        assert_eq!(state_of_812(&[("812", "db-ourticket-2", OVER), ("812", "fit", OVER)]), None);
        assert_eq!(state_of_812(&[("812", OURS, OVER)]), Some(OVER));
    }

    #[test]
    fn kind_06_a_copy_that_the_site_requeued_is_followed() {
        let failed = BatchState::Finished(Some(Outcome::NodeFailure { detail: "n1".into() }));
        let records = [("812", OURS, failed), ("813", OURS, BatchState::Running)];
        assert_eq!(state_of_812(&records), Some(BatchState::Running));
    }

    #[test]
    fn kind_01_the_end_of_a_duplicate_is_not_the_end_of_the_job() {
        assert_eq!(state_of_812(&[("813", OURS, OVER)]), None);
    }
}
