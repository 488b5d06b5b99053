//! Gives a composite's later steps the numbers that its earlier ones produced.

use std::time::Duration;

use serde_json::json;

use super::{Execution, Halt, Unsealed};
use crate::{
    job::{Failure, FailureCode, Job, Kind},
    opco::{Caller, DossierNumbers, ReadError},
    paperwork::{self, MissingNumber, Numbers, Standing},
    secret::Secret,
};

fn not_ready(message: impl Into<String>) -> Failure {
    Failure::new(FailureCode::NotReady, message)
}

impl Execution<'_> {
    /// Fills in the numbers from earlier steps, and says whether the payload can be sent now. If one is
    /// missing, it asks the OPCO for the dossier's numbers or fails the job, and then saves the job.
    pub(super) async fn prepare(&mut self, job: &mut Job, payload: &mut Unsealed<'_>) -> Result<bool, Halt> {
        match paperwork::prepare(job, &payload.call_body, || Numbers::of(job)) {
            Ok(prepared) => {
                payload.call_body = prepared;
                return Ok(true);
            }
            Err(MissingNumber::DossierNumbers) => Box::pin(self.read_numbers(job, payload)).await?,
            Err(MissingNumber::Other(detail)) => {
                let failure = not_ready("An earlier step did not give a number that this one needs.");
                job.fail(self.relay.store.now(), Failure { details: vec![detail], ..failure })?;
            }
        }
        Box::pin(self.save(job)).await.map(|_| false)
    }

    async fn read_numbers(&mut self, job: &mut Job, payload: &mut Unsealed<'_>) -> Result<(), Halt> {
        let mut read = self.read_dossier(job, &payload.api_key).await;
        let mut passing = None;
        if let Err(error) = &read {
            passing = self.blame_read(job, &payload.api_key, error).await?;
            // The key may have come back between this read and the one that tried it.
            if passing.is_none() && error.failure_code() == FailureCode::OpcoForbidden {
                read = self.read_dossier(job, &payload.api_key).await;
            }
        }
        let (now, policy) = (self.relay.store.now(), &self.relay.policy);
        Ok(match read {
            Ok(DossierNumbers { numero_externe, numero_deca, etat }) => {
                let read = json!({"numeroExterne": numero_externe, "numeroDeca": numero_deca}).to_string();
                let mut numbers = Numbers::of(job);
                numbers.learn(Kind::Dossier, &read);
                if paperwork::prepare(job, &payload.call_body, || numbers).is_ok() {
                    job.learn_numbers(now, read)
                } else if let Some(etat) = etat.filter(|etat| Standing::of(Some(etat)) == Standing::Void) {
                    job.fail(now, not_ready(format!("The dossier is {etat}, so it will get no DECA number.")))
                } else {
                    job.await_deca(now, Duration::ZERO, policy)
                }
            }
            Err(ReadError::Unsupported) => job.fail(
                now,
                not_ready("This OPCO cannot be asked for the DECA number. Give it in the facture."),
            ),
            Err(ReadError::Refused(failure))
                if passing.is_none() && failure.code() == FailureCode::OpcoForbidden =>
            {
                job.fail(now, failure)
            }
            // A new dossier may take a while to show in reads, so even a 404 only means waiting.
            Err(_) => job.await_deca(now, passing.unwrap_or_default(), policy),
        }?)
    }

    async fn read_dossier(&mut self, job: &Job, api_key: &Secret) -> Result<DossierNumbers, ReadError> {
        let slots = self.read_slots(job.tenant());
        let number = Numbers::of(job).numero_interne.unwrap_or_default();
        self.opco.dossier(&Caller { api_key, slots: &slots }, &number).await
    }
}
