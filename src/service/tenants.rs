//! Who is calling, and how a tenant keeps its jobs when its OPCO key is renewed.

mod contract;
mod deletion;
mod erasure;
mod names;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use uuid::Uuid;

pub use self::contract::ContractName;
pub(super) use self::deletion::report_drained_tenants;
pub use super::store::Erased;
use super::{
    Relay, Syncs,
    dispatch::Signal,
    store::{KeyChange, KeyObstacle, WorkGuard},
};
use crate::{
    job::{Actor, PauseReason, TenantHash},
    opco::{Caller, KeyVerdict},
    refusal::{Code, Refusal},
    secret::Secret,
};

const MAX_API_KEY_BYTES: usize = 4_096;
/// How long a request waits while this replica has no lease.
const LEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long requests that were authenticated with the old key are given to store their jobs.
const REQUESTS_UNDER_WAY: Duration = Duration::from_millis(500);
/// How long an OPCO is given to judge a new key, before the replacement goes ahead without it.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(10);

/// A CFA, known by its key at an OPCO. Its deletion waits for every such value, so a stream must not keep one.
#[derive(Clone)]
pub struct Tenant {
    pub(super) hash: TenantHash,
    pub(super) api_key: Secret,
    _work: WorkGuard,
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

#[derive(Clone)]
pub struct Tenants {
    relay: Arc<Relay>,
    syncs: Syncs,
    /// An erasure reads whole tables, so one at a time may take a pooled connection and its memory.
    scans: Arc<Mutex<()>>,
}

impl Tenants {
    pub(super) fn new(relay: Arc<Relay>, syncs: Syncs) -> Self {
        Self { relay, syncs, scans: Arc::default() }
    }

    pub async fn identify(&self, api_key: Secret) -> Result<Tenant, Refusal> {
        let Relay { lease, store, .. } = &*self.relay;
        // Without a lease, the cached settings may be too old to show that this key was replaced.
        if !lease.is_held() && timeout(LEASE_TIMEOUT, lease.epoch()).await.is_err() {
            return Err(Refusal::unavailable("The database does not answer. Try again."));
        }
        let hash = store.cached_settings().tenant_of(&api_key).ok_or_else(retired_key)?;
        Ok(Tenant { hash, api_key, _work: store.begin_work(hash.tenant()).ok_or_else(being_deleted)? })
    }

    /// Moves a tenant to a new API key, and merges into it what that key already has. `old` may be retired,
    /// so that an interrupted request can be repeated, and a mistyped one corrected.
    pub async fn replace_api_key(&self, old: &Secret, new: &str) -> Result<(), Refusal> {
        let new = &parse_api_key(new.as_bytes()).map_err(|fault| Refusal::invalid("newApiKey", fault))?;
        let store = &self.relay.store;
        let (tenant, accepted_at, version, _work) = loop {
            let change = store.plan_key_change(old, new).await?.map_err(refusal_for)?;
            let work = store.begin_work(change.tenant.tenant()).ok_or_else(being_deleted)?;
            let accepted_at = self.try_at_opcos(&change, new).await?;
            if let Some(version) = store.change_key(&change, new, !accepted_at.is_empty()).await? {
                break (change.tenant.tenant(), accepted_at, version, work);
            }
        };
        // Replicas must refuse the old key first, or a new payload could get it after the reseal.
        self.relay.publish_settings(version).await?;
        self.hand_over(tenant, new).await?;
        sleep(REQUESTS_UNDER_WAY).await;
        self.hand_over(tenant, new).await?;

        store.forget_refusals(tenant).await?;
        for opco in accepted_at {
            store.note_key_works(tenant, &opco).await?;
        }
        for lane in self.relay.dispatch.lanes() {
            // The tickets of merged jobs are still queued under the new key's own id.
            lane.signal(Signal::Served(TenantHash::of(new.expose()).tenant()));
            lane.report(Signal::Served(tenant)).await;
        }
        self.syncs.wake_polls();
        Ok(())
    }

