//! Reading the mail that waits.

use downbeat_schemas::Moment;
use serde::de::DeserializeOwned;

use crate::sql::query;
use crate::{Store, StoreError, decode};

impl Store {
    /// The letter that is due first, and when.
    pub async fn next_letter<T: DeserializeOwned>(
        &self,
    ) -> Result<Option<(Moment, T)>, StoreError> {
        let query =
            query("SELECT due, record FROM outbox WHERE due IS NOT NULL ORDER BY due LIMIT 1");
        let found: Option<(i64, String)> = query.rows(&self.database).await?.pop();
        found.map(|(due, record)| Ok((Moment::from_micros(due), decode(&record)?))).transpose()
    }
}
