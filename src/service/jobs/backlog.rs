//! The cap on a tenant's waiting jobs.
//!
//! A count for each new job would cost too much, so one count lets a replica admit up to a twentieth of the
//! cap. Each further replica can thus let a tenant go that much over.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::service::{relay::Relay, store::StoreError};

const MAX_TENANTS: usize = 50_000;
/// How long a tenant that was found at its cap is refused before its jobs are counted again.
const RECOUNT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Allowance {
    left: i64,
    found_full: Option<Instant>,
}

#[derive(Default)]
pub struct Backlog(Mutex<HashMap<Uuid, Arc<tokio::sync::Mutex<Allowance>>>>);

impl Backlog {
    /// Whether the tenant may add one more job.
    pub async fn admit(&self, relay: &Relay, tenant: Uuid) -> Result<bool, StoreError> {
        let allowance = {
            let mut tenants = self.0.lock();
            if tenants.len() >= MAX_TENANTS {
                tenants.clear();
            }
            tenants.entry(tenant).or_default().clone()
        };
        let mut allowance = allowance.lock().await;
        if allowance.left <= 0 && allowance.found_full.is_none_or(|at| at.elapsed() > RECOUNT_PAUSE) {
            let cap = i64::from(relay.policy.max_waiting);
            let capacity = cap - Box::pin(relay.store.backlog(tenant)).await?;
            *allowance = Allowance {
                left: capacity.min(cap / 20 + 1),
                found_full: (capacity <= 0).then(Instant::now),
            };
        }
        allowance.left -= 1;
        Ok(allowance.left >= 0)
    }
}
