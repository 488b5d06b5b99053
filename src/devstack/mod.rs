//! Private stores for `./dev`, the tests and the benchmark.

mod postgres;
mod process;
mod redis;

pub use postgres::Postgres;
pub use process::{Process, free_port};
pub use redis::Redis;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}

#[cfg(test)]
mod tests;
