//! The `opco-relay` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use opco_relay::{app, cli, devstack, simulator};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// Play the OPCOs, to rehearse against
    Simulate(simulator::Args),
    /// Run private stores, the simulator and the service together
    Dev(devstack::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    match Args::parse().command {
        Command::Server(command) => return app::run(command).await,
        Command::Client(command) => return Ok(cli::run(command).await),
        Command::Simulate(args) => simulator::run(args).await?,
        Command::Dev(args) => devstack::run(args).await?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Args::command(), "opco-relay", &mut std::io::stdout());
        }
    }
    Ok(ExitCode::SUCCESS)
}
