//! Which of the brokers on one PostgreSQL database plans.
//!
//! The lease only says when to take over, by the database's clock. What keeps two planners apart is
//! the epoch, which every commit checks. Each step here is one statement, so a broker that is
//! stopped between two of them holds no lock.

use std::time::Duration;

use downbeat_schemas::Ticket;
use tokio::time::{Instant, sleep};

use crate::database::{Connection, in_time};
use crate::error::Failure;
use crate::sql::query;
use crate::{Database, Store, StoreError};

const TERM: Duration = Duration::from_secs(2);
const RENEW_EVERY: Duration = Duration::from_millis(400);
/// A planner that is cut off for this long gives up, so that its clients go elsewhere.
const ISOLATION: Duration = Duration::from_secs(10);

pub(crate) const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS lease AS
    SELECT '' AS run, '' AS address, '' AS setup, CAST('-infinity' AS TIMESTAMPTZ) AS ends;";

/// One run of a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub run: Ticket,
    /// Where the others reach it.
    pub address: String,
    /// What all brokers on one database must have in common.
    pub setup: String,
}

pub enum Outcome {
    Won(Store),
    LostTo(Candidate),
}

/// A broker's part in choosing the planner.
pub struct Election {
    database: Database,
    candidate: Candidate,
    connection: Option<Connection>,
}

impl Election {
    pub fn new(database: Database, candidate: Candidate) -> Self {
        Self { database, candidate, connection: None }
    }

    /// Takes the store, if the planner's lease has run out.
    pub async fn stand(&mut self) -> Result<Outcome, StoreError> {
        let mut connection = self.connection().await?;
        let Candidate { run, address, setup } = &self.candidate;
        let claim = query(
            "UPDATE lease SET run = $1, address = $2, setup = $3,
                 ends = clock_timestamp() + make_interval(secs => $4)
             WHERE run = $1 OR ends < clock_timestamp()",
        );
        let claim = claim.bind(run.as_str()).bind(address).bind(setup).bind(TERM.as_secs_f64());
        let outcome = if in_time(TERM, claim.execute(&mut connection)).await? > 0 {
            Outcome::Won(Store::seize(&self.database, run.clone()).await?)
        } else {
            let holder = query("SELECT run, address, setup FROM lease").rows_on(&mut connection);
            let (run, address, setup): (String, String, String) =
                in_time(TERM, holder).await?.pop().unwrap_or_default();
            let run = run.parse().map_err(|_| StoreError::Corrupt("the lease".into()))?;
            Outcome::LostTo(Candidate { run, address, setup })
        };
        self.connection = Some(connection);
        Ok(outcome)
    }

    /// Renews the lease that it has won, and returns when that is lost.
    pub async fn hold_office(mut self) -> StoreError {
        let mut renewed = Instant::now();
        loop {
            match self.renew().await {
                Ok(true) => renewed = Instant::now(),
                Ok(false) => return StoreError::Deposed,
                Err(error) if renewed.elapsed() > ISOLATION => return error,
                Err(error) => tracing::debug!(%error, "cannot renew the lease"),
            }
            sleep(RENEW_EVERY).await;
        }
    }

    async fn renew(&mut self) -> Result<bool, StoreError> {
        let mut connection = self.connection().await?;
        let renewal = query(
            "UPDATE lease SET ends = clock_timestamp() + make_interval(secs => $2) WHERE run = $1",
        );
        let renewal = renewal.bind(self.candidate.run.as_str()).bind(TERM.as_secs_f64());
        let is_ours = in_time(TERM, renewal.execute(&mut connection)).await? > 0;
        self.connection = Some(connection);
        Ok(is_ours)
    }

    /// It is kept only if it is given back.
    async fn connection(&mut self) -> Result<Connection, StoreError> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => self.database.connect_up_to_date().await,
        }
    }
}

/// Ends the session of a writer that is within a commit, since a stopped one would keep its locks
/// for ever.
pub(crate) async fn evict(connection: &mut Connection) -> Result<(), Failure> {
    if let Connection::Postgres(_) = connection {
        let writers = query(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE relation = to_regclass('store') AND mode = 'RowShareLock'
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        );
        writers.execute(connection).await?;
    }
    Ok(())
}
