//! `opco-relay dev`: the stores, the simulator and the service, started and stopped together.
//!
//! The folder keeps the data, the key and the logs. It holds `stack.json` only while the stack is ready,
//! so that a script can wait for that file and read the addresses from it.

use std::fs::{self, File, TryLockError};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::{
    Listeners, Postgres, Process, Redis, Setup, free_port, make_private_dir, new_key, tour, write_private,
};
use crate::opco::Opco;

#[derive(clap::Args)]
pub struct Args {
    /// Where the data, the key, the logs and stack.json are kept
    #[arg(long, default_value = ".dev")]
    dir: PathBuf,
    /// 0 picks a free port [default: 50051, or a free port if that is taken]
    #[arg(long, value_name = "PORT")]
    grpc_port: Option<u16>,
    /// 0 picks a free port [default: 8080, or a free port if that is taken]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// 0 picks a free port [default: 9090, or a free port if that is taken]
    #[arg(long, value_name = "PORT")]
    admin_port: Option<u16>,
    /// Set a variable for the service, which sees none of your shell's OPCO_RELAY_ variables
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Send no sample dossier
    #[arg(long)]
    no_sample: bool,
    /// Restart only the service of the stack that runs in --dir, and wait until it is ready
    #[arg(long, conflicts_with_all = ["grpc_port", "http_port", "admin_port", "env", "no_sample"])]
    restart: bool,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

const MANIFEST: &str = "stack.json";

#[derive(Serialize, Deserialize)]
struct Manifest {
    pid: u32,
    service_pid: u32,
    #[serde(flatten)]
    listeners: Listeners,
    admin_token: String,
    simulator_url: String,
    database_url: String,
    redis_url: String,
}

/// The path of the manifest, which is deleted on drop.
struct Published(PathBuf);

impl Published {
    fn new(dir: &Path, setup: &Setup, service: &Process) -> Result<Self> {
        let manifest = Manifest {
            pid: std::process::id(),
            service_pid: service.id(),
            listeners: setup.listeners,
            admin_token: setup.admin_token.clone(),
            simulator_url: setup.opcos_url.clone(),
            database_url: setup.database_url.clone(),
            redis_url: setup.redis_url.clone(),
        };
        let path = dir.join(MANIFEST);
        write_private(&path, &serde_json::to_string_pretty(&manifest)?)?;
        Ok(Self(path))
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub async fn run(args: Args) -> Result<()> {
    let dir = &args.dir;
    if args.restart {
        return restart_service(dir).await;
    }
    make_private_dir(dir)?;
    let _lock = lock(dir)?.with_context(|| {
        format!("a stack already runs in {}: stop it, or pass --restart or another --dir", dir.display())
    })?;
    // Deletes any manifest left by a stack that was killed.
    drop(Published(dir.join(MANIFEST)));

    let listeners = Listeners {
        grpc: address("--grpc-port", args.grpc_port, 50051)?,
        http: address("--http-port", args.http_port, 8080)?,
        admin: address("--admin-port", args.admin_port, 9090)?,
    };
    // Read once, since `current_exe` no longer gives a usable path after a rebuild.
    let binary = std::env::current_exe()?;
    let (mut postgres, mut redis, (mut simulator, opcos_url)) =
        tokio::try_join!(Postgres::start(dir), Redis::start(dir), simulate(&binary, dir))?;
    let setup = Setup {
        database_url: postgres.url(),
        redis_url: redis.url(),
        listeners,
        admin_token: read_or_create(&dir.join("admin-token"), || hex::encode(rand::random::<[u8; 24]>()))?,
        encryption_key: read_or_create(&dir.join("encryption-key"), new_key)?,
        opcos_url,
        opco_ids: Opco::built_in_ids().collect(),
        opco_settings: String::new(),
        environment: args.env,
    };
    let mut service = setup.serve(&binary, dir).await?;
    if !args.no_sample {
        tour::deliver_sample(listeners.http).await?;
    }

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut restart = signal(SignalKind::user_defined1())?;
    tour::suggest_next_steps(&setup, &binary, dir)?;
    loop {
        let published = Published::new(dir, &setup, &service)?;
        tokio::select! {
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
            _ = restart.recv() => drop(published),
            fault = ended("the service", &mut service) => return fault,
            fault = ended("the simulator", &mut simulator) => return fault,
            fault = ended("PostgreSQL", postgres.process()) => return fault,
            fault = ended("Redis", redis.process()) => return fault,
        }
        service.stop(Signal::SIGTERM).await?;
        service = setup.serve(&binary, dir).await?;
        println!("The service has restarted.");
    }

    // The service stops first, so that it can finish its calls. A second Ctrl-C kills it at once.
    tokio::select! {
        stopped = service.stop(Signal::SIGTERM) => drop(stopped?),
        _ = interrupt.recv() => drop(service),
    }
    tokio::try_join!(postgres.stop(), redis.stop())?;
    println!("\nStopped. The data and the key stay in {}.", dir.display());
    Ok(())
}

async fn ended(name: &str, process: &mut Process) -> Result<()> {
    let status = process.wait().await?;
    bail!("{name} ended ({status}); {}", process.log_tail())
}

async fn simulate(binary: &Path, dir: &Path) -> Result<(Process, String)> {
    let mut simulator = Process::spawn(binary, &dir.join("simulator.log"), Signal::SIGKILL, |command| {
        command.args(["simulate", "--listen", "127.0.0.1:0"])
    })?;
    let line =
        simulator.logged(|line| line.contains("http://")).await.context("the simulator did not start")?;
    Ok((simulator, line.rsplit(' ').take(1).collect()))
}

async fn restart_service(dir: &Path) -> Result<()> {
    let runs = || anyhow::Ok(dir.exists() && lock(dir)?.is_none());
    let read = || serde_json::from_slice::<Manifest>(&fs::read(dir.join(MANIFEST)).ok()?).ok();
    ensure!(runs()?, "no stack runs in {}", dir.display());
    let before = read().context("the stack is not ready yet")?;
    kill(Pid::from_raw(before.pid.cast_signed()), Signal::SIGUSR1)?;
    while read().is_none_or(|now| now.service_pid == before.service_pid) {
        ensure!(runs()?, "the service did not come back: see {}", dir.join("service.log").display());
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Locks the stack's folder. `None` while another stack has the lock.
fn lock(dir: &Path) -> Result<Option<File>> {
    let file =
        File::create(dir.join("lock")).with_context(|| format!("cannot write in {}", dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn address(flag: &str, chosen: Option<u16>, default: u16) -> Result<SocketAddr> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let port = match chosen {
        // The port is picked here and not by the service, so that a restart keeps it.
        Some(0) => free_port()?,
        Some(port) => bind(port).map(|_| port).with_context(|| format!("cannot use {flag} {port}"))?,
        None if bind(default).is_ok() => default,
        None => {
            let port = free_port()?;
            println!("Port {default} is taken, so {port} stands in for it. {flag} chooses another.");
            port
        }
    };
    Ok((Ipv4Addr::LOCALHOST, port).into())
}

/// Reads the secret in `path`, creating it on first use.
fn read_or_create(path: &Path, make: impl FnOnce() -> String) -> Result<String> {
    if !path.exists() {
        write_private(path, &make())?;
    }
    Ok(fs::read_to_string(path)?.trim().to_owned())
}
