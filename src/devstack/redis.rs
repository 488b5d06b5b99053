//! A private Redis on a loopback port.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{Process, free_port};

pub struct Redis {
    process: Process,
    dir: PathBuf,
    port: u16,
}

impl Redis {
    /// Starts a server that keeps its snapshot in `dir/redis` and logs to `dir/redis.log`.
    pub async fn start(dir: &Path) -> Result<Self> {
        Self::start_with(dir, &[]).await
    }

    /// Also applies `settings`, each a line of `redis.conf` such as `("replicaof", "127.0.0.1 6379")`.
    pub async fn start_with(dir: &Path, settings: &[(&str, &str)]) -> Result<Self> {
        let port = free_port()?;
        let extra: String = settings.iter().map(|(name, value)| format!("{name} {value}\n")).collect();
        fs::create_dir_all(dir.join("redis"))
            .with_context(|| format!("cannot write in {}", dir.display()))?;
        // Redis writes a snapshot on shutdown only if it has a save point. This one is a day away.
        let config = format!("bind 127.0.0.1\nport {port}\nsave 86400 1\n{extra}");
        fs::write(dir.join("redis/redis.conf"), config)?;
        Ok(Self { process: launch(dir, port).await?, dir: dir.to_owned(), port })
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Writes a snapshot and shuts down.
    pub async fn stop(&mut self) -> Result<()> {
        self.process.stop(Signal::SIGTERM).await.map(drop)
    }

    /// Kills the server, which loses all that was written since it was last stopped.
    pub async fn crash(&mut self) -> Result<()> {
        self.process.stop(Signal::SIGKILL).await.map(drop)
    }

    /// Stops the server if it runs, and starts it on the same port and snapshot.
    pub async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.process = launch(&self.dir, self.port).await?;
        Ok(())
    }
}

async fn launch(dir: &Path, port: u16) -> Result<Process> {
    let program =
        which::which("redis-server").context("redis-server is not on the PATH; ./dev installs it")?;
    let mut process = Process::spawn(program, &dir.join("redis.log"), Signal::SIGKILL, |command| {
        command.current_dir(dir.join("redis")).arg("./redis.conf")
    })?;
    process.ready(|_| has_loaded(port)).await.context("Redis did not start")?;
    Ok(process)
}

/// Whether Redis has loaded its snapshot. Any reply but LOADING counts, even a demand for a password.
async fn has_loaded(port: u16) -> Option<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?;
    stream.write_all(b"PING\r\n").await.ok()?;
    let reply = BufReader::new(stream).lines().next_line().await.ok()??;
    (!reply.starts_with("-LOADING")).then_some(())
}
