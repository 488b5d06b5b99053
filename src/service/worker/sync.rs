//! An execution of a sync or of one of its batches: one read, whose finding `Syncs` then records.

use std::slice;

use chrono::TimeDelta;
use rand::seq::SliceRandom;

use super::{Execution, Halt, Next};
use crate::{
    job::{Failure, FailureCode, Job, JobType, PauseReason, RetryClass, Stage, Time},
    opco::{Caller, Dossier, DossierState, ReadError},
    secret::{OpenError, Secret},
    service::{
        dispatch::ReadSlots,
        store::{StoreError, Work, Written},
        syncs::{Finding, Phase, SyncProgress},
    },
};

const DAMAGED: Halt = Halt::Store(StoreError::Sealed(OpenError::Damaged));
/// A batch that has been failing for this long may hold a dossier that the OPCO cannot show.
const SUSPECT_AFTER: TimeDelta = TimeDelta::seconds(2);
/// If this many dossiers fail one after the other, the fault is not theirs.
const MOST_FAULTS_IN_A_ROW: usize = 3;

enum Read {
    Page(Box<SyncProgress>),
    Dossiers(Vec<DossierState>),
}

/// `Syncs` itself puts back in the lane whatever is left to do.
fn next_after(written: Written) -> Result<Next, Halt> {
    match written {
        Written::Applied => Ok(Next::Leave),
        Written::Fenced | Written::Blocked => Err(Halt::Stale),
    }
}

impl Execution<'_> {
    pub(super) async fn sync(&mut self, work: &mut Work) -> Result<Next, Halt> {
        let (api_key, request) = if work.job.job_type() == JobType::SyncBatch {
            let sync = self.relay.store.load(work.job.sync_id()).await?;
            let Some(sync) = sync.filter(|sync| !sync.job.state().is_final()) else {
                return next_after(self.syncs.cancel_orphan(&mut work.job).await?);
            };
            let listed = serde_json::from_slice(&self.unseal(work).await?.call_body.json).or(Err(DAMAGED))?;
            (self.relay.store.api_key(&sync)?, Read::Dossiers(listed))
        } else {
            let progress = SyncProgress::of(&work.job).ok_or(DAMAGED)?;
            if progress.phase == Phase::Batches {
                return Ok(Next::Leave);
            }
            (self.relay.store.api_key(work)?, Read::Page(progress.into()))
        };

        let job = &mut work.job;
        // The slot is kept until the reply is recorded, so that the lane's concurrency also bounds the
        // replies in memory.
        let slots = self.read_slots(job.tenant());
        let caller = Caller { api_key: &api_key, slots: &slots };
        let read_at = self.relay.store.now();
        let read = self.relay.stopping.run_until_cancelled(self.read(&caller, job, request)).await;
        let Some(read) = read else { return Ok(Next::Requeue) };
        let finding = match read {
            Ok(finding) => {
                self.note_served(job.tenant(), false).await;
                finding
            }
            Err(error) => {
                drop(slots);
                self.classify_failure(job, &api_key, error).await?
            }
        };
        self.record_finding(job, finding, read_at).await
    }

    pub(super) async fn record_finding(
        &self,
        job: &mut Job,
        finding: Finding,
        read_at: Time,
    ) -> Result<Next, Halt> {
        next_after(self.syncs.record(job, finding, read_at).await?)
    }

    async fn read(
        &self,
        caller: &Caller<'_, ReadSlots<'_>>,
        job: &Job,
        request: Read,
    ) -> Result<Finding, ReadError> {
        Ok(match request {
            Read::Page(progress) if progress.phase == Phase::Dossiers => Finding::States(
                self.opco.dossier_states(caller, progress.modified_since(), &progress.scan.cursor).await?,
            ),
            Read::Page(progress) => {
                Finding::Factures(self.opco.invoice_states(caller, &progress.scan.cursor).await?)
            }
            Read::Dossiers(listed) => {
                let numbers = Vec::from_iter(listed.iter().map(|state| state.numero_interne.clone()));
                let is_suspect = numbers.len() > 1
                    && job.stage() == Stage::Retrying
                    && job.stage_since() + SUSPECT_AFTER < self.relay.store.now();
                let given = match self.opco.dossiers(caller, &numbers).await {
                    Err(ReadError::Unavailable(_) | ReadError::Page(_)) if is_suspect => {
                        self.read_one_by_one(caller, numbers).await?
                    }
                    read => read?,
                };
                Finding::Dossiers { given, listed }
            }
        })
    }

    /// Leaves out the dossiers on which the OPCO fails. They stay due, so they would otherwise spoil a batch
    /// of every poll, and hide the changes in it for good.
    async fn read_one_by_one(
        &self,
        caller: &Caller<'_, ReadSlots<'_>>,
        mut numbers: Vec<String>,
    ) -> Result<Vec<Dossier>, ReadError> {
        // Each try has another order, so faulty neighbours cannot pass for an outage for ever.
        numbers.shuffle(&mut rand::rng());
        let (mut given, mut faults_in_a_row) = (Vec::new(), 0);
        for number in &numbers {
            match self.opco.dossiers(caller, slice::from_ref(number)).await {
                Ok(dossier) => {
                    given.extend(dossier);
                    faults_in_a_row = 0;
                }
                Err(ReadError::Unavailable(_) | ReadError::Page(_) | ReadError::Invalid(_))
                    if faults_in_a_row + 1 < MOST_FAULTS_IN_A_ROW.min(numbers.len()) =>
                {
                    faults_in_a_row += 1;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(given)
    }

    /// Decides whether, and for how long, a failed read is retried.
    async fn classify_failure(
        &mut self,
        job: &Job,
        api_key: &Secret,
        error: ReadError,
    ) -> Result<Finding, Halt> {
        let passing = self.blame_read(job, api_key, &error).await?;
        let is_forbidden = error.failure_code() == FailureCode::OpcoForbidden;
        let is_ours = self.lane.pause().is_some_and(|pause| pause.reason == PauseReason::Credentials);
        let class = match passing {
            Some(_) if is_forbidden && is_ours => RetryClass::Credentials,
            // The key was replaced while the read was out, and the next try has the new one.
            _ if is_forbidden && self.relay.store.cached_settings().tenant_of(api_key).is_none() => {
                RetryClass::Attempts
            }
            // For a batch, a 403 need not mean a bad key: the key has just listed these dossiers, and one
            // of them may be another CFA's.
            _ if is_forbidden && job.job_type() == JobType::SyncBatch => RetryClass::Attempts,
            // A sync that waited for the key would keep the next from starting, and it loses nothing by failing.
            _ if is_forbidden => RetryClass::KeyRefused,
            Some(at_least) => RetryClass::Passing(at_least),
            None => RetryClass::Attempts,
        };
        let code = error.failure_code();
        let failure = match error {
            ReadError::Unauthorized(failure)
            | ReadError::Refused(failure)
            | ReadError::Unavailable(failure)
            | ReadError::Invalid(failure) => failure,
            other => Failure::new(code, other.to_string()),
        };
        Ok(Finding::Fault(failure, class))
    }
}
