//! Simulates the eleven OPCOs, for users to try the relay with and for the tests.
//!
//! It shares neither code nor data with the relay's own OPCO client, so that a mistake in one
//! is not hidden by the same mistake in the other. By default, a repeated POST makes a duplicate.

mod billing;
mod checks;
mod control;
mod decisions;
mod dialect;
mod duplicates;
mod encoding;
mod exchange;
mod gateway;
mod handle;
mod keys;
mod ledger;
mod lossy;
mod quotas;
mod reads;
mod records;
mod reply;
mod request;
mod rules;
mod schedule;
mod server;
mod settings;
mod state;
mod tokens;
mod writes;

use std::net::SocketAddr;

use anyhow::Context;

pub use billing::Line;
pub use dialect::{PageShape, opco_ids};
pub use gateway::Gateway;
pub use handle::Simulator;
pub use ledger::{Call, Ending, Upload};
pub use records::{Dossier, Invoice};
pub use rules::{Action, Rule, RuleId};
pub use schedule::{Funding, Instalment, Schedule};
pub use settings::{BrokenRoute, DpopMode, NirDisplay, Settings};
pub use tokens::{CLIENT_ID, CLIENT_SECRET};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:8090")]
    listen: SocketAddr,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let simulator =
        Simulator::start(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    println!("Playing the OPCOs at {}", simulator.url());
    tokio::signal::ctrl_c().await?;
    Ok(())
}
