//! The same writes and reads, on an empty database and on one that holds a million jobs and register entries.

use std::time::Instant;

use anyhow::{Result, ensure};
use opco_relay::proto::{GetJobRequest, Job, ListJobsRequest};

use crate::callers::{Grpc, as_tenant};
use crate::cases::warm_relay;
use crate::load::Load;
use crate::rig::{OTHER_OPCO, Rig};
use crate::{Args, Figures, clones, figures, quantile};

pub async fn measure(args: &Args, flat: Load) -> Result<Figures> {
    let rig = warm_relay(args, &flat).await?;
    let early_jobs = Grpc::connect(rig.setup.listeners.grpc).await?.all_jobs(0).await?;
    let empty = probe(args, &rig, &flat, &early_jobs).await?;

    clones::add(&rig, args.scaled(1_000_000)).await?;
    rig.pause(OTHER_OPCO).await?;
    Load { opco: OTHER_OPCO, jobs: args.scaled(100_000), ..flat.clone() }.submit(&rig).await?;
    clones::vacuum(&rig).await?;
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
