//! Deletes what has been kept long enough, in batches small enough to hold nothing up.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    service::{relay::Relay, store::StoreError},
    view,
};

const ROWS_PER_BATCH: i64 = 1_000;
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(20);

/// Deletes expired jobs and deliveries until it is aborted.
pub async fn run_retention(relay: Arc<Relay>) {
    let (store, retention) = (&relay.store, relay.policy.retention);
    let delete = || async {
        let jobs = store.delete_expired(retention, ROWS_PER_BATCH, view::receipt_message).await?;
        Ok(jobs.max(store.delete_expired_deliveries(retention, ROWS_PER_BATCH).await?))
    };
    run(&relay, "retention", (retention / 2).min(Duration::from_mins(1)), delete).await;
}

/// Deletes expired receipts and entries of the register until it is aborted.
pub async fn run_register_retention(relay: Arc<Relay>, retention: Duration) {
    let delete = || async {
        // Drained by themselves, since each batch of entries reads the whole register.
        while relay.store.delete_expired_receipts(retention, ROWS_PER_BATCH).await? >= ROWS_PER_BATCH as u64 {
            sleep(PAUSE_BETWEEN_BATCHES).await;
        }
        relay.store.delete_expired_entries(retention, ROWS_PER_BATCH).await
    };
    run(&relay, "register-retention", (retention / 2).min(Duration::from_hours(1)), delete).await;
}

/// Once in each `period`, one replica deletes batches until one is not full.
async fn run<F>(relay: &Relay, duty: &str, period: Duration, delete_batch: impl Fn() -> F)
where
    F: Future<Output = Result<u64, StoreError>>,
{
    let period = period.max(Duration::from_secs(1));
    loop {
        sleep(period).await;
        let mut has_more = matches!(relay.dispatch.take_duty(duty, period.mul_f64(0.9)).await, Ok(true));
        while has_more {
            let deleted = delete_batch()
                .await
                .inspect_err(|error| tracing::warn!(%error, duty, "cannot delete expired rows"));
            has_more = deleted.is_ok_and(|rows| rows >= ROWS_PER_BATCH as u64);
            sleep(PAUSE_BETWEEN_BATCHES).await;
        }
    }
}
