//! Many open status streams: what each costs, and how soon a change reaches it.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use opco_relay::proto::{JobState, StreamJobStatusRequest, StreamJobStatusResponse};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::Streaming;

use crate::callers::{Grpc, as_tenant};
use crate::load::{Load, STALL_TIMEOUT};
use crate::rig::{Engine, Lane, OPCO, Rig};
use crate::usage::resident_mb;
use crate::{Args, Figures, figures, quantile};

const STREAMS_PER_CONNECTION: usize = 100;
/// Well below the top speed, so that the delays are the streams' and not those of a saturated machine.
const JOBS_PER_SECOND: usize = 500;

pub async fn measure(args: &Args, flat: Load) -> Result<Figures> {
    let lane = Lane { rate_per_second: JOBS_PER_SECOND, ..Lane::default() };
    let mut rig = Rig::start(args, Engine::Relay, lane).await?;
    let load = Load { jobs: args.scaled(10_000), ..flat };
    rig.pause(OPCO).await?;
    let pass = load.submit(&rig).await?;
    let mut lister = Grpc::connect(rig.setup.listeners.grpc).await?;
    let mut jobs = Vec::new();
    for tenant in 0..load.tenants {
        jobs.extend(lister.all_jobs(tenant).await?.into_iter().map(|job| (tenant, job.job_id)));
    }
    drop(lister);
    ensure!(jobs.len() == load.jobs, "{} of {} jobs are listed", jobs.len(), load.jobs);

    // A restart, since the streams would otherwise reuse memory that the submits freed, and seem to cost
    // less.
    rig.restart(args).await?;
    let before = resident_mb(&rig)?;
    let mut watchers = JoinSet::new();
    for jobs in jobs.chunks(STREAMS_PER_CONNECTION) {
        let mut grpc = Grpc::connect(rig.setup.listeners.grpc).await?;
        for (tenant, job_id) in jobs {
            let stream = timeout(STALL_TIMEOUT, open(&mut grpc, *tenant, job_id)).await;
            watchers.spawn(watch(stream.context("a stream did not open")??));
        }
    }
    let kb_per_stream = (resident_mb(&rig)? - before) * 1024.0 / jobs.len() as f64;

    rig.resume(OPCO).await?;
    let mut delays = Vec::new();
    while let Some(watched) =
        timeout(STALL_TIMEOUT, watchers.join_next()).await.context("a stream never ended")?
    {
        delays.extend(watched??);
    }
    load.await_arrivals(&rig, pass).await?;
    Ok(figures([
        ("kb_per_stream", kb_per_stream),
        ("p50_ms", quantile(delays.clone(), 0.5)),
        ("p99_ms", quantile(delays, 0.99)),
    ]))
}

async fn open(grpc: &mut Grpc, tenant: usize, job_id: &str) -> Result<Streaming<StreamJobStatusResponse>> {
    let request = StreamJobStatusRequest { job_id: job_id.to_owned(), ..Default::default() };
    let mut stream = grpc.0.stream_job_status(as_tenant(tenant, request)?).await?.into_inner();
    let present = stream.message().await?.and_then(|update| update.job).context("a stream was empty")?;
    ensure!(present.state() == JobState::Pending, "a job of a paused lane has started");
    Ok(stream)
}

/// The milliseconds from each change's `update_time`, which precedes its commit, to its arrival here.
async fn watch(mut stream: Streaming<StreamJobStatusResponse>) -> Result<Vec<f64>> {
    let (mut delays, mut last) = (Vec::new(), JobState::Pending);
    while let Some(job) = stream.message().await?.and_then(|update| update.job) {
        last = job.state();
        if last != JobState::Pending {
            let changed = SystemTime::try_from(job.update_time.context("a change has no time")?)?;
            delays.push(changed.elapsed()?.as_secs_f64() * 1e3);
        }
    }
    ensure!(last == JobState::Completed, "a stream ended on {last:?}");
    Ok(delays)
}
