//! A private PostgreSQL on a loopback port, with stock settings (so fsync is on) and a random password.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{User, chown, dup, geteuid};
use sqlx::{Connection, PgConnection};

use super::{Process, free_port, make_private_dir, write_private};

pub struct Postgres {
    process: Process,
    cluster: Cluster,
    port: u16,
    password: String,
    arguments: Vec<String>,
}

impl Postgres {
    /// Starts the cluster kept in `dir/postgres`, which is made on first use. It logs to `dir/postgres.log`.
    pub async fn start(dir: &Path) -> Result<Self> {
        Self::start_with(dir, &[], &[]).await
    }

    /// Also applies server `settings`, and puts `files` (name and text) in the data directory, where a
    /// setting such as `ssl_key_file` finds them by name.
    pub async fn start_with(dir: &Path, settings: &[(&str, &str)], files: &[(&str, &str)]) -> Result<Self> {
        let cluster = Cluster::open(dir)?;
        if !cluster.folder.join("data/PG_VERSION").exists() {
            cluster.create().await?;
        }
        for (name, text) in files {
            cluster.write(&format!("data/{name}"), text)?;
        }
        let password = fs::read_to_string(cluster.folder.join("password"))?;
        let port = free_port()?;
        let arguments: Vec<String> = [("listen_addresses", "127.0.0.1"), ("unix_socket_directories", "")]
            .iter()
            .chain(settings)
            .map(|(name, value)| format!("--{name}={value}"))
            .chain([format!("--port={port}")])
            .collect();
        let process = cluster.run("postgres", Signal::SIGQUIT, &arguments)?;
        let mut postgres = Self { process, cluster, port, password, arguments };
        postgres.ready().await?;
        Ok(postgres)
    }

    /// The `postgres` database, as the superuser `postgres`.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Shuts down in fast mode: clients are cut off, and a checkpoint is written.
    pub async fn stop(&mut self) -> Result<()> {
        self.process.stop(Signal::SIGINT).await.map(drop)
    }

    /// Shuts down in immediate mode, so that the next start recovers as from a crash.
    pub async fn crash(&mut self) -> Result<()> {
        self.process.stop(Signal::SIGQUIT).await.map(drop)
    }

    /// Stops the server if it runs, and starts it on the same port and data.
    pub async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.process = self.cluster.run("postgres", Signal::SIGQUIT, &self.arguments)?;
        self.ready().await
    }

    async fn ready(&mut self) -> Result<()> {
        let url = &self.url();
        let connects = |_: &Process| async move { PgConnection::connect(url).await.ok()?.close().await.ok() };
        self.process.ready(connects).await.context("PostgreSQL did not start")
    }
}

/// The server's folder, and what is needed to run PostgreSQL's programs on it.
struct Cluster {
    folder: PathBuf,
    programs: PathBuf,
    log: PathBuf,
    run_as: Option<RunAs>,
}

/// The user that PostgreSQL runs as when we are root, which it refuses to be. That user may be barred from
/// the folder's parents (`/root`), so it reaches the folder through an inherited file descriptor.
struct RunAs {
    user: User,
    folder: OwnedFd,
}

impl Cluster {
    fn open(dir: &Path) -> Result<Self> {
        let folder = std::path::absolute(dir)?.join("postgres");
        make_private_dir(&folder)?;
        let run_as = if geteuid().is_root() {
            let user = User::from_name("postgres")?.or(User::from_name("nobody")?);
            let user =
                user.context("PostgreSQL cannot run as root, and there is no user postgres or nobody")?;
            chown(&folder, Some(user.uid), Some(user.gid))?;
            // Unlike the original descriptor, a duplicate stays open across exec.
            Some(RunAs { user, folder: dup(File::open(&folder)?)? })
        } else {
            None
        };
        Ok(Self { folder, programs: find_programs()?, log: dir.join("postgres.log"), run_as })
    }

    async fn create(&self) -> Result<()> {
        self.write("password", &hex::encode(rand::random::<[u8; 16]>()))?;
        let password_file = format!("--pwfile={}", self.as_seen_by_server("password").display());
        let options =
            ["--username=postgres", "--auth=password", "--encoding=UTF8", "--no-locale", "--no-sync"];
        let arguments: Vec<String> = options.into_iter().map(String::from).chain([password_file]).collect();
        let mut initdb = self.run("initdb", Signal::SIGTERM, &arguments)?;
        ensure!(initdb.wait().await?.success(), "initdb failed; {}", initdb.log_tail());
        Ok(())
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        write_private(&path, text)?;
        if let Some(RunAs { user, .. }) = &self.run_as {
            chown(&path, Some(user.uid), Some(user.gid))?;
        }
        Ok(())
    }

    fn as_seen_by_server(&self, name: &str) -> PathBuf {
        match &self.run_as {
            Some(run_as) => format!("/proc/self/fd/{}/{name}", run_as.folder.as_raw_fd()).into(),
            None => self.folder.join(name),
        }
    }

    fn run(&self, program: &str, last_signal: Signal, arguments: &[String]) -> Result<Process> {
        Process::spawn(self.programs.join(program), &self.log, last_signal, |command| {
            if let Some(RunAs { user, .. }) = &self.run_as {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command
                .current_dir("/")
                .env("LC_ALL", "C")
                .arg("-D")
                .arg(self.as_seen_by_server("data"))
                .args(arguments)
        })
    }
}

/// Debian keeps the server's programs off the PATH, in one folder for each major version.
fn find_programs() -> Result<PathBuf> {
    if let Ok(initdb) = which::which("initdb") {
        return Ok(initdb.canonicalize()?.with_file_name(""));
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|programs| programs.join("initdb").exists())
        .max()
        .context("PostgreSQL's initdb is not on the PATH; ./dev installs it")
}
