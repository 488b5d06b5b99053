//! Who is calling, and how a tenant keeps its jobs when its OPCO key is renewed.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Relay, Syncs, dispatch::Signal, store::KeyChange};
use crate::{
    job::TenantHash,
    refusal::{Code, Refusal},
    secret::Secret,
};

const MAX_API_KEY_BYTES: usize = 4_096;
/// How long a request waits while this replica has no lease.
const LEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long requests that were authenticated with the old key are given to store their jobs.
const REQUESTS_UNDER_WAY: Duration = Duration::from_millis(500);

/// A CFA, known by its key at an OPCO.
#[derive(Clone)]
pub struct Tenant {
    pub(super) hash: TenantHash,
    pub(super) api_key: Secret,
}

impl Tenant {
    pub fn id(&self) -> Uuid {
        self.hash.tenant()
    }
}

/// Checks that an API key can be sent to the OPCO in a header. The error says what is wrong.
pub fn parse_api_key(text: &[u8]) -> Result<Secret, &'static str> {
    match str::from_utf8(text.trim_ascii()) {
        Ok("") => Err("is empty"),
        Ok(key) if key.len() > MAX_API_KEY_BYTES => Err("is longer than the limit of 4096 bytes"),
        Ok(key) if key.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => Ok(key.into()),
        _ => Err("must be printable ASCII"),
    }
}

pub struct Tenants {
    relay: Arc<Relay>,
    syncs: Syncs,
}

impl Tenants {
    pub(super) fn new(relay: Arc<Relay>, syncs: Syncs) -> Self {
        Self { relay, syncs }
    }

    pub async fn identify(&self, api_key: Secret) -> Result<Tenant, Refusal> {
        let Relay { lease, store, .. } = &*self.relay;
        // Without a lease, the cached settings may be too old to show that this key was replaced.
        if !lease.is_held() && timeout(LEASE_TIMEOUT, lease.epoch()).await.is_err() {
            return Err(Refusal::unavailable("The database does not answer. Try again."));
        }
        let retired = || Refusal::new(Code::NoApiKey, "This X-API-KEY has been replaced. Use the new one.");
        Ok(Tenant { hash: store.cached_settings().tenant_of(&api_key).ok_or_else(retired)?, api_key })
    }

    /// Moves a tenant to a new API key. `old` may already be retired, so that an interrupted request can be
    /// repeated.
    pub async fn replace_api_key(&self, old: &Secret, new: &str) -> Result<(), Refusal> {
        let new = &parse_api_key(new.as_bytes()).map_err(|fault| Refusal::invalid("newApiKey", fault))?;
        if old.matches(new.expose().as_bytes()) {
            return Err(Refusal::invalid("newApiKey", "is the same as the present key"));
        }
        match self.relay.store.replace_api_key(old, new).await? {
            KeyChange::Made { tenant, version } => {
                // Replicas must refuse the old key first, or a new payload could get it after the reseal.
                self.relay.publish_settings(version).await?;
                self.relay.store.reseal_api_key(tenant, new).await?;
                sleep(REQUESTS_UNDER_WAY).await;
                self.relay.store.reseal_api_key(tenant, new).await?;
                for lane in self.relay.dispatch.lanes() {
                    lane.report(Signal::Served(tenant)).await;
                }
                self.syncs.wake_polls();
                Ok(())
            }
            KeyChange::OldKeyRetired => {
                Err(Refusal::new(Code::NoApiKey, "This X-API-KEY has already been replaced."))
            }
            KeyChange::OldKeyUnknown => {
                let message =
                    "This X-API-KEY has no job, hook or poll to move. Check it, or just use the new key.";
                Err(Refusal::new(Code::NotFound, message))
            }
            KeyChange::NewKeyInUse => {
                Err(Refusal::new(Code::Conflict, "The new key has already been used here."))
            }
        }
    }
}
