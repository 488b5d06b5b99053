//! Composites of many tenants wait for their DECA numbers: what that costs, and what it holds up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use opco_relay::simulator::Call;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::callers::{api_key, json_of};
use crate::cluster::{Cluster, Rate};
use crate::load::Load;
use crate::paperwork::Paperwork;
use crate::rig::OPCO;
use crate::{Args, Figures, figures, quantile};

/// Stands for `jobs.deca_poll` while reads are counted. 200 listings in this time fit the default rate.
const SHORT_GAP: Duration = Duration::from_secs(30);
/// How many gaps the count lasts.
const GAPS_COUNTED: u32 = 3;
/// A tenant that has no composite.
const BYSTANDER: &str = "bystander";

pub async fn measure(args: &Args, flat: Load) -> Result<Figures> {
    let cluster = &mut Cluster::new(args).await?;
    let keys = Vec::from_iter((0..args.scaled(200)).map(api_key));
    let gap = SHORT_GAP.mul_f64(args.scale).max(Duration::from_secs(1));
    cluster.restart(Rate::Unlimited, &[("deca_poll", gap)]).await?;
    let start = start_waits(cluster, &keys, flat).await?;
    for key in &keys {
        cluster.set_poll(key).await?;
    }
    for key in &keys {
        cluster.next_round(key, &Value::Null).await?;
    }

    cluster.restart(Rate::Default, &[("deca_poll", gap)]).await?;
    // By then every wait has reached its longest gap, and the restart's backlog is gone.
    sleep(gap).await;
    let cost = count_reads(cluster, &keys, gap, default_gap()?).await;

    cluster.restart(Rate::Default, &[]).await?;
    // Each wait looks once more after its short gap, and then keeps the default settings.
    sleep(gap).await;
    Ok([start, cost, time_callers_reads(cluster).await?, give_numbers(cluster, &keys).await?].concat())
}

/// The default of `jobs.deca_poll`, as the example configuration gives it.
fn default_gap() -> Result<Duration> {
    let setting = include_str!("../../opco-relay.example.toml").split_once("deca_poll = \"");
    let (value, _) =
        setting.and_then(|(_, rest)| rest.split_once('"')).context("no default for deca_poll")?;
    Ok(humantime::parse_duration(value)?)
}

/// Returns once every composite waits, with the reads that this took.
async fn start_waits(cluster: &Cluster<'_>, keys: &[String], flat: Load) -> Result<Figures> {
    cluster.sim.configure(OPCO, |settings| settings.withhold_deca = true);
    let paperwork = Paperwork::awaiting_deca(cluster.args.dossier.as_deref())?.into();
    let load = Load { paperwork, tenants: keys.len(), ..flat };
    let start = Utc::now();
    load.submit(&cluster.rig).await?;
    let are_waiting = async || {
        let count = sqlx::query_scalar("SELECT count(*) FROM deca_waits");
        let count: i64 = count.fetch_one(&mut cluster.rig.database().await?).await?;
        Ok((count == load.jobs as i64).then_some(()))
    };
    cluster.until("the composites to wait", are_waiting).await?;
    Ok(figures([("deca_reads_to_start", cluster.reads_since(start).len() as f64)]))
}

/// Counts over a few short gaps, and scales the time up to the default gap.
async fn count_reads(
    cluster: &Cluster<'_>,
    keys: &[String],
    gap: Duration,
    default_gap: Duration,
) -> Figures {
    let start = Utc::now();
    sleep(GAPS_COUNTED * gap).await;
    let (reads, end) = (cluster.reads_since(start), Utc::now());
    let speed_up = default_gap.div_duration_f64(gap);
    let minutes = |from: DateTime<Utc>, to: DateTime<Utc>| (to - from).as_seconds_f64() * speed_up / 60.0;

    let mut last_read = HashMap::<_, _>::from_iter(keys.iter().map(|key| (key.as_str(), start)));
    let mut gaps = Vec::new();
    for read in &reads {
        if let Some(last) = last_read.get_mut(&*read.api_key) {
            gaps.push(minutes(std::mem::replace(last, read.time), read.time));
        }
    }
    gaps.extend(last_read.into_values().map(|last| minutes(last, end)));
    figures([
        ("deca_reads_per_hour", reads.len() as f64 * 60.0 / minutes(start, end)),
        ("deca_longest_gap_min", quantile(gaps, 1.0)),
    ])
}

