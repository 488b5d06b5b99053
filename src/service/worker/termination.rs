//! Looks up a termination, which creates no record and shows only in its dossier's state.

use serde_json::json;

use super::{Execution, Halt, Next};
use crate::{
    job::{Finding, List},
    opco::Caller,
    paperwork::{DossierFacts, is_terminated},
    service::{register::Reader, store::Work},
};

impl Execution<'_> {
    pub(super) async fn look_up_termination(&mut self, work: &mut Work) -> Result<Next, Halt> {
        let (store, policy, recovery) = (&self.relay.store, &self.relay.policy, self.recovery(&work.job));
        let (api_key, job) = (store.api_key(work)?, &mut work.job);
        let (before, read_at) = (DossierFacts::of(job), store.now());
        let number = before.numero_interne.unwrap_or_default();
        let read = {
            let slots = self.read_slots(job.tenant());
            let caller = Caller { api_key: &api_key, slots: &slots };
            let reader = Reader::for_job(self.relay, self.opco, job, List::Dossiers, caller);
            self.relay.stopping.run_until_cancelled(reader.dossier(&number)).await
        };
        let etat = match read {
            None => return Ok(Next::Leave),
            Some(Ok(dossier)) => dossier.state.numbers.etat,
            Some(Err(stop)) => return self.after_failed_look_up(job, &api_key, stop).await,
        };
        let finding = if is_terminated(before.etat.as_deref()) {
            Finding::Unclear("The dossier was terminated before this call.".to_owned())
        } else if is_terminated(etat.as_deref()) {
            return self.recover(job, &json!({ "numeroInterne": number }).to_string()).await;
        } else if read_at >= job.stage_since() + policy.absent_after {
            // An OPCO may take days to act on a termination, so this is no proof of an absence.
            Finding::Unclear("The dossier is not terminated yet.".to_owned())
        } else {
            Finding::Nothing { has_witness: false }
        };
        job.note_listing(store.now(), read_at, finding, recovery, policy)?;
        self.save(job).await
    }
}
