//! Deletes jobs and webhook deliveries past their retention, in small batches that block nothing.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::service::{relay::Relay, store::StoreError};

const ROWS_PER_BATCH: i64 = 1_000;
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(20);

/// Runs until it is aborted.
pub async fn run_retention(relay: Arc<Relay>) {
    let period = (relay.policy.retention / 2).clamp(Duration::from_secs(1), Duration::from_mins(1));
    loop {
        sleep(period).await;
        if let Ok(true) = relay.dispatch.take_duty("retention", period.mul_f64(0.9)).await
            && let Err(error) = delete_all(&relay).await
        {
            tracing::warn!(%error, "cannot delete expired jobs");
        }
    }
}

async fn delete_all(relay: &Relay) -> Result<(), StoreError> {
    let (store, retention) = (&relay.store, relay.policy.retention);
    loop {
        let jobs = store.delete_expired(retention, ROWS_PER_BATCH).await?;
        let deliveries = store.delete_expired_deliveries(retention, ROWS_PER_BATCH).await?;
        if jobs.max(deliveries) < ROWS_PER_BATCH as u64 {
            return Ok(());
        }
        sleep(PAUSE_BETWEEN_BATCHES).await;
    }
}
