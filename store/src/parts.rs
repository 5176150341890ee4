//! Reading a site's side.

use downbeat_schemas::link::Event;
use downbeat_schemas::{Envelope, JobId, PlacementId, Subject};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;

use crate::sql::query;
use crate::{AttemptKey, Store, StoreError, decode, decode_all, signed};

const REPORTS_PAGE: i64 = 128;

impl Store {
    pub fn unsettled_parts<T: DeserializeOwned>(
        &self,
    ) -> impl Stream<Item = Result<T, StoreError>> {
        let rows = query("SELECT record FROM parts WHERE NOT settled").stream(&self.database);
        rows.map(|row: Result<(String,), _>| decode(&row?.0))
    }

    pub async fn part<T: DeserializeOwned>(
        &self,
        placement: &PlacementId,
    ) -> Result<Option<T>, StoreError> {
        let query = query("SELECT record FROM parts WHERE placement = $1");
        Ok(decode_all(query.bind(placement.to_string()).look_up(&self.database).await?)?.pop())
    }

    /// Of all its steps and attempts.
    pub async fn parts_of<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        job: &JobId,
    ) -> Result<Vec<T>, StoreError> {
        let query = query("SELECT record FROM parts WHERE owner = $1 AND job = $2");
        decode_all(query.bind(owner.as_str()).bind(job.as_str()).texts(&self.database).await?)
    }

    pub async fn a_part_of_each_owner<T: DeserializeOwned>(&self) -> Result<Vec<T>, StoreError> {
        let query = query("SELECT MAX(record) FROM parts GROUP BY owner");
        decode_all(query.texts(&self.database).await?)
    }

    /// Every admitted placement has one, for as long as its record is kept.
    pub async fn part_envelope(
        &self,
        placement: &PlacementId,
    ) -> Result<Option<Envelope>, StoreError> {
        let query = query("SELECT envelope FROM part_envelopes WHERE placement = $1");
        let found = query.bind(placement.to_string()).look_up(&self.database).await?.pop();
        Ok(found.map(|text: String| Envelope::new(text)))
    }

    pub async fn is_used(&self, key: &AttemptKey) -> Result<bool, StoreError> {
        let query = query(
            "SELECT placement FROM parts
             WHERE owner = $1 AND job = $2 AND step = $5 AND subjob = $3 AND attempt = $4 AND used",
        );
        let query = query.bind(key.owner.as_str()).bind(key.job.as_str());
        let query = query.bind(key.subjob.as_str()).bind(i64::from(key.attempt));
        let query = query.bind(key.step_name());
        Ok(query.look_up(&self.database).await?.pop().is_some())
    }

    /// The next page of a conductor's unacknowledged reports.
    pub async fn reports(&self, conductor: &Subject, after: u64) -> Result<Vec<Event>, StoreError> {
        let query = query(
            "SELECT event FROM reports WHERE conductor = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
        );
        let query = query.bind(conductor.as_str()).bind(signed(after)).bind(REPORTS_PAGE);
        decode_all(query.look_up(&self.database).await?)
    }
}
