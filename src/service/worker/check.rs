//! The check before a call: does the OPCO hold this paperwork already?
//!
//! A claim asks the register in its own statement, and nearly always finds nothing. This is what a step
//! does when it found something.

use std::time::Duration;

use super::{Execution, Halt, Next, Unsealed};
use crate::{
    job::{Failure, FailureCode, Job, JobType, Kind},
    opco::{Caller, ReadError},
    service::{
        register::{Check, Obstacle, ReadStop, Reader},
        store::Claim,
    },
};

/// The bounds of the gap at which a waiting job looks whether the job before it has ended.
const WAIT_GAPS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_mins(1));

pub(super) enum Verdict {
    /// The register has this many entries like the step's paperwork, and none stands in its way.
    Send { known: i32 },
    /// The step is not sent now.
    Settled(Next),
}

impl Execution<'_> {
    pub(super) async fn check(
        &mut self,
        job: &mut Job,
        payload: &Unsealed<'_>,
        claim: &Claim,
    ) -> Result<Verdict, Halt> {
        let store = &self.relay.store;
        for identity in claim.identities() {
            if let Some(earlier) = store.other_claimant(job, identity).await? {
                job.await_earlier_job(store.now(), identity, earlier)?;
                self.save(job).await?;
                return self.look_again_later(job).map(Verdict::Settled);
            }
        }
        let (mut entries, unchanged) = (store.entries_like(claim).await?, job.clone());
        let check =
            Check::new(&unchanged, &payload.call_body, store.cached_settings().merged_with(job.tenant()));
        let obstacles = match job.call().spec().listed_in.filter(|_| !entries.is_empty()) {
            None => Ok(check.without_reading(&entries)),
            Some(list) => {
                let slots = self.read_slots(job.tenant());
                let caller = Caller { api_key: &payload.api_key, slots: &slots };
                let reader = Reader::for_job(self.relay, self.opco, &unchanged, list, caller);
                let read = check.by_reading(&reader, claim, &mut entries);
                let Some(read) = self.relay.stopping.run_until_cancelled(read).await else {
                    return Ok(Verdict::Settled(Next::Leave));
                };
                self.slot = slots.into_unspent();
                read
            }
        };
        let has_own_entry = entries.iter().any(|entry| check.is_own(entry));
        let mut obstacles = match obstacles {
            Ok(obstacles) => obstacles,
            Err(mut stop) => {
                // An OPCO may fail on every read of another CFA's record, and that must not hold this job up.
                if let ReadStop::Opco(ReadError::Unavailable(failure)) = &stop
                    && !has_own_entry
                {
                    stop = ReadError::Page(failure.clone()).into();
                }
                match self.wait_out(job, &payload.api_key, stop).await? {
                    Ok(next) => return Ok(Verdict::Settled(next)),
                    // A server with no such read shows its page for a missing path.
                    Err(ReadError::Page(page)) if page.code() == FailureCode::OpcoNotFound => {
                        check.without_reading(&entries)
                    }
                    Err(_) if !has_own_entry => check.without_reading(&entries),
                    Err(error) => {
                        let message = format!(
                            "The OPCO may hold this paperwork already, and could not be asked. {error}"
                        );
                        job.fail(store.now(), Failure::new(error.failure_code(), message))?;
                        return self.save(job).await.map(Verdict::Settled);
                    }
                }
            }
        };

        obstacles.sort_by_key(|obstacle| !obstacle.has_same_content);
        match obstacles.into_iter().next() {
            None => {
                // The claim's statement does not count what has a merged key's identity.
                let has_one_identity = claim.identities().len() == 1;
                let counted = entries
                    .iter()
                    .filter(|entry| has_one_identity || !entry.has_identity || entry.tenant == job.tenant());
                return Ok(Verdict::Send { known: counted.count() as i32 });
            }
            Some(same) if same.has_same_content => job.complete_as_duplicate(store.now(), same.original)?,
            Some(other) => job.fail_as_repeat(store.now(), already_sent(&unchanged, &other), other.number)?,
        }
        self.save(job).await.map(Verdict::Settled)
    }

    /// Leaves a job that waits for another for a while, the longer the longer it has waited.
    pub(super) fn look_again_later(&self, job: &mut Job) -> Result<Next, Halt> {
        let now = self.relay.store.now();
        let waited = (now - job.stage_since()).to_std().unwrap_or_default();
        job.postpone(now + (waited / 4).clamp(WAIT_GAPS.0, WAIT_GAPS.1))?;
        Ok(Next::Requeue)
    }
}

fn already_sent(job: &Job, obstacle: &Obstacle) -> Failure {
    let kind = job.call().spec().kind;
    let by = obstacle.original.job.map(|job| format!(" by job {job}")).unwrap_or_default();
    let number = obstacle
        .number
        .as_ref()
        .map(|number| format!(", and the OPCO holds it as {number}"))
        .unwrap_or_default();
    let remedy = if kind == Kind::Dossier {
        "To change a contract, send an amendment"
    } else {
        "Give a new invoice its own numero"
    };
    // The flag would also repeat the steps of a composite that have arrived.
    let alone = if job.job_type() == JobType::Composite && job.step() > 0 { " by itself" } else { "" };
    let message = format!(
        "This {kind} was already sent{by} with other content{number}. {remedy}, or submit this one again once the \
         OPCO has refused or cancelled the first. If the OPCO should have both, submit it{alone} with allowDuplicate=true."
    );
    Failure::new(FailureCode::AlreadySent, message)
}