    /// The OPCOs of the tenant that accept the new key. A key belongs to one OPCO, so a refusal counts only
    /// if none accepts it, and if no OPCO that is as likely to be the key's has stayed silent.
    async fn try_at_opcos(&self, change: &KeyChange, api_key: &Secret) -> Result<Vec<String>, Refusal> {
        let opcos = self.relay.store.opcos_of(change.tenant.tenant()).await?;
        let verdicts = join_all(opcos.iter().map(|(opco, _)| self.try_at(opco, api_key))).await;
        let has_ever_worked = opcos.iter().any(|&(_, has_worked)| has_worked);
        let (mut accepted_at, mut refusal, mut is_open) = (Vec::new(), None, false);
        for ((opco, has_worked), verdict) in opcos.into_iter().zip(verdicts) {
            match verdict {
                Some(KeyVerdict::Accepted) => accepted_at.push(opco),
                Some(KeyVerdict::Refused(failure)) => refusal = refusal.or(Some((opco, failure))),
                None => is_open |= has_worked || !has_ever_worked,
            }
        }
        // A repeat must finish what the first request began.
        let Some((opco, failure)) =
            refusal.filter(|_| accepted_at.is_empty() && !is_open && !change.is_repeat)
        else {
            return Ok(accepted_at);
        };
        let fault = format!("is refused by {opco}, so nothing was changed. {}", failure.message);
        Err(Refusal { code: Code::OpcoForbidden, ..Refusal::invalid("newApiKey", fault) })
    }

    /// None if the OPCO cannot be asked.
    async fn try_at(&self, opco: &str, api_key: &Secret) -> Option<KeyVerdict> {
        let (opco, lane) = self.relay.opco(opco).ok()?;
        // An OPCO that refuses our own token answers 401 to every key.
        if lane.pause().is_some_and(|pause| pause.reason == PauseReason::Credentials) {
            return None;
        }
        timeout(VERDICT_TIMEOUT, opco.try_new_key(&Caller { api_key, slots: &**lane })).await.ok()?.ok()
    }

    /// Gives the tenant what its new key has as a tenant of its own, and gives that key to all that waits.
    async fn hand_over(&self, tenant: Uuid, api_key: &Secret) -> Result<(), Refusal> {
        let (store, own_id) = (&self.relay.store, TenantHash::of(api_key.expose()).tenant());
        // The two are one when a tenant goes back to its first key.
        if own_id != tenant {
            for sync in store.open_syncs(own_id).await? {
                match self.syncs.cancel(sync, Actor::Tenant).await {
                    Err(ended) if ended.code == Code::Conflict => {}
                    cancelled => _ = cancelled?,
                }
            }
            if let Some(version) = store.merge_key(api_key, tenant).await? {
                self.relay.publish_settings(version).await?;
            }
        }
        Ok(store.reseal_api_key(tenant, api_key).await?)
    }
}

fn retired_key() -> Refusal {
    Refusal::new(Code::NoApiKey, "This X-API-KEY has been replaced. Use the new one.")
}

/// Not a refusal that clients retry: a request that outlasted the deletion would start the tenant anew.
fn being_deleted() -> Refusal {
    Refusal::new(
        Code::NoApiKey,
        "This key's tenant is being deleted. If that request failed, repeat DELETE /tenant.",
    )
}

fn refusal_for(obstacle: KeyObstacle) -> Refusal {
    match obstacle {
        KeyObstacle::BeingDeleted => being_deleted(),
        KeyObstacle::SameKey => Refusal::invalid("newApiKey", "is the same as the present key"),
        KeyObstacle::OldKeyRetired => {
            Refusal::new(Code::NoApiKey, "This X-API-KEY has already been replaced.")
        }
        KeyObstacle::OldKeyUnknown => Refusal::new(
            Code::NotFound,
            "This X-API-KEY has no job, hook or poll to move. Check it, or just use the new key.",
        ),
        KeyObstacle::NewKeyTaken => Refusal::new(
            Code::Conflict,
            "The new key has replaced, or been replaced by, a key of another tenant.",
        ),
    }
}
