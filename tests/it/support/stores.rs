//! What all tests of one run share: a folder and a PostgreSQL server.

use std::path::PathBuf;
use std::sync::LazyLock;

use opco_relay::devstack::{Postgres, Process};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::Signal;

/// Statics are never dropped, so a child removes the folder when the run ends, however it ends.
/// The child's pause lets the servers, which are signalled at the same moment, stop writing.
const SWEEPER: &str = r#"trap 'sleep 1; rm -rf "$0"; exit' TERM; while :; do sleep 60 & wait; done"#;

static ROOT: LazyLock<(PathBuf, Process)> = LazyLock::new(|| {
    let root = TempDir::with_prefix("opco-relay-tests-").unwrap().keep();
    let sweeper = Process::spawn("/bin/sh", &root.join("sweeper.log"), Signal::SIGTERM, |command| {
        command.args(["-c", SWEEPER]).arg(&root)
    });
    (root, sweeper.unwrap())
});

pub fn folder() -> TempDir {
    TempDir::new_in(&ROOT.0).unwrap()
}

/// An empty database on the shared server, removed when dropped.
pub struct Database {
    server: &'static Postgres,
    name: String,
}

impl Database {
    pub async fn create() -> Self {
        static SERVER: OnceCell<Postgres> = OnceCell::const_new();
        // It is never restarted, so it can do without fsync.
        let start = || Postgres::start_with(&ROOT.0, &[("max_connections", "500"), ("fsync", "off")], &[]);
        let server = SERVER.get_or_try_init(start).await.unwrap();
        let database = Self { server, name: format!("test_{:x}", rand::random::<u64>()) };
        database.administer(format!("CREATE DATABASE {}", database.name)).await.unwrap();
        database
    }

    pub fn url(&self) -> String {
        self.server.url_of(&self.name)
    }

    async fn administer(&self, statement: String) -> sqlx::Result<()> {
        let mut connection = PgConnection::connect(&self.server.url()).await?;
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
        connection.close().await
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // On a thread of its own, because the test's runtime cannot be blocked on from inside.
        // A failure only leaves the database to the sweeper.
        let remove = self.administer(format!("DROP DATABASE {} WITH (FORCE)", self.name));
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| drop(scope.spawn(|| runtime().block_on(remove))));
    }
}
