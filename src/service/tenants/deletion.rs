//! Deleting a tenant.
//!
//! A call that is out, or a request under way, would write rows and Redis keys after they were deleted. So the
//! tenant is first marked in the cached settings, which keeps new work from starting. Each replica reports when
//! its last work of the tenant has ended, and only then does the rest go. The mark goes last, so a repeat
//! carries on after a failure.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{Erased, Tenants, retired_key};
use crate::{
    job::TenantHash,
    refusal::Refusal,
    secret::Secret,
    service::{
        Relay,
        dispatch::{RedisError, Topic},
    },
};

/// Less than the 60 s after which common proxies give up on a request.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const DRAIN_CHECK_GAP: Duration = Duration::from_millis(50);
/// The longest that a lost hint delays a replica's report.
const LONGEST_REPORT_GAP: Duration = Duration::from_secs(1);

fn topic() -> Topic {
    Topic::named("deletions")
}

impl Tenants {
    /// Removes all that is kept of the tenant of `api_key`, under any key that it has had.
    pub async fn delete(&self, api_key: &Secret) -> Result<Erased, Refusal> {
        let Relay { store, dispatch, opcos, .. } = &*self.relay;
        let (keys, version) = store.begin_deletion(api_key).await?.ok_or_else(retired_key)?;
        let ids = Vec::from_iter(keys.iter().map(TenantHash::tenant));
        self.relay.publish_settings(version).await?;
        // A look-up may take minutes, but stops once its job is gone.
        let open_jobs = store.delete_open_jobs(&ids).await?;
        self.wait_until_drained(&ids).await?;

        let mut erased = {
            let _scan = self.scans.lock().await;
            store.delete_tenant_rows(&ids, &Vec::from_iter(opcos.keys().map(String::as_str))).await?
        };
        erased.jobs += open_jobs;
        try_join_all(dispatch.lanes().map(|lane| lane.forget(&ids))).await.map_err(unfinished)?;
        dispatch.hints().clear().await.map_err(unfinished)?;
        self.relay.publish_settings(store.finish_deletion(&keys).await?).await?;
        let tenants = Vec::from_iter(ids.iter().map(|id| id.simple().to_string()));
        tracing::info!(?tenants, erased.jobs, erased.entries, "a tenant was deleted");
        Ok(erased)
    }

    async fn wait_until_drained(&self, ids: &[Uuid]) -> Result<(), Refusal> {
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while !self.relay.store.is_drained(ids).await? {
            if Instant::now() > deadline || self.relay.stopping.is_cancelled() {
                return Err(Refusal::unavailable(
                    "A call or a request of this tenant is still under way. Repeat this request to finish the deletion.",
                ));
            }
            self.relay.dispatch.hints().send(topic());
            sleep(DRAIN_CHECK_GAP).await;
        }
        Ok(())
    }
}

fn unfinished(error: RedisError) -> Refusal {
    tracing::warn!(%error, "a tenant's deletion was cut short");
    Refusal::unavailable("The queue did not answer. Repeat this request to finish the deletion.")
}

/// Tells each deletion when this replica has no work of its tenant left. Runs until it is aborted.
pub(in crate::service) async fn report_drained_tenants(relay: Arc<Relay>) {
    let Relay { store, dispatch, lease, .. } = &*relay;
    let mut hinted = dispatch.hints().subscribe(topic());
    loop {
        let (version, drained) = (store.cached_settings().version(), store.drained_tenants());
        if !drained.is_empty() {
            // That work may have left tickets and signals, which must reach Redis before it is cleaned. If Redis
            // is down, they are dropped.
            join_all(dispatch.lanes().map(|lane| lane.flush())).await;
            // After an error, the next turn reports again.
            store.report_drained(lease.id(), &drained, version).await.ok();
        }
        timeout(LONGEST_REPORT_GAP, hinted.changed()).await.ok();
    }
}
