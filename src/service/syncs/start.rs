//! Starting and cancelling a sync.

use serde_json::json;
use uuid::Uuid;

use super::{SyncProgress, Syncs};
use crate::{
    job::{CallBody, Event, Job, List},
    opco::Opco,
    refusal::{Code, Refusal},
    secret::Secret,
    service::{Submitted, Tenant, idempotency},
};

pub(super) fn check_support(opco: &Opco) -> Result<(), Refusal> {
    if opco.can_list(List::Dossiers) || opco.can_list(List::Factures) {
        return Ok(());
    }
    Err(Refusal::new(Code::NotSupported, format!("{} lists neither dossiers nor invoices.", opco.id())))
}

impl Syncs {
    /// Starts a sync. If the key names an earlier one, or this tenant has one under way at this OPCO, the
    /// request is a duplicate of that one.
    pub async fn start(
        &self,
        tenant: &Tenant,
        opco_id: &str,
        idempotency_key: &str,
    ) -> Result<Submitted, Refusal> {
        let (opco, _) = self.relay.opco(opco_id)?;
        let id = idempotency::job_id(tenant, idempotency_key)?;
        let named = idempotency::jobs_across_merges(&self.relay.store, tenant, idempotency_key).await?;
        self.start_with_id(named.first().map_or(id, Job::id), tenant.id(), opco, &tenant.api_key).await
    }

    pub(super) async fn start_with_id(
        &self,
        id: Uuid,
        tenant: Uuid,
        opco: &Opco,
        api_key: &Secret,
    ) -> Result<Submitted, Refusal> {
        check_support(opco)?;
        let store = &self.relay.store;
        let mut sync = Job::new_sync(id, tenant, opco.id(), store.now());
        loop {
            if let Some(stored) = store.job(id).await? {
                return idempotency::duplicate(&stored, &sync);
            }
            let mut transaction = store.begin().await?;
            let (checkpoint, running) = transaction.lock_checkpoint(tenant, opco.id()).await?;
            if let Some(running) = running {
                return Ok(Submitted::Duplicate(running.id(), running.state()));
            }
            let progress =
                SyncProgress::new(checkpoint, opco.can_list(List::Dossiers), opco.can_list(List::Factures));
            progress.keep_in(&mut sync)?;
            if transaction
                .insert(&[store.seal(sync.clone(), api_key, vec![(0, CallBody::default())])])
                .await?
            {
                transaction.save_checkpoint(&sync, checkpoint).await?;
                let mut events = self.relay.webhook_sender.events(tenant);
                let data = || json!({"syncId": id, "baseline": progress.stats.baseline});
                events.add(Event::SyncStarted, opco.id(), data);
                self.relay.commit(transaction, events, &sync).await?;
                self.relay.requeue(&sync);
                return Ok(Submitted::Created(id));
            }
        }
    }

    /// Cancels a sync. Its batches record nothing more, and each is cancelled when a worker next takes it.
    pub(in crate::service) async fn cancel(&self, id: Uuid) -> Result<Job, Refusal> {
        let mut transaction = self.relay.store.begin().await?;
        let mut sync = transaction.lock_job(id).await?.ok_or_else(Refusal::job_not_found)?;
        sync.cancel(self.relay.store.now()).map_err(Refusal::cannot_cancel)?;
        if sync.revision() > sync.stored_revision() {
            self.relay.commit(transaction, self.relay.webhook_sender.events(sync.tenant()), &sync).await?;
        }
        Ok(sync)
    }
}
