//! The sweep: adds to the lanes every job that, according to PostgreSQL, needs a worker.
//!
//! It runs when Redis was flushed or unreachable, when a replica lost its lease, and once a minute
//! in any case. Adding a job twice is harmless, so it never asks Redis what is there.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use uuid::Uuid;

use crate::{
    job::Priority,
    service::{
        dispatch::{Ticket, When},
        relay::Relay,
    },
};

const CHECK_PERIOD: Duration = Duration::from_secs(1);
const JOBS_PER_PAGE: i64 = 1_000;

/// Runs until it is aborted.
pub async fn run_sweeps(relay: Arc<Relay>) {
    loop {
        if let Ok(true) = relay.dispatch.take_sweep().await
            && let Err(error) = sweep(&relay).await
        {
            tracing::warn!(%error, "the sweep was cut short, and will start again");
            relay.dispatch.want_sweep();
        }
        tokio::time::sleep(CHECK_PERIOD).await;
    }
}

async fn sweep(relay: &Relay) -> anyhow::Result<()> {
    let (mut after, mut stranded) = (Uuid::nil(), 0u64);
    loop {
        let page = relay.store.open_jobs(after, JOBS_PER_PAGE).await?;
        let Some(last) = page.last() else { break };
        after = last.id;
        let now = relay.store.now();
        let mut added = Vec::new();
        for job in page.into_iter().filter(|job| job.needs_a_worker) {
            let Some(lane) = relay.dispatch.lane(&job.opco) else {
                stranded += 1;
                continue;
            };
            let Some(_work) = relay.store.begin_work(job.tenant) else { continue };
            let priority = Priority::try_from(i32::from(job.lane_priority)).unwrap_or(Priority::Normal);
            let ticket = Ticket { id: job.id, tenant: job.tenant, priority, created_at: job.created_at };
            let delay = job.due_at.and_then(|due| (due - now).to_std().ok());
            added.push(lane.add(ticket, delay.map_or(When::Restored, When::After)));
        }
        try_join_all(added).await?;
    }
    if stranded > 0 {
        tracing::error!(jobs = stranded, "jobs wait for an OPCO that is not in this replica's configuration");
    }
    metrics::counter!("opco_relay_sweeps_total").increment(1);
    Ok(())
}
