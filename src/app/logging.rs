//! JSON lines on standard error.

use std::{
    io::{self, BufWriter, Stderr, Write},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing_subscriber::{filter::Targets, prelude::*};

/// A pipe that other processes also write to keeps a write of this size in one piece.
const BUFFER_BYTES: usize = 4_096;

/// Writes the lines of the tasks that are ready together in one system call, since each job logs its end.
/// No line waits for a timer.
struct Lines {
    buffer: Mutex<BufWriter<Stderr>>,
    added: Notify,
}

impl Write for &Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let written = self.buffer.lock().write(line);
        self.added.notify_one();
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        self.buffer.lock().flush()
    }
}

/// Writes the last lines when it is dropped.
pub struct Log(Arc<Lines>);

impl Drop for Log {
    fn drop(&mut self) {
        self.0.as_ref().flush().ok();
    }
}

/// Other crates stay at `warn` whatever is asked for: their debug lines may hold headers and URLs.
pub fn init() -> anyhow::Result<Log> {
    let level = match std::env::var("OPCO_RELAY_LOG") {
        Ok(level) if !level.trim().is_empty() => level
            .trim()
            .parse()
            .map_err(|_| anyhow::anyhow!("OPCO_RELAY_LOG must be error, warn, info or debug"))?,
        _ => tracing::Level::INFO,
    };
    let buffer = Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, io::stderr()));
    let lines = Arc::new(Lines { buffer, added: Notify::new() });
    let layer = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_writer(lines.clone());
    let filter =
        Targets::new().with_default(level.min(tracing::Level::WARN)).with_target("opco_relay", level);
    tracing_subscriber::registry().with(layer).with(filter).init();
    let log = Log(lines.clone());
    tokio::spawn(async move {
        loop {
            lines.added.notified().await;
            tokio::task::yield_now().await;
            lines.as_ref().flush().ok();
        }
    });
    Ok(log)
}
