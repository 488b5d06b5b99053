//! Ends a job's wait as soon as any read, such as a poll's, has shown its dossier's DECA number.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use uuid::Uuid;

use crate::{
    job::Stage,
    service::{
        relay::{ChangeError, Relay},
        store::{RegisterWrite, StoreError, Written},
    },
};

const PERIOD: Duration = Duration::from_secs(3);
const JOBS_AT_ONCE: i64 = 500;

/// Runs until it is aborted. One replica makes each round, since a round looks at every wait.
pub async fn run_deca_wake_ups(relay: Arc<Relay>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        if matches!(relay.dispatch.take_duty("deca", PERIOD.mul_f64(0.9)).await, Ok(true))
            && let Err(error) = wake_all(&relay).await
        {
            tracing::debug!(%error, "cannot look for new DECA numbers");
        }
    }
}

async fn wake_all(relay: &Relay) -> Result<(), StoreError> {
    while wake_some(relay).await? == JOBS_AT_ONCE as usize {}
    Ok(())
}

async fn wake_some(relay: &Relay) -> Result<usize, StoreError> {
    let waiting = relay.store.jobs_given_deca(JOBS_AT_ONCE).await?;
    let outcomes = join_all(waiting.iter().map(|&id| wake(relay, id))).await;
    // A job that a worker changed meanwhile is tried again next time, and an unreadable one never.
    let is_over =
        |outcome: &_| !matches!(outcome, Ok(false) | Err(ChangeError::Store(StoreError::Database(_))));
    let woken = waiting.iter().zip(outcomes).filter(|(_, outcome)| is_over(outcome));
    let woken = Vec::from_iter(woken.map(|(&id, _)| id));
    if !woken.is_empty() {
        relay.store.stop_watching_for_deca(&woken).await?;
    }
    Ok(woken.len())
}

/// Says whether the job no longer waits. Its worker then finds the number in the register, with no read.
async fn wake(relay: &Relay, id: Uuid) -> Result<bool, ChangeError> {
    let Some(mut job) = relay.store.job(id).await?.filter(|job| job.stage() == Stage::AwaitingDeca) else {
        return Ok(true);
    };
    job.end_deca_wait(relay.store.now())?;
    let is_written =
        relay.write(&mut job, rand::random(), RegisterWrite::default()).await? == Written::Applied;
    if is_written {
        relay.requeue(&job);
    }
    Ok(is_written)
}
