//! Look-ups in a long history that the relay has never read.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Utc;
use opco_relay::simulator::Rule;

use super::read_whole;
use crate::cluster::{Cluster, Rate};
use crate::rig::OPCO;
use crate::{Figures, figures};

// A look-up leaves aside what an earlier one listed, so each outcome needs a history of its own.
const ARRIVING: &str = "whose-dossier-arrives";
const LOSING: &str = "whose-dossiers-are-lost";

pub async fn measure(cluster: &mut Cluster<'_>) -> Result<Figures> {
    let settle = Duration::from_secs(2).mul_f64(cluster.args.scale).max(Duration::from_millis(300));
    cluster.restart(Rate::Unlimited, &[("settle", settle)]).await?;
    let seed = |key| cluster.sim.seed_dossiers(OPCO, key, cluster.args.scaled(20_000));
    let history = HashSet::<_>::from_iter([ARRIVING, LOSING].into_iter().flat_map(seed));

    let start = Utc::now();
    let arrived = lose_reply(cluster, ARRIVING, true).await?;
    let first_absent = lose_reply(cluster, LOSING, false).await?;
    let next_absent = lose_reply(cluster, LOSING, false).await?;
    let reads = cluster.reads_since(start);
    let mut seen = HashSet::new();
    let read_again =
        read_whole(&reads).into_iter().filter(|&number| history.contains(number) && !seen.insert(number));
    Ok(figures([
        ("lost_arrived_reads", arrived),
        ("lost_absent_first_reads", first_absent),
        ("lost_absent_next_reads", next_absent),
        ("lost_dossiers_read_again", read_again.count() as f64),
    ]))
}

/// Sends a dossier whose call is cut, and returns the reads made until its job is completed.
async fn lose_reply(cluster: &Cluster<'_>, key: &str, arrives: bool) -> Result<f64> {
    let (start, cut) = (Utc::now(), Rule::writes().api_key(key).times(1).drop_connection());
    cluster.sim.add_rule(if arrives { cut.store_first() } else { cut });
    let id = cluster.submit_dossier(key).await?;
    if !arrives {
        // A later delivery is the witness, without which the look-up would go on for a day.
        cluster.job_once(key, &id, |job| job["wait"].is_object()).await?;
        cluster.completed(key, &cluster.submit_dossier(key).await?).await?;
    }
    cluster.completed(key, &id).await?;
    let stored = cluster.sim.calls(|call| call.stored && call.time >= start).len();
    ensure!(stored == if arrives { 1 } else { 2 }, "the OPCO stored {stored} dossiers");
    Ok(cluster.reads_since(start).len() as f64)
}
