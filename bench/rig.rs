//! The rig: fresh stores, the stub and one engine, all on loopback and all removed on drop.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use opco_relay::devstack::{Listeners, Postgres, Process, Redis, Setup, free_port, new_key};
use opco_relay::proto::admin_service_client::AdminServiceClient;
use opco_relay::proto::{
    Job, JobState, ListAllJobsRequest, ListJobsRequest, PauseLaneRequest, ResumeLaneRequest,
};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::Args;
use crate::callers::with_header;
use crate::load::STALL_TIMEOUT;
use crate::stub::Stub;

pub const OPCO: &str = "opco-ep";
pub const OTHER_OPCO: &str = "akto";
const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bench/peers");

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Engine {
    Relay,
    Bullmq,
    Graphile,
    Restate,
}

/// The limits that the engine is given for the OPCO, and how slowly the stub replies.
#[derive(Clone, Copy)]
pub struct Lane {
    pub concurrency: usize,
    pub rate_per_second: usize,
    pub reply_delay: Duration,
}

impl Default for Lane {
    fn default() -> Self {
        Self { concurrency: 256, rate_per_second: 1_000_000, reply_delay: Duration::ZERO }
    }
}

impl Lane {
    /// As lines of the relay's configuration.
    pub fn settings(&self) -> String {
        format!("concurrency = {}\nrate_per_second = {}\n", self.concurrency, self.rate_per_second)
    }
}

// Fields are dropped in this order.
pub struct Rig {
    pub processes: Vec<Process>,
    pub postgres: Postgres,
    pub redis: Redis,
    pub stub: Stub,
    pub setup: Setup,
    engine: Engine,
    lane: Lane,
    dir: TempDir,
}

fn free_address() -> Result<SocketAddr> {
    Ok((Ipv4Addr::LOCALHOST, free_port()?).into())
}

fn free_listeners() -> Result<Listeners> {
    Ok(Listeners { grpc: free_address()?, http: free_address()?, admin: free_address()? })
}

impl Rig {
    pub async fn start(args: &Args, engine: Engine, lane: Lane) -> Result<Self> {
        let mut rig = Self::prepare(engine, lane).await?;
        rig.restart(args).await?;
        Ok(rig)
    }

    /// Starts all but the engine, whose `setup` can still be changed.
    pub async fn prepare(engine: Engine, lane: Lane) -> Result<Self> {
        // Not in /tmp, which may be held in memory, where fsync costs nothing.
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let (postgres, redis) = tokio::try_join!(Postgres::start(dir.path()), Redis::start(dir.path()))?;
        let stub = Stub::start(lane.reply_delay)?;
        let setup = Setup {
            database_url: postgres.url(),
            redis_url: redis.url(),
            listeners: free_listeners()?,
            admin_token: new_key(),
            encryption_key: new_key(),
            opcos_url: stub.url.clone(),
            opco_ids: vec![OPCO, OTHER_OPCO],
            opco_settings: lane.settings(),
            environment: Vec::new(),
        };
        Ok(Self { processes: Vec::new(), postgres, redis, stub, setup, engine, lane, dir })
    }

    /// Starts the engine anew, on the same stores.
    pub async fn restart(&mut self, args: &Args) -> Result<()> {
        self.stop().await?;
        self.processes = match self.engine {
            Engine::Relay => vec![self.setup.serve(&args.binary, self.dir.path()).await?],
            Engine::Bullmq => vec![self.queue("bullmq").await?],
            Engine::Graphile => vec![self.queue("graphile").await?],
            Engine::Restate => self.restate().await?,
        };
        Ok(())
    }

    /// Starts the relay anew as several replicas, and returns their REST addresses. `setup` names the last.
    pub async fn restart_replicas(&mut self, args: &Args, count: usize) -> Result<Vec<SocketAddr>> {
        self.stop().await?;
        let mut addresses = Vec::new();
        for replica in 0..count {
            let dir = self.dir.path().join(format!("replica-{replica}"));
            std::fs::create_dir_all(&dir)?;
            self.setup.listeners = free_listeners()?;
            self.processes.push(self.setup.serve(&args.binary, &dir).await?);
            addresses.push(self.setup.listeners.http);
        }
        Ok(addresses)
    }

    async fn stop(&mut self) -> Result<()> {
        for mut process in self.processes.drain(..) {
            process.stop(Signal::SIGTERM).await?;
        }
        Ok(())
    }

