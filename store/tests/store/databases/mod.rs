//! Runs each test on both kinds of database.

mod postgres;

use downbeat_store::Database;
pub use postgres::Postgres;

/// Each name is an `async fn(Database)`.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                let directory = tempfile::tempdir().unwrap();
                super::$test(downbeat_store::Database::sqlite(directory.path()).unwrap()).await;
            }
        )*}

        mod real_postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                let server = crate::databases::Postgres::new();
                super::$test(server.database()).await;
            }
        )*}
    };
}
pub(crate) use on_both;

impl Postgres {
    pub fn database(&self) -> Database {
        Database::postgres(&self.url()).unwrap()
    }
}
