//! The same writes and reads, on an empty database and on one that holds a million jobs and register entries.

use std::time::Instant;

use anyhow::{Result, ensure};
use opco_relay::proto::{GetJobRequest, Job, ListJobsRequest};

use crate::callers::{Grpc, as_tenant};
use crate::cases::warm_relay;
use crate::load::Load;
use crate::rig::{OTHER_OPCO, Rig};
use crate::{Args, Figures, figures, quantile};

pub async fn measure(args: &Args, flat: Load) -> Result<Figures> {
    let rig = warm_relay(args, &flat).await?;
    let early_jobs = Grpc::connect(rig.setup.listeners.grpc).await?.all_jobs(0).await?;
    let empty = probe(args, &rig, &flat, &early_jobs).await?;

    clone_finished_jobs(&rig, args.scaled(1_000_000)).await?;
    clone_register_entries(&rig, args.scaled(1_000_000)).await?;
    rig.pause(OTHER_OPCO).await?;
    Load { opco: OTHER_OPCO, jobs: args.scaled(100_000), ..flat.clone() }.submit(&rig).await?;
    // A database that filled over weeks would have been vacuumed and checkpointed by now.
    for upkeep in ["VACUUM ANALYZE", "CHECKPOINT"] {
        sqlx::raw_sql(upkeep).execute(&mut rig.database().await?).await?;
    }
    flat.warm_up(&rig).await?;
    let filled = probe(args, &rig, &flat, &early_jobs).await?;

    let named = |store: &'static str, figures: Figures| {
        figures.into_iter().map(move |(name, value)| (format!("{store}_{name}"), value))
    };
    Ok(named("empty", empty).chain(named("filled", filled)).collect())
}

async fn probe(args: &Args, rig: &Rig, flat: &Load, early_jobs: &[Job]) -> Result<Figures> {
    let pass = flat.deliver(rig).await?;
    let jobs_per_second = pass.jobs_per_second(&rig.stub.ledger.lock());

    let Grpc(mut client) = Grpc::connect(rig.setup.listeners.grpc).await?;
    // The page must not reach the clones, whose sealed results do not decrypt under their new ids.
    let page_size = i32::try_from((flat.jobs / flat.tenants).clamp(1, 50))?;
    let (mut gets, mut lists) = (Vec::new(), Vec::new());
    for job in early_jobs.iter().cycle().take(args.scaled(1_000)) {
        let get = as_tenant(0, GetJobRequest { job_id: job.job_id.clone(), ..Default::default() })?;
        let list = as_tenant(0, ListJobsRequest { page_size, ..Default::default() })?;
        let start = Instant::now();
        client.get_job(get).await?;
        let between = Instant::now();
        let page = client.list_jobs(list).await?.into_inner();
        lists.push(between.elapsed().as_secs_f64() * 1e3);
        gets.push((between - start).as_secs_f64() * 1e3);
        ensure!(i32::try_from(page.jobs.len())? == page_size, "a page of jobs is short");
    }
    Ok(figures([
        ("jobs_per_s", jobs_per_second),
        ("get_ms", quantile(gets, 0.5)),
        ("list_ms", quantile(lists, 0.5)),
    ]))
}

/// A finished job is one row of `jobs`. Its clones get ids of their own, and times spread over the 20 days
/// before it, which is within retention.
async fn clone_finished_jobs(rig: &Rig, count: usize) -> Result<()> {
    let statement = "
        INSERT INTO jobs
        SELECT clone.*
        FROM (SELECT jobs AS job, row_number() OVER () - 1 AS turn FROM jobs) originals
        JOIN generate_series(1, $1) n ON n % (SELECT count(*) FROM jobs) = turn,
        LATERAL (SELECT interval '1 hour' + interval '20 days' * (1 - n::float8 / $1) AS age) shift,
        LATERAL jsonb_populate_record(job, jsonb_build_object(
            'id', gen_random_uuid(),
            'created_at', (job).created_at - age,
            'finished_at', (job).finished_at - age
        )) clone
        ORDER BY n";
    let count = i64::try_from(count)?;
    let added = sqlx::query(statement).bind(count).execute(&mut rig.database().await?).await?.rows_affected();
    ensure!(i64::try_from(added)? == count, "{added} of {count} jobs were cloned");
    Ok(())
}

/// An entry's id and identity are keyed digests, which random ones stand in for.
async fn clone_register_entries(rig: &Rig, count: usize) -> Result<()> {
    let statement = "
        INSERT INTO register (id, identity, tenant, entered_at, sent_at, receipt)
        SELECT gen_random_uuid(), gen_random_uuid(), tenant, entered_at, sent_at, receipt
        FROM (SELECT *, row_number() OVER () - 1 AS turn FROM register) originals
        JOIN generate_series(1, $1) n ON n % (SELECT count(*) FROM register) = turn";
    let count = i64::try_from(count)?;
    let added = sqlx::query(statement).bind(count).execute(&mut rig.database().await?).await?.rows_affected();
    ensure!(i64::try_from(added)? == count, "{added} of {count} entries were cloned");
    Ok(())
}
