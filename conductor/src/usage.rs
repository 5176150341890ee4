//! Who may see whose usage.

use downbeat_api::ApiError;
use downbeat_api::admin::AdminApi;
use downbeat_identity::{Peer, as_in_certificates};
use downbeat_schemas::usage::{Day, UsageQuery, UsageRecord, UsageRow};
use downbeat_schemas::{JobId, Moment};

use crate::{Conductor, unavailable};

const MOST_DAYS_LISTED: i64 = 366;

impl Conductor {
    pub(crate) async fn sum_usage(
        &self,
        peer: &Peer,
        mut query: UsageQuery,
    ) -> Result<Vec<UsageRow>, ApiError> {
        let caller = &peer.subject;
        query.user = query.user.map(as_in_certificates);
        if !self.is_admin(peer) && query.user.get_or_insert_with(|| caller.clone()) != caller {
            return Err(ApiError::Forbidden(format!(
                "only this server's `admins` see the usage of others, and {caller} is not one"
            )));
        }
        if query.since.zip(query.until).is_some_and(|(since, until)| since > until) {
            return Err(ApiError::Invalid("`since` is after `until`".into()));
        }
        if query.by.day {
            let last = query.until.get_or_insert(Day::of(Moment::now())).number();
            if query.since.is_none_or(|since| last - since.number() >= MOST_DAYS_LISTED) {
                return Err(ApiError::Invalid(format!(
                    "usage by `day` needs `since`, and covers at most {MOST_DAYS_LISTED} days"
                )));
            }
        }
        self.store.usage(&query).await.map_err(unavailable)
    }

    /// For a whole id that is none of the caller's jobs here: a site has records of brokers' jobs.
    pub(crate) async fn usage_of_other_job(
        &self,
        caller: &Peer,
        id: &JobId,
    ) -> Result<Vec<UsageRecord>, ApiError> {
        let owner = Some(&caller.subject).filter(|_| !self.is_admin(caller));
        self.store.usage_of_job(owner, id).await.map_err(unavailable)
    }

    fn is_admin(&self, caller: &Peer) -> bool {
        self.admit_admin(caller).is_ok()
    }
}
