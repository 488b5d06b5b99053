//! Starting and cancelling a sync.

use serde_json::json;
use uuid::Uuid;

use super::SyncProgress;
use crate::{
    intake::{Submitted, duplicate},
    job::{CallBody, Event, Job},
    opco::{Opco, Read},
    refusal::{Code, Refusal},
    relay::Relay,
    secret::Secret,
};

fn has_dossiers(opco: &Opco) -> bool {
    let has_states = opco.offers_read(Read::DossierStatesV1) || opco.offers_read(Read::DossierStatesV2);
    has_states && opco.offers_read(Read::DossierList)
}

pub fn check_support(opco: &Opco) -> Result<(), Refusal> {
    if has_dossiers(opco) || opco.offers_read(Read::InvoiceStates) {
        return Ok(());
    }
    Err(Refusal::new(Code::NotSupported, format!("{} lists neither dossiers nor invoices.", opco.id())))
}

impl Relay {
    /// If a sync with this id exists, or another is under way, that one is the duplicate.
    pub async fn start_sync(
        &self,
        id: Uuid,
        tenant: Uuid,
        opco: &Opco,
        api_key: &Secret,
    ) -> Result<Submitted, Refusal> {
        check_support(opco)?;
        let mut sync = Job::new_sync(id, tenant, opco.id(), self.store.now());
        loop {
            if let Some(stored) = self.store.job(id).await? {
                return duplicate(id, stored.is_same_request(&sync));
            }
            let mut step = self.store.begin_sync_transaction().await?;
            let (checkpoint, running) = step.lock_checkpoint(tenant, opco.id()).await?;
            if let Some(running) = running {
                return Ok(Submitted::Duplicate(running));
            }
            let progress =
                SyncProgress::new(checkpoint, has_dossiers(opco), opco.offers_read(Read::InvoiceStates));
            progress.keep_in(&mut sync);
            if step.insert(&[self.store.seal(sync.clone(), api_key, vec![(0, CallBody::default())])]).await? {
                step.save_checkpoint(&sync, checkpoint).await?;
                let mut events = self.webhook_sender.events(tenant);
                events.add(
                    Event::SyncStarted,
                    opco.id(),
                    || json!({"syncId": id, "baseline": progress.stats.baseline}),
                );
                self.commit_sync(step, events, &sync).await?;
                self.requeue(&sync);
                return Ok(Submitted::Created(id));
            }
        }
    }

    /// Its batches are cancelled as their turns come, and record nothing from now on.
    pub async fn cancel_sync(&self, id: Uuid) -> Result<Job, Refusal> {
        let mut step = self.store.begin_sync_transaction().await?;
        let mut sync = step.lock_job(id).await?.ok_or_else(Refusal::job_not_found)?;
        sync.cancel(self.store.now()).map_err(Refusal::cannot_cancel)?;
        sync.outcome.sync_progress = None;
        if sync.history.revision() > sync.stored_revision {
            self.commit_sync(step, self.webhook_sender.events(sync.tenant), &sync).await?;
        }
        Ok(sync)
    }
}
