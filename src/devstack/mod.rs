//! Private stores and a private service, for `./dev`, the tests and the benchmark.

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

#[cfg(test)]
mod tests;