/// Times a read through the relay, less the same call made straight to the OPCO.
async fn time_callers_reads(cluster: &Cluster<'_>) -> Result<Figures> {
    let number = cluster.sim.seed_dossiers(OPCO, BYSTANDER, 1).remove(0);
    let mut added = Vec::new();
    for _ in 0..cluster.args.scaled(100) {
        // Slower than the lane's rate, since the wait for a slot is not what is measured.
        sleep(Duration::from_millis(150)).await;
        let request = cluster.request(Method::GET, BYSTANDER, &format!("dossiers/{number}"));
        let (asked_at, start) = (Utc::now(), Instant::now());
        json_of(request.header("cache-control", "no-cache")).await?;
        let relayed = start.elapsed();

        let call = cluster.reads_since(asked_at).into_iter().find(|call| call.api_key == BYSTANDER);
        let call = call.context("a read with no-cache made no call")?;
        let request =
            cluster.http.get(format!("{}{}", cluster.sim.base_url(OPCO), call.path)).query(&call.query);
        let request = call.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let start = Instant::now();
        json_of(request).await?;
        added.push((relayed.as_secs_f64() - start.elapsed().as_secs_f64()) * 1e3);
    }
    Ok(figures([
        ("read_added_p50_ms", quantile(added.clone(), 0.5)),
        ("read_added_p90_ms", quantile(added, 0.9)),
    ]))
}

/// Gives each tenant's youngest composite its number, and makes all the polls due at once. Until every
/// facture has come, another tenant sends a dossier every two seconds.
async fn give_numbers(cluster: &Cluster<'_>, keys: &[String]) -> Result<Figures> {
    let dossiers = cluster.sim.dossiers(OPCO).into_iter().filter(|dossier| dossier.api_key != BYSTANDER);
    let youngest = BTreeMap::from_iter(dossiers.map(|dossier| (dossier.api_key, dossier.numero_interne)));
    for (index, number) in youngest.values().enumerate() {
        cluster.sim.change_dossier(OPCO, number, json!({ "numeroDeca": format!("044202609{index:06}") }))?;
    }
    let due_at = Utc::now();
    cluster.sql("UPDATE polls SET next_at = now()").await?;
    cluster.set_poll(&keys[0]).await?;

    let factures = || cluster.sim.calls(|call| call.stored && call.path.ends_with("/factures"));
    let (mut waits, mut reads_ahead, mut factures_ahead) = (Vec::new(), Vec::new(), Vec::new());
    while waits.is_empty() || factures().len() < keys.len() {
        let late = keys.len() - factures().len().min(keys.len());
        ensure!((Utc::now() - due_at).num_minutes() < 5, "{late} factures never came");
        let id = cluster.submit_dossier(BYSTANDER).await?;
        let accepted_at = Utc::now();
        cluster.completed(BYSTANDER, &id).await?;
        let sent = cluster.sim.calls(|call| call.stored && call.api_key == BYSTANDER);
        let sent_at = sent.last().context("a dossier was completed and never sent")?.time;
        waits.push((sent_at - accepted_at).as_seconds_f64().max(0.0) * 1e3);
        let ahead = |calls: Vec<Arc<Call>>| {
            calls.iter().filter(|call| (accepted_at..sent_at).contains(&call.time)).count() as f64
        };
        reads_ahead.push(ahead(cluster.reads_since(accepted_at)));
        factures_ahead.push(ahead(factures()));
        // Paperwork that took every slot would keep the polls from running.
        sleep(Duration::from_secs(2).mul_f64(cluster.args.scale).max(Duration::from_millis(500))).await;
    }
    let used = Vec::from_iter(factures().iter().map(|call| (call.time - due_at).as_seconds_f64()));
    ensure!(used.len() == keys.len(), "{} factures came for {} numbers", used.len(), keys.len());
    Ok(figures([
        ("deca_used_p50_s", quantile(used.clone(), 0.5)),
        ("deca_used_max_s", quantile(used, 1.0)),
        ("paperwork_wait_p50_ms", quantile(waits.clone(), 0.5)),
        ("paperwork_wait_max_ms", quantile(waits, 1.0)),
        ("paperwork_most_reads_ahead", quantile(reads_ahead, 1.0)),
        ("paperwork_most_factures_ahead", quantile(factures_ahead, 1.0)),
    ]))
}
