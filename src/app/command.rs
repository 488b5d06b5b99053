//! The command line of `opco-relay`, and the runtime that it starts.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{app, cli};
#[cfg(feature = "dev-tools")]
use crate::{devstack, simulator};

#[derive(Parser)]
#[command(version, about)]
struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Server(app::Command),
    #[command(flatten)]
    Client(cli::Command),
    /// Simulate the OPCOs, for tests and rehearsals
    #[cfg(feature = "dev-tools")]
    Simulate(simulator::Args),
    /// Run private stores, the simulator and the service together
    #[cfg(feature = "dev-tools")]
    Dev(devstack::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let command = Args::parse().command;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // Half the cores, up to 8: one thread handles over 10,000 jobs a second, and more threads make the
    // batches of database writes smaller.
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        runtime.worker_threads(
            std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8)),
        );
    }
    let outcome =
        runtime.enable_all().build().map_err(Into::into).and_then(|runtime| runtime.block_on(run(command)));
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Server(command) => return app::run(command).await,
        Command::Client(command) => return Ok(cli::run(command).await),
        #[cfg(feature = "dev-tools")]
        Command::Simulate(args) => simulator::run(args).await?,
        #[cfg(feature = "dev-tools")]
        Command::Dev(args) => devstack::run(args).await?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Args::command(), "opco-relay", &mut std::io::stdout());
        }
    }
    Ok(ExitCode::SUCCESS)
}
