//! JSON lines on standard error.

use tracing_subscriber::{filter::Targets, prelude::*};

/// Other crates stay at `warn` whatever is asked for: their debug lines may hold headers and URLs.
pub fn init() -> anyhow::Result<()> {
    let level = match std::env::var("OPCO_RELAY_LOG") {
        Ok(level) if !level.trim().is_empty() => level
            .trim()
            .parse()
            .map_err(|_| anyhow::anyhow!("OPCO_RELAY_LOG must be error, warn, info or debug"))?,
        _ => tracing::Level::INFO,
    };
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_writer(std::io::stderr);
    let filter =
        Targets::new().with_default(level.min(tracing::Level::WARN)).with_target("opco_relay", level);
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}
