//! Starting and cancelling a sync.

use serde_json::json;
use uuid::Uuid;

use super::{SyncProgress, Syncs, progress::Scope};
use crate::{
    job::{ActionType, Actor, CallBody, Event, Job, List},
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

/// Whether the sync is under way, and no caller has asked for it.
fn is_a_polls(sync: &Job) -> bool {
    SyncProgress::of(sync).is_some_and(|progress| progress.scope == Scope::Changes)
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
        self.start_with_id(named.first().map_or(id, Job::id), tenant.id(), opco, &tenant.api_key, Scope::All)
            .await
    }

    pub(super) async fn start_with_id(
        &self,
        id: Uuid,
        tenant: Uuid,
        opco: &Opco,
        api_key: &Secret,
        scope: Scope,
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
                // Workers lock a sync's job before its checkpoint.
                drop(transaction);
                if scope == Scope::All && opco.can_list(List::Dossiers) && !self.widen(&running).await? {
                    continue;
                }
                return Ok(Submitted::Duplicate(running.id(), running.state()));
            }
            let progress = SyncProgress::new(checkpoint, opco, scope, sync.created_at());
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

    /// Makes a sync that a poll started read every dossier. Returns false if it has ended meanwhile.
    async fn widen(&self, running: &Job) -> Result<bool, Refusal> {
        if !is_a_polls(running) {
            return Ok(true);
        }
        let mut transaction = self.relay.store.begin().await?;
        let Some(mut sync) = transaction.lock_job(running.id()).await? else { return Ok(false) };
        let Some(mut progress) = SyncProgress::of(&sync) else { return Ok(false) };
        if progress.scope == Scope::Changes {
            progress.scope = Scope::ChangesThenAll;
            progress.keep_in(&mut sync)?;
            self.relay.commit(transaction, self.relay.webhook_sender.events(sync.tenant()), &sync).await?;
        }
        Ok(true)
    }

    /// Cancels a sync. Its batches record nothing more: a poll's are deleted, and any other is cancelled when
    /// a worker next takes it.
    pub(in crate::service) async fn cancel(&self, id: Uuid, actor: Actor) -> Result<Job, Refusal> {
        let mut transaction = self.relay.store.begin().await?;
        let mut sync = transaction.lock_job(id).await?.ok_or_else(Refusal::job_not_found)?;
        if is_a_polls(&sync) {
            transaction.delete_batches(&sync).await?;
        }
        sync.cancel(self.relay.store.now()).map_err(Refusal::cannot_cancel)?;
        sync.note_action(ActionType::Cancel, actor);
        if sync.revision() > sync.stored_revision() {
            self.relay.commit(transaction, self.relay.webhook_sender.events(sync.tenant()), &sync).await?;
        }
        Ok(sync)
    }
}
