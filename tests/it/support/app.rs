//! What one test runs: replicas, stores and a simulator. Dropping it ends them all.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;

use deadpool_redis::redis::{self, FromRedisValue};
use opco_relay::devstack::{Postgres, Process, Redis};
use opco_relay::simulator::Simulator;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::proto::ListLanesRequest;
use super::proto::admin_service_client::AdminServiceClient;
use super::stores::{self, Database};
use super::{
    BINARY, Call, Cfa, Replica, Rule, STATUS_READ, Sample, Setup, Signal, eventually, in_time, until,
};

// Fields drop in this order: the users of a store before it, the folder last.
pub struct App {
    /// Stopped replicas stay, with their logs.
    pub replicas: Vec<Replica>,
    pub sim: Simulator,
    pub redis: Redis,
    store: Store,
    setup: Setup,
    folder: TempDir,
}

enum Store {
    Shared(Database),
    Private(Box<Postgres>),
}

impl App {
    /// One replica that serves one OPCO. [`Setup`] gives the rest.
    pub async fn start() -> Self {
        Setup::new().start().await
    }

    pub(super) async fn with(setup: Setup) -> Self {
        let folder = stores::folder();
        let store = if setup.private_postgres {
            Store::Private(Box::new(Postgres::start(folder.path()).await.unwrap()))
        } else {
            Store::Shared(Database::create().await)
        };
        let redis = Redis::start(folder.path()).await.unwrap();
        let sim = Simulator::start((Ipv4Addr::LOCALHOST, 0).into()).await.unwrap();
        let mut app = Self { replicas: Vec::new(), sim, redis, store, setup, folder };
        for _ in 0..app.setup.replicas {
            app.add_replica().await;
        }
        app
    }

    /// Starts one more replica, on new ports, and returns its index.
    pub async fn add_replica(&mut self) -> usize {
        self.add_replica_with(|setup| setup).await
    }

    pub async fn add_replica_with(&mut self, change: impl FnOnce(Setup) -> Setup) -> usize {
        self.replicas.push(Replica::ready(self.spawn(&["serve"], change)).await);
        self.replicas.len() - 1
    }

    /// Starts `opco-relay <arguments> --config FILE` and waits for nothing.
    pub fn spawn(&self, arguments: &[&str], change: impl FnOnce(Setup) -> Setup) -> Process {
        let setup = change(self.setup.clone());
        let config = self.folder().join(format!("relay-{:x}.toml", rand::random::<u64>()));
        std::fs::write(&config, setup.config(&self.database_url(), &self.redis.url(), &self.sim)).unwrap();
        let role =
            setup.role.iter().filter(|_| arguments.contains(&"serve")).flat_map(|role| ["--role", role]);
        let process = Process::spawn(BINARY, &config.with_extension("log"), Signal::SIGKILL, |command| {
            setup.apply_env(command).args(arguments).args(role).arg("--config").arg(&config)
        });
        process.unwrap()
    }

    /// Runs such a command to its end, and returns all that it wrote.
    pub async fn run(&self, arguments: &[&str], change: impl FnOnce(Setup) -> Setup) -> (ExitStatus, String) {
        let mut process = self.spawn(arguments, change);
        let status = in_time("the command to end", process.wait()).await.unwrap();
        (status, process.output().unwrap())
    }

    /// Returns once retention has deleted every job, as it does 30 days after a job has ended.
    pub async fn expire_jobs(&mut self) {
        let sweeper = self.add_replica_with(|setup| setup.set("jobs.retention", "1s")).await;
        until("the jobs to expire", async || self.count("jobs").await == 0).await;
        self.replicas[sweeper].stop(Signal::SIGTERM).await;
    }

    /// A new tenant, who calls the first replica about the first OPCO.
    pub fn cfa(&self) -> Cfa {
        Cfa::new(&self.replicas[0], self.setup.opcos[0], &format!("cfa-key-{:x}", rand::random::<u128>()))
    }

    /// The POSTs that carried this sample.
    pub fn writes_of(&self, sample: &Sample) -> Vec<Arc<Call>> {
        self.sim.calls(|call| call.is_write() && call.body.contains(&sample.marker))
    }

    /// Waits until at least `count` POSTs have arrived, answered or not.
    pub async fn wait_for_writes(&self, count: usize) -> Vec<Arc<Call>> {
        self.wait_for_calls(count, Call::is_write).await
    }

    pub async fn wait_for_calls(&self, count: usize, filter: impl Fn(&Call) -> bool) -> Vec<Arc<Call>> {
        let enough = async || Some(self.sim.calls(&filter)).filter(|calls| calls.len() >= count);
        eventually(&format!("{count} calls to the OPCO"), enough).await
    }

    /// Spares the status route from every rule that is added later, so that none looks like an outage.
    pub fn keep_status_up(&self) {
        self.sim.add_rule(Rule::get(STATUS_READ));
    }

    /// The routes that are held, in all lanes.
    pub async fn down_routes(&self) -> Vec<String> {
        let lanes = AdminServiceClient::new(self.replicas[0].admin()).list_lanes(ListLanesRequest {}).await;
        lanes.unwrap().into_inner().lanes.into_iter().flat_map(|lane| lane.down_routes).collect()
    }

    /// The logs of all replicas.
    pub fn logs(&self) -> String {
        self.replicas.iter().map(Replica::log).collect()
    }

    /// A temporary folder, which the test may also use for its own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn postgres(&mut self) -> &mut Postgres {
        match &mut self.store {
            Store::Private(postgres) => postgres,
            Store::Shared(_) => panic!("this needs Setup::private_postgres"),
        }
    }

    pub fn database_url(&self) -> String {
        match &self.store {
            Store::Private(postgres) => postgres.url(),
            Store::Shared(database) => database.url(),
        }
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.database_url()).await.unwrap()
    }

    /// The number of rows in, say, `jobs` or `jobs WHERE attempts > 1`.
    pub async fn count(&self, rows: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {rows}")));
        query.fetch_one(&mut self.connect().await).await.unwrap()
    }

    pub async fn sql(&self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.connect().await).await.unwrap();
    }

    pub async fn redis_command<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let client = redis::Client::open(self.redis.url()).unwrap();
        let patient =
            redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
        in_time("Redis", redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection)).await.unwrap()
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.sim.stop();
        if std::thread::panicking() {
            self.replicas.iter().for_each(|replica| eprintln!("{}", replica.process.log_tail()));
        }
    }
}
