//! The commands that call a running relay over gRPC.

mod args;
mod confirm;
mod connection;
mod draft;
mod error;
mod feeds;
#[cfg(test)]
mod golden;
mod jobs;
mod lanes;
mod output;
mod reads;
mod receipts;
mod retry;
mod submit;
mod tables;
mod tenant;
mod watch;

use std::process::ExitCode;

pub use args::Command;

use output::Output;

pub async fn run(command: Command) -> ExitCode {
    let out = Output { json: command.wants_json() };
    let outcome = match command {
        Command::Submit { options, caller } => submit::submit(options, &caller, out).await,
        Command::Validate { sources, caller } => submit::validate(sources, &caller, out).await,
        Command::Status { job_id, caller } => jobs::status(job_id, &caller, out).await,
        Command::Watch { job_id, from_start, retry, caller } => {
            watch::watch(&job_id, from_start, retry, &caller, out).await
        }
        Command::Jobs { filter, caller } => jobs::list(filter, &caller, out).await,
        Command::Cancel { job_id, caller } => jobs::cancel(job_id, &caller, out).await,
        Command::Resolve { job_id, options, caller } => jobs::resolve(job_id, options, &caller, out).await,
        Command::History { job_id, caller } => receipts::history(job_id, &caller, out).await,
        Command::Receipt { job_id, caller } => receipts::receipt(job_id, &caller, out).await,
        Command::Opcos { caller } => reads::opcos(&caller, out).await,
        Command::Dossiers { filter, read, caller } => reads::dossiers(filter, read, &caller, out).await,
        Command::Dossier { numero, read, caller } => reads::dossier(numero, read, &caller, out).await,
        Command::Factures { filter, read, caller } => reads::factures(filter, read, &caller, out).await,
        Command::Feeds { action, scope, caller } => feeds::run(action, scope, &caller, out).await,
        Command::Tenant { action, caller } => tenant::run(action, &caller, out).await,
        Command::Erase { contract, caller } => tenant::erase(contract, &caller, out).await,
        Command::ReplaceKey { new_key_file, caller } => {
            tenant::replace_key(new_key_file.as_deref(), &caller, out).await
        }
        Command::Lanes { action, operator } => lanes::run(action, &operator, out).await,
    };
    let exit = outcome.unwrap_or_else(|error| {
        // If the error cannot be printed, the exit code still reports it.
        let _ = out.error(None, &error);
        error.exit
    });
    ExitCode::from(exit as u8)
}
