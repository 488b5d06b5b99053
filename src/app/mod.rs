//! The commands that run on the server's side, and how their parts are wired together.

mod check;
mod command;
mod logging;
mod serve;

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, sync::Arc};

pub use self::command::main;
use crate::{
    config::{self, Config},
    opco::Opco,
    secret::KeyRing,
    service::{self, Rekeyed},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Migrate the database and run the service
    Serve {
        #[command(flatten)]
        config: ConfigFile,
        /// What this replica does
        #[arg(long, value_enum, default_value_t, env = "OPCO_RELAY_ROLE")]
        role: serve::Role,
    },
    /// Try the configuration, the keys, both stores and each OPCO's token
    Check {
        #[command(flatten)]
        config: ConfigFile,
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Print a new encryption key, which also makes a good token
    Keygen,
    /// Reseal everything with the first key while the service runs, so that the other keys can be removed
    Rekey {
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Make a database that was restored from a backup safe, before any replica starts
    AfterRestore {
        #[command(flatten)]
        config: ConfigFile,
    },
}

#[derive(clap::Args)]
pub struct ConfigFile {
    /// A TOML file. OPCO_RELAY_* variables override it, or stand in for it
    #[arg(long = "config", value_name = "FILE", env = "OPCO_RELAY_CONFIG")]
    path: Option<PathBuf>,
}

impl ConfigFile {
    fn load(&self) -> anyhow::Result<Config> {
        Config::load(self.path.as_deref())
    }
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve { config, role } => serve::serve(config.load()?, config::key_ring()?, role).await?,
        Command::Check { config, json } => return Ok(check::check(config.load(), json).await),
        Command::AfterRestore { config } => after_restore(&config.load()?).await?,
        Command::Keygen => println!("{}", KeyRing::generate_key()),
        Command::Rekey { config } => rekey(&config.load()?).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn rekey(config: &Config) -> anyhow::Result<()> {
    let ring = config::key_ring()?;
    let first_key = ring.ids()[0];
    let Rekeyed { resealed, damaged } = service::rekey(&config.database_url, ring).await?;
    println!("Resealed {resealed} values with key {first_key}.");
    if damaged > 0 {
        println!("{damaged} values open with no key, and were left as they are.");
    }
    println!(
        "The other keys can go from OPCO_RELAY_ENCRYPTION_KEYS. Keep them as long as you keep older backups."
    );
    Ok(())
}

async fn after_restore(config: &Config) -> anyhow::Result<()> {
    let opcos = config.opcos.keys().map(String::as_str);
    let jobs = service::after_restore(&config.database_url, config::key_ring()?, opcos, &config.jobs).await?;
    println!("{jobs} open jobs will be looked up before any dossier or facture of theirs is sent.");
    println!("Every lane is paused. Start the replicas, then run `opco-relay lanes resume` for each OPCO.");
    Ok(())
}

fn opcos(config: &Config) -> anyhow::Result<BTreeMap<String, Arc<Opco>>> {
    config
        .opcos
        .iter()
        .map(|(id, settings)| Ok((id.clone(), Opco::new(id, settings.clone())?.into())))
        .collect()
}
