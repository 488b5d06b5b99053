//! A day of hourly polls over dossiers that do not change.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use chrono::Utc;
use serde_json::Value;

use super::read_whole;
use crate::cluster::{Cluster, Rate};
use crate::rig::OPCO;
use crate::{Figures, figures};

const KEY: &str = "polling";
const ROUNDS: usize = 24;
/// Moves back every stored time that a poll goes by.
const AN_HOUR_PASSES: &str = "
    UPDATE register SET refresh_at = refresh_at - interval '1 hour';
    UPDATE syncs SET dossiers_as_of = dossiers_as_of - interval '1 hour',
                     listed_whole_at = listed_whole_at - interval '1 hour';
    UPDATE key_expiries SET checked_at = checked_at - interval '1 hour';
    UPDATE polls SET next_at = now()";

pub async fn measure(cluster: &mut Cluster<'_>) -> Result<Figures> {
    cluster.restart(Rate::Unlimited, &[]).await?;
    let dossiers = cluster.sim.seed_dossiers(OPCO, KEY, cluster.args.scaled(2_000)).len();
    cluster.set_poll(KEY).await?;
    let mut last = cluster.next_round(KEY, &Value::Null).await?;

    let (start, mut busiest) = (Utc::now(), 0);
    for _ in 0..ROUNDS {
        let round_start = Utc::now();
        cluster.sql(AN_HOUR_PASSES).await?;
        cluster.set_poll(KEY).await?;
        last = cluster.next_round(KEY, &last).await?;
        busiest = busiest.max(cluster.reads_since(round_start).len());
    }
    let reads = cluster.reads_since(start);
    let refreshed = HashSet::<_>::from_iter(read_whole(&reads)).len();
    ensure!(refreshed == dossiers, "only {refreshed} of {dossiers} dossiers were read whole in a day");
    Ok(figures([("poll_reads", reads.len() as f64 / ROUNDS as f64), ("poll_most_reads", busiest as f64)]))
}
