//! Starting and cancelling a sync.

use serde_json::json;
use uuid::Uuid;

use super::Survey;
use crate::{
    intake::{Receipt, duplicate},
    job::{Event, Job, Parcel},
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
    ) -> Result<Receipt, Refusal> {
        check_support(opco)?;
        let mut sync = Job::new_sync(id, tenant, opco.id(), self.store.now());
        loop {
            if let Some(stored) = self.store.job(id).await? {
                return duplicate(id, stored.is_same_request(&sync));
            }
            let mut step = self.store.sync_step().await?;
            let (bookmark, running) = step.lock_bookmark(tenant, opco.id()).await?;
            if let Some(running) = running {
                return Ok(Receipt::Duplicate(running));
            }
            let survey = Survey::new(bookmark, has_dossiers(opco), opco.offers_read(Read::InvoiceStates));
            survey.keep_in(&mut sync);
            if step.insert(&[self.store.seal(sync.clone(), api_key, vec![(0, Parcel::default())])]).await? {
                step.keep_bookmark(&sync, bookmark).await?;
                let mut mail = self.courier.mail(tenant);
                mail.add(
                    Event::SyncStarted,
                    opco.id(),
                    || json!({"syncId": id, "baseline": survey.tally.baseline}),
                );
                self.commit_sync(step, mail, &sync).await?;
                self.requeue(&sync);
                return Ok(Receipt::Created(id));
            }
        }
    }

    /// Its batches are cancelled as their turns come, and record nothing from now on.
    pub async fn cancel_sync(&self, id: Uuid) -> Result<Job, Refusal> {
        let mut step = self.store.sync_step().await?;
        let mut sync = step.lock_job(id).await?.ok_or_else(Refusal::job_not_found)?;
        sync.cancel(self.store.now()).map_err(Refusal::cannot_cancel)?;
        sync.outcome.survey = None;
        if sync.ledger.revision() > sync.stored_revision {
            self.commit_sync(step, self.courier.mail(sync.tenant), &sync).await?;
        }
        Ok(sync)
    }
}
