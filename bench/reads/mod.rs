//! Counts the reads that reach a simulated V1 OPCO from three replicas.

pub mod deca;
mod import;
mod lost_replies;
mod polls;

use std::sync::Arc;

use anyhow::{Context, Result};
use opco_relay::simulator::Call;

use crate::cluster::Cluster;
use crate::{Args, Figures};

pub async fn measure(args: &Args) -> Result<Figures> {
    let mut cluster = Cluster::new(args).await?;
    let measured = [
        polls::measure(&mut cluster).await.context("polls")?,
        lost_replies::measure(&mut cluster).await.context("lost replies")?,
        import::measure(&mut cluster).await.context("imports")?,
    ];
    Ok(measured.concat())
}

/// The numbers of the dossiers that these reads asked for in batches, with repeats.
fn read_whole(reads: &[Arc<Call>]) -> Vec<&str> {
    reads
        .iter()
        .filter_map(|read| read.query.get("numerosInternes"))
        .flat_map(|list| list.split(','))
        .collect()
}
