//! Counts the reads that reach a simulated V1 OPCO from three replicas.

mod cluster;
mod deca;
mod import;
mod lost_replies;
mod polls;

use anyhow::{Context, Result};

use self::cluster::Cluster;
use crate::load::Load;
use crate::{Args, Figures};

pub async fn measure(args: &Args, flat: Load) -> Result<Figures> {
    let mut cluster = Cluster::new(args).await?;
    let measured = [
        polls::measure(&mut cluster).await.context("polls")?,
        lost_replies::measure(&mut cluster).await.context("lost replies")?,
        import::measure(&mut cluster).await.context("imports")?,
    ];
    drop(cluster);
    // The simulator goes through all its dossiers for each listing, so these get one of their own.
    let waits = deca::measure(&mut Cluster::new(args).await?, flat).await.context("DECA waits")?;
    Ok([measured.concat(), waits].concat())
}