    async fn node(&self, script: &str, arguments: &[&str], address: SocketAddr) -> Result<Process> {
        let mut node =
            Process::spawn("node", &self.dir.path().join("node.log"), Signal::SIGKILL, |command| {
                command.arg(Path::new(PEERS).join(script)).args(arguments).envs([
                    ("NODE_ENV", "production".to_owned()),
                    ("PORT", address.port().to_string()),
                    ("CONCURRENCY", self.lane.concurrency.to_string()),
                    ("OPCO_URL", self.stub.url.clone()),
                    ("DATABASE_URL", self.postgres.url()),
                    ("REDIS_PORT", self.redis.port().to_string()),
                ])
            })?;
        node.ready(|_| async move { tokio::net::TcpStream::connect(address).await.ok() }).await?;
        Ok(node)
    }

    async fn queue(&self, name: &str) -> Result<Process> {
        self.node("dist/queue.js", &[name], self.setup.listeners.http).await
    }

    async fn restate(&self) -> Result<Vec<Process>> {
        let Listeners { http, admin, .. } = self.setup.listeners;
        let (handler_address, node_port) = (free_address()?, free_port()?);
        let handler = self.node("dist/restate.js", &[], handler_address).await?;
        let log = self.dir.path().join("restate.log");
        let mut server = Process::spawn(restate_server(), &log, Signal::SIGKILL, |command| {
            command
                .current_dir(&self.dir)
                .args(["--listen-mode=tcp", "--bind-ip=127.0.0.1", "--advertised-host=127.0.0.1"])
                .arg(format!("--bind-port={node_port}"))
                .env("RESTATE_INGRESS__BIND_PORT", http.port().to_string())
                .env("RESTATE_ADMIN__BIND_PORT", admin.port().to_string())
                .envs([("RESTATE_DISABLE_TELEMETRY", "true"), ("RESTATE_LOG_FILTER", "warn")])
        })?;
        let client = reqwest::Client::builder().no_proxy().build()?;
        let deployment = serde_json::json!({ "uri": format!("http://{handler_address}") });
        let register = |_: &Process| {
            let reply = client.post(format!("http://{admin}/deployments")).json(&deployment).send();
            async { reply.await.ok()?.error_for_status().ok() }
        };
        server.ready(register).await?;
        Ok(vec![server, handler])
    }

    pub fn path(&self, opco: &str, route: &str) -> String {
        if self.engine == Engine::Restate {
            "/Relay/post/send".to_owned()
        } else {
            format!("/{opco}/{route}")
        }
    }

    pub fn log_tail(&self) -> String {
        self.processes.iter().map(Process::log_tail).collect::<Vec<_>>().join("\n")
    }

    pub async fn database(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.setup.database_url).await?)
    }

    /// Waits until the last replies are recorded, and checks that the relay has failed no job.
    pub async fn settle(&self) -> Result<()> {
        sleep(self.lane.reply_delay + Duration::from_millis(300)).await;
        if self.engine != Engine::Relay {
            return Ok(());
        }
        let drain = async {
            while self
                .any_job(JobState::Processing)
                .await?
                .or(self.any_job(JobState::Pending).await?)
                .is_some()
            {
                sleep(Duration::from_millis(100)).await;
            }
            anyhow::Ok(())
        };
        timeout(STALL_TIMEOUT, drain).await.context("a job that arrived was never completed")??;
        let failed = self.any_job(JobState::Failed).await?;
        ensure!(failed.is_none(), "a job failed: {failed:?}");
        Ok(())
    }

    async fn any_job(&self, state: JobState) -> Result<Option<Job>> {
        let filter =
            ListJobsRequest { state: state.into(), opco_id: OPCO.into(), page_size: 1, ..Default::default() };
        let request = self.as_admin(ListAllJobsRequest { filter: Some(filter), ..Default::default() })?;
        let mut jobs = self.admin().await?.list_all_jobs(request).await?.into_inner().jobs;
        Ok(jobs.pop().and_then(|listed| listed.job))
    }

    pub async fn pause(&self, opco: &str) -> Result<()> {
        self.admin().await?.pause_lane(self.as_admin(PauseLaneRequest { opco_id: opco.into() })?).await?;
        Ok(())
    }

    pub async fn resume(&self, opco: &str) -> Result<()> {
        self.admin().await?.resume_lane(self.as_admin(ResumeLaneRequest { opco_id: opco.into() })?).await?;
        Ok(())
    }

    async fn admin(&self) -> Result<AdminServiceClient<Channel>> {
        Ok(AdminServiceClient::connect(format!("http://{}", self.setup.listeners.admin)).await?)
    }

    fn as_admin<T>(&self, message: T) -> Result<tonic::Request<T>> {
        with_header("authorization", &format!("Bearer {}", self.setup.admin_token), message)
    }
}

/// The path of Restate's binary, since the package's launcher would add a Node process.
fn restate_server() -> PathBuf {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    format!("{PEERS}/node_modules/@restatedev/restate-server-linux-{arch}/bin/restate-server").into()
}
