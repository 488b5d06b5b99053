//! Gives a composite's later steps the numbers that its earlier ones produced.

use std::time::Duration;

use serde_json::json;

use super::{Execution, Halt, Unsealed};
use crate::{
    job::{CallBody, Failure, FailureCode, IllegalMove, Job, Kind},
    opco::{Caller, DossierNumbers, ReadError, is_void},
    paperwork::{self, MissingNumber, Numbers},
    service::dispatch::ReadSlots,
};

fn known_numbers(job: &Job) -> Numbers {
    let mut numbers = Numbers::default();
    for (&step, result) in &job.outcome().results {
        numbers.learn(job.history().steps[step as usize].kind(), result);
    }
    if let Some(read) = &job.outcome().numbers_read {
        numbers.learn(Kind::Dossier, read);
    }
    numbers
}

fn not_ready(message: impl Into<String>) -> Failure {
    Failure::new(FailureCode::NotReady, message)
}

impl Execution<'_> {
    pub(super) fn fill_known_numbers(
        &self,
        job: &Job,
        call_body: &mut CallBody,
    ) -> Result<(), MissingNumber> {
        if job.step() > 0 {
            call_body.json = paperwork::fill(job.call(), &call_body.json, &known_numbers(job))?;
        }
        Ok(())
    }

    /// Fills in the step's numbers, and returns whether it can be sent now. If one was missing, this
    /// execution has asked the OPCO for it or failed the job, and has saved the job.
    pub(super) async fn fill_numbers(
        &mut self,
        job: &mut Job,
        payload: &mut Unsealed<'_>,
    ) -> Result<bool, Halt> {
        match self.fill_known_numbers(job, &mut payload.call_body) {
            Ok(()) => return Ok(true),
            Err(MissingNumber::DossierNumbers) => Box::pin(self.read_numbers(job, payload)).await?,
            Err(MissingNumber::Other(detail)) => {
                let failure = not_ready("An earlier step did not give a number that this one needs.");
                job.fail(self.relay.store.now(), Failure { details: vec![detail], ..failure })?;
            }
        }
        self.save(job, None).await.map(|_| false)
    }

    async fn read_numbers(&mut self, job: &mut Job, payload: &mut Unsealed<'_>) -> Result<(), IllegalMove> {
        let read = {
            let slots = ReadSlots::new(self.lane, self.slot.take());
            let caller = Caller { tenant: job.tenant(), api_key: &payload.api_key, slots: &slots };
            self.opco.dossier(&caller, &known_numbers(job).numero_interne.unwrap_or_default()).await
        };
        let (now, policy) = (self.relay.store.now(), &self.relay.policy);
        match read {
            Ok(DossierNumbers { numero_externe, numero_deca, etat }) => {
                let read = json!({"numeroExterne": numero_externe, "numeroDeca": numero_deca}).to_string();
                let mut numbers = known_numbers(job);
                numbers.learn(Kind::Dossier, &read);
                if paperwork::fill(job.call(), &payload.call_body.json, &numbers).is_ok() {
                    job.learn_numbers(now, read)
                } else if let Some(etat) = etat.filter(|etat| is_void(Some(etat))) {
                    job.fail(now, not_ready(format!("The dossier is {etat}, so it will get no DECA number.")))
                } else {
                    job.await_deca(now, Duration::ZERO, policy)
                }
            }
            Err(ReadError::Unsupported) => job.fail(
                now,
                not_ready("This OPCO cannot be asked for the DECA number. Give it in the facture."),
            ),
            Err(ReadError::Refused(failure)) if failure.code() == FailureCode::OpcoForbidden => {
                job.fail(now, failure)
            }
            // A new dossier may take a while to show in reads, so even a 404 only means waiting.
            Err(error) => {
                let at_least = self.report_read(job, &error).await.unwrap_or_default();
                job.await_deca(now, at_least, policy)
            }
        }
    }
}
