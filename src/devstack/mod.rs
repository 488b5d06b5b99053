//! PostgreSQL, Redis and the service as child processes, for `./dev`, the tests and the benchmark.

mod files;
mod postgres;
mod process;
mod redis;
mod service;
mod stack;
mod tour;

use files::{make_private_dir, write_private};
pub use postgres::Postgres;
pub use process::{Process, free_port};
pub use redis::Redis;
pub use service::{Listeners, Setup, new_key};
pub use stack::{Args, run};
use strum::IntoEnumIterator;

use crate::job::Kind;

/// The file of `samples/` for a kind of paperwork, such as `dossier`.
pub fn sample(name: &str) -> Option<&'static str> {
    Kind::iter().find(|kind| kind.name() == name).map(|kind| kind.spec().sample)
}

#[cfg(test)]
mod tests;
