//! Child processes that cannot outlive their parent.
//!
//! Each child leads a process group, which it shares with a shell that waits on a pipe. The kernel closes
//! the pipe however the parent ends, and the shell then signals the group. `PR_SET_PDEATHSIG` would not
//! do: it fires when the spawning *thread* ends, and only on Linux.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The shell script that starts a child, and signals its process group once standard input closes.
const WATCHDOG: &str = r#"
signal=$1; shift
( { read -r _ <&3; kill -s CONT 0; kill -s "$signal" 0; } >/dev/null 2>&1 & ) 3<&0
exec "$@" </dev/null
"#;
const POLL: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(120);

/// A running program. It outlives the thread and the runtime that started it, and is stopped on drop.
pub struct Process {
    child: Child,
    last_signal: Signal,
    log: PathBuf,
    log_start: usize,
}

impl Process {
    /// Starts `program`, with its output appended to `log`. `prepare` adds the arguments, and must leave
    /// standard input alone. `last_signal` has to end the program at once: it is sent on drop, and when
    /// this process dies.
    pub fn spawn(
        program: impl AsRef<OsStr>,
        log: &Path,
        last_signal: Signal,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log);
        let output = output.with_context(|| format!("cannot write {}", log.display()))?;
        let log_start = usize::try_from(output.metadata()?.len())?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHDOG, "sh", last_signal.as_str().trim_start_matches("SIG")]).arg(program);
        command.process_group(0).stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output);
        let child = prepare(&mut command).spawn().context("cannot start /bin/sh")?;
        Ok(Self { child, last_signal, log: log.to_owned(), log_start })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the program has written since it was started.
    pub fn output(&self) -> Result<String> {
        let log = fs::read(&self.log)?;
        Ok(String::from_utf8_lossy(log.get(self.log_start..).unwrap_or_default()).into_owned())
    }

    /// Sends `signal`, unless the program has ended: its pid may then belong to another process.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill(Pid::from_raw(self.id().cast_signed()), signal)?;
        }
        Ok(())
    }

    /// Sends `signal` and waits for the program to end.
    pub async fn stop(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.signal(Signal::SIGCONT)?;
        tokio::time::timeout(TIMEOUT, self.wait())
            .await
            .with_context(|| format!("still running {TIMEOUT:?} after {signal}; {}", self.log_tail()))?
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        // `Child::wait` would block, and would first close the pipe that `WATCHDOG` waits on.
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Repeats `probe` until it gives a value. Fails, with the end of the log, if the program ends first.
    pub async fn ready<T, F>(&mut self, mut probe: impl FnMut(&Self) -> F) -> Result<T>
    where
        F: Future<Output = Option<T>>,
    {
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline {
            if let Ok(Some(value)) = tokio::time::timeout(TIMEOUT, probe(self)).await {
                return Ok(value);
            }
            if let Some(status) = self.child.try_wait()? {
                bail!("ended before it was ready ({status}); {}", self.log_tail());
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("not ready after {TIMEOUT:?}; {}", self.log_tail())
    }

    /// Waits for the first complete line of output that matches `wanted`.
    pub async fn logged(&mut self, wanted: impl Fn(&str) -> bool) -> Result<String> {
        let find = |output: String| {
            let mut whole_lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            whole_lines.find(|line| wanted(line)).map(String::from)
        };
        self.ready(|process| std::future::ready(process.output().ok().and_then(find))).await
    }

    /// The end of the log, for an error message.
    pub fn log_tail(&self) -> String {
        let output = self.output().unwrap_or_default();
        let lines: Vec<&str> = output.lines().collect();
        format!("{} ends with:\n{}", self.log.display(), lines[lines.len().saturating_sub(10)..].join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waits, so that the caller can remove the program's folder straight away.
        if self.signal(self.last_signal).and_then(|()| self.signal(Signal::SIGCONT)).is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// A free loopback port below the ephemeral range, so that no outgoing connection takes it while its server
/// restarts.
pub fn free_port() -> Result<u16> {
    std::iter::repeat_with(|| rand::random_range(10_000..32_768))
        .take(100)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no free port on 127.0.0.1")
}
