//! Finds out whether a dossier or a facture arrived. It only reads, so it needs no claim: the
//! fence alone decides whose finding counts.

use std::time::{Duration, Instant};

use super::{Execution, Halt, Next};
use crate::{
    job::{Job, Time},
    opco::{Caller, Candidate, Doubt, Findings},
    service::store::{Evidence, Work},
};

impl Execution<'_> {
    pub(super) async fn look_up(&mut self, work: &mut Work) -> Result<Next, Halt> {
        if self.complete_from_evidence(&mut work.job).await? {
            return Ok(Next::Requeue);
        }
        // Many jobs may wait for one listing. They hold no slot and no file meanwhile.
        self.slot = None;
        let (api_key, sent_json) = {
            let mut payload = self.unseal(work).await?;
            self.fill_known_numbers(&work.job, &mut payload.call_body).ok();
            (payload.api_key, payload.call_body.json.to_vec())
        };
        let (job, store, policy) = (&mut work.job, &self.relay.store, &self.relay.policy);
        let (asked, asked_at) = (Instant::now(), store.now());
        let overdue_ms = asked_at.timestamp_millis() - job.history().retry.list_after_ms;
        let overdue = Duration::from_millis(overdue_ms.max(0) as u64);
        let doubt = Doubt {
            call: job.call(),
            sent_json: &sent_json,
            sent_at: job.doubted_call_at().unwrap_or(job.created_at()),
            listed_after: asked.checked_sub(overdue).unwrap_or(asked),
        };
        let caller = Caller { tenant: job.tenant(), api_key: &api_key, slots: self.lane };
        let findings = self.relay.stopping.run_until_cancelled(self.opco.look_up(&caller, &doubt));

        let Some(findings) = findings.await else { return Ok(Next::Leave) };
        match findings {
            Ok(Findings { listed_at, candidates }) => {
                return self.decide(job, store.now() - listed_at.elapsed(), candidates).await;
            }
            Err(error) => {
                let wait = self.report_read(job, &error).await;
                if !job.retry_look_up(store.now(), wait, policy)? {
                    job.note_undecided(
                        store.now(),
                        format!("The look-up failed: {error}"),
                        self.recovery(job),
                        policy,
                    )?;
                }
            }
        }
        self.save(job, None).await
    }

    async fn decide(&self, job: &mut Job, listed_at: Time, candidates: Vec<Candidate>) -> Result<Next, Halt> {
        let (store, policy) = (&self.relay.store, &self.relay.policy);
        let mut open =
            Vec::from_iter(candidates.into_iter().map(|found| (store.mark(job, &found.number), found)));
        if !open.is_empty() {
            let taken =
                store.marks_of_others(job, &Vec::from_iter(open.iter().map(|(mark, _)| *mark))).await?;
            open.retain(|(mark, _)| !taken.contains(mark));
        }
        if let [(mark, found @ Candidate { agrees: true, .. })] = &open[..] {
            // Of two equal jobs in doubt, only one gets the number. For the other it is absent.
            store
                .keep_evidence(job.id(), job.step(), &Evidence { mark: *mark, result: found.json.clone() })
                .await?;
            open.clear();
        }
        if self.complete_from_evidence(job).await? {
            return Ok(Next::Requeue);
        }
        if open.is_empty() {
            job.note_absent(store.now(), listed_at, policy)?;
        } else {
            let numbers =
                Vec::from_iter(open.iter().take(20).map(|(_, found)| found.number.as_str())).join(", ");
            let why =
                format!("The OPCO holds similar paperwork that cannot be told to be this one: {numbers}.");
            job.note_undecided(store.now(), why, self.recovery(job), policy)?;
        }
        self.save(job, None).await
    }

    /// Completes the step if it is known what its call created, and says whether it did.
    pub(super) async fn complete_from_evidence(&self, job: &mut Job) -> Result<bool, Halt> {
        let Some(Evidence { mark, result }) = self.relay.store.evidence(job).await? else { return Ok(false) };
        job.recover(self.relay.store.now(), result)?;
        self.save(job, Some(mark)).await?;
        Ok(true)
    }
}
