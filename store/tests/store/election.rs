use std::time::Duration;

use downbeat_store::{Candidate, Election, Outcome, Store, StoreError};
use sqlx::{Connection, PgConnection};

use crate::databases::Postgres;
use crate::{note, notes};

fn election(server: &Postgres, name: &str) -> Election {
    let (run, address) = (name.parse().unwrap(), name.into());
    Election::new(server.database(), Candidate { run, address, setup: String::new() })
}

async fn win(election: &mut Election) -> Store {
    loop {
        match election.stand().await.unwrap() {
            Outcome::Won(store) => return store,
            Outcome::LostTo(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn real_postgres_has_a_planner_that_stopped_within_a_commit_replaced_and_fenced_off() {
    let server = Postgres::new();
    let (mut first, mut second) = (election(&server, "first-run"), election(&server, "second-run"));
    let old = win(&mut first).await;
    old.commit(&[note("before")]).await.unwrap();
    let mut stopped = PgConnection::connect(&server.url()).await.unwrap();
    let half =
        "BEGIN; SELECT epoch FROM store FOR SHARE; INSERT INTO notes VALUES ('test', 'after', '0')";
    sqlx::raw_sql(half).execute(&mut stopped).await.unwrap();

    let new = win(&mut second).await;
    new.commit(&[note("after")]).await.unwrap();
    sqlx::raw_sql("COMMIT").execute(&mut stopped).await.unwrap_err();
    assert!(matches!(old.insist(&[note("too late")]).await, Err(StoreError::Deposed)));
    assert!(matches!(first.hold_office().await, StoreError::Deposed));

    server.crash();
    server.start();
    new.insist(&[note("later")]).await.unwrap();
    assert_eq!(notes(&new).await, ["after", "before", "later"]);
}
