//! A caller reads all its dossiers whole, page by page.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use reqwest::Method;

use crate::callers::json_of;
use crate::cluster::{Cluster, Rate};
use crate::rig::OPCO;
use crate::usage::highest_peak_mb;
use crate::{Figures, figures};

pub async fn measure(cluster: &mut Cluster<'_>) -> Result<Figures> {
    let (small_reads, small_mb) = import(cluster, "importing-few", 2_000).await?;
    let (large_reads, large_mb) = import(cluster, "importing-many", 20_000).await?;
    Ok(figures([
        ("import_small_reads", small_reads),
        ("import_large_reads", large_reads),
        ("import_small_peak_mb", small_mb),
        ("import_large_peak_mb", large_mb),
    ]))
}

/// Returns the reads, and the peak memory of the replica that needed most.
async fn import(cluster: &mut Cluster<'_>, key: &str, dossiers: usize) -> Result<(f64, f64)> {
    cluster.restart(Rate::Default, &[]).await?;
    let mut missing =
        HashSet::<_>::from_iter(cluster.sim.seed_dossiers(OPCO, key, cluster.args.scaled(dossiers)));
    let (start, mut token) = (Utc::now(), None);
    loop {
        let request = cluster.request(Method::GET, key, "dossiers?view=full").query(&[("pageToken", token)]);
        let page = json_of(request).await?;
        for row in page["dossiers"].as_array().context("a page has no dossiers")? {
            let number = row["numeroInterne"].as_str().unwrap_or_default();
            ensure!(
                missing.remove(number) && row["dossier"].is_object(),
                "{number} came twice, or not whole"
            );
        }
        token = page["nextPageToken"].as_str().filter(|token| !token.is_empty()).map(String::from);
        if token.is_none() {
            ensure!(missing.is_empty(), "{} dossiers never came", missing.len());
            return Ok((cluster.reads_since(start).len() as f64, highest_peak_mb(&cluster.rig)?));
        }
    }
}
