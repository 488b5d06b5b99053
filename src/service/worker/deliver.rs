//! One call: get the token, unseal, fill in numbers, claim, call, read the reply, record.
//!
//! The claim comes last before the call, since it is also the record that the call may have left. It
//! asks the register too, in the same statement, and `check` takes over if that finds something.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Execution, Halt, Next, Unsealed, blame::Refused, check::Verdict};
use crate::{
    job::{Arrival, CallEnd, CallOutcome, Failure, FailureCode, Job, PauseReason, RetryableFailure, Stage},
    opco::{Bearer, LeaseCheck, Reply, SlotSource},
    secret::Secret,
    service::{
        Relay,
        dispatch::{Part, Signal, Slot},
        lease::LeaseEpoch,
        register,
        store::{NewEntry, RegisterWrite, Work},
    },
};

/// The wait of a job whose key was replaced during its call, while its payload gets the new one.
const NEW_KEY_PAUSE: Duration = Duration::from_secs(1);
/// The wait of a job whose call was refused, when no read could tell whether that was for its key.
const UNCLEAR_REFUSAL_PAUSE: Duration = Duration::from_secs(5);

impl Execution<'_> {
    pub(super) async fn deliver(&mut self, work: &mut Work) -> Result<Next, Halt> {
        let store = &self.relay.store;
        if work.job.doubted_call_at().is_some()
            && let Some(next) = Box::pin(self.recover_late_success(&mut work.job)).await?
        {
            return Ok(next);
        }
        // Asked first, so that a job which only waits opens no file.
        if let (Stage::AwaitingEarlierJob, Some(identity)) = (work.job.stage(), work.job.claimed_identity())
            && Box::pin(store.other_claimant(&work.job, identity)).await?.is_some()
        {
            return self.look_again_later(&mut work.job);
        }
        if !self.is_clear_to_write(&work.job)
            && let Some(next) = Box::pin(self.preflight(work)).await?
        {
            return Ok(next);
        }
        let bearer = match self.opco.bearer().await {
            Ok(bearer) => bearer,
            Err(error) => {
                Box::pin(self.report_no_token(&error)).await;
                return Ok(Next::Park);
            }
        };
        if work.job.stage() == Stage::AwaitingDeca {
            return Box::pin(self.resume_deca_wait(work)).await;
        }
        let stored = self.unseal(work).await?;
        let job = &mut work.job;
        let payload = match self.prepare(job, stored).await? {
            Ok(payload) => payload,
            Err(next) => return Ok(next),
        };

        let epoch = match self.claim(job, &payload).await? {
            ControlFlow::Continue(epoch) => epoch,
            ControlFlow::Break(next) => return Ok(next),
        };

        self.slot.iter_mut().for_each(Slot::spend);
        self.probe.take_if(|part| matches!(part, Part::Tenant(_)));
        let lease_holds: LeaseCheck = Arc::new(move || epoch.holds());
        let mut reply = self.call(job, &bearer, &payload, &lease_holds).await;
        if let Reply::Unauthorized(failure) = reply {
            match Box::pin(self.repeat_with_fresh_token(job, &bearer, &payload, &lease_holds)).await {
                Ok(second) => reply = second,
                Err(pause) => return Box::pin(self.wait_for_lane(job, failure, pause)).await,
            }
        }
        let Reply::Accepted(result) = reply else {
            let api_key = payload.api_key.clone();
            drop(payload);
            return Box::pin(self.record_failure(job, &api_key, reply)).await;
        };
        let entries = register::entries_of(store, job, &payload.call_body, &result, job.stage_since());
        drop(payload);
        self.record_success(job, result, &entries).await
    }

    /// Claims the job and its paperwork for one call, under the lease that it gives.
    async fn claim(
        &mut self,
        job: &mut Job,
        payload: &Unsealed<'_>,
    ) -> Result<ControlFlow<Next, Arc<LeaseEpoch>>, Halt> {
        let Relay { store, policy, lease, stopping, .. } = self.relay;
        let mut claim =
            store.claim(job, payload.call_body.keys.as_ref().expect("a prepared body has its keys"));
        claim.known = claim.known.filter(|_| !job.skips_check());
        loop {
            let Some(epoch) = stopping.run_until_cancelled(lease.epoch()).await else {
                return Ok(ControlFlow::Break(Next::Leave));
            };
            let is_calling = !job.may_have_left();
            if is_calling {
                job.begin_call(store.now(), epoch.id, claim.identity)?;
                job.note_call(store.now(), &payload.call_body);
            } else {
                job.doubt_erased_call(store.now(), claim.identity, self.recovery(job), policy)?;
            }
            if self.save_with(job, RegisterWrite { claim: Some(&claim), entries: &[] }).await? {
                return Ok(if is_calling {
                    ControlFlow::Continue(epoch)
                } else {
                    ControlFlow::Break(Next::Requeue)
                });
            }
            // Reading the job again undoes the move, and spares every other claim a copy of its job.
            let stored = Box::pin(store.job(job.id())).await?;
            *job = stored.filter(|stored| stored.fence() == job.fence()).ok_or(Halt::Stale)?;
            match Box::pin(self.check(job, payload, &claim)).await? {
                Verdict::Send { known } => claim.known = Some(known),
                Verdict::Settled(next) => return Ok(ControlFlow::Break(next)),
            }
            // The check's reads may have used the slot.
            if self.slot.is_none() {
                self.slot = self.lane.next().await;
            }
            if self.slot.is_none() {
                return Ok(ControlFlow::Break(Next::Requeue));
            }
        }
    }

    /// Makes the call that `job` has noted, and notes how it ended.
    async fn call(
        &self,
        job: &mut Job,
        bearer: &Bearer,
        payload: &Unsealed<'_>,
        lease_holds: &LeaseCheck,
    ) -> Reply {
        let started = Instant::now();
        let (reply, status) = self
            .opco
            .send(bearer, &payload.api_key, job.call(), payload.call_body.clone(), lease_holds.clone())
            .await;
        let (label, outcome, failure) = match &reply {
            Reply::Accepted(_) => ("accepted", CallOutcome::Accepted, None),
            Reply::Rejected(failure) | Reply::Unauthorized(failure) => {
                ("refused", CallOutcome::Refused, Some(failure))
            }
            Reply::Throttled { failure, .. } => ("throttled", CallOutcome::NotReceived, Some(failure)),
            Reply::NotReceived { failure, .. } => ("unavailable", CallOutcome::NotReceived, Some(failure)),
            Reply::Unknown { failure, .. } => ("unknown", CallOutcome::Unknown, Some(failure)),
            Reply::Withheld => return reply,
        };
        let (duration, http_status) = (started.elapsed(), status.map(u16::from));
        job.note_call_end(self.relay.store.now(), CallEnd { outcome, duration, http_status, failure });
        let opco = self.opco.id().to_owned();
        metrics::histogram!("opco_relay_call_seconds", "opco" => opco, "outcome" => label).record(duration);
        reply
    }

    async fn repeat_with_fresh_token(
        &mut self,
        job: &mut Job,
        refused: &Bearer,
        payload: &Unsealed<'_>,
        lease_holds: &LeaseCheck,
    ) -> Result<Reply, PauseReason> {
        let bearer = match self.opco.renew(refused).await {
            Ok(bearer) => bearer,
            Err(error) => return Err(self.report_no_token(&error).await),
        };
        // The repeat spends no attempt, but it does need a rate permit.
        self.slot = None;
        self.slot = self.lane.next().await;
        Ok(if self.slot.is_some() {
            job.note_call(self.relay.store.now(), &payload.call_body);
            self.call(job, &bearer, payload, lease_holds).await
        } else {
            Reply::Withheld
        })
    }

    async fn record_success(
        &mut self,
        job: &mut Job,
        result: String,
        entries: &[NewEntry],
    ) -> Result<Next, Halt> {
        self.note_answer(job).await;
        // A composite keeps its slot until its next step is in the lane, ahead of lower priorities.
        if job.is_at_last_step() {
            self.slot = None;
        }
        job.complete_call(self.relay.store.now(), result)?;
        let saved = self.save_with(job, RegisterWrite { claim: None, entries }).await;
        self.slot.take_if(|_| saved.is_err());
        if let Err(Halt::Stale) = saved {
            tracing::warn!(job_id = %job.id(), "a success came after the lease was lost; kept for the look-up");
            // A job that waits for a person is in no lane, so no other worker would find the entry.
            if let Some(mut stored) = Box::pin(self.relay.store.job(job.id())).await?.filter(Job::is_in_doubt)
                && let Some(next) = Box::pin(self.recover_late_success(&mut stored)).await?
            {
                *job = stored;
                return Ok(next);
            }
        }
        saved.map(|_| Next::Requeue)
    }

    /// The API has judged the job's paperwork, so the route and the tenant's key both work.
    async fn note_answer(&mut self, job: &Job) {
        self.report_route(Signal::Answered(Some(job.call())));
        self.note_served(job.tenant(), self.stage_at_start == Stage::HeldByApiKey).await;
    }

    async fn record_failure(&mut self, job: &mut Job, api_key: &Secret, reply: Reply) -> Result<Next, Halt> {
        let (is_401, may_have_arrived) =
            (matches!(reply, Reply::Unauthorized(_)), matches!(reply, Reply::Unknown { .. }));
        let arrival = if may_have_arrived { Arrival::Unknown } else { Arrival::No };
        let (failure, retry_after, pause) = match reply {
            Reply::NotReceived { failure, retry_after } | Reply::Unknown { failure, retry_after } => {
                let pause = self.blame_write(job, api_key, &failure, arrival).await;
                (failure, retry_after, pause)
            }
            Reply::Throttled { failure, retry_after } => {
                self.lane.signal(Signal::Throttled {
                    tenant: job.tenant(),
                    retry_after: retry_after.unwrap_or_default(),
                });
                self.note_no_verdict_on_route(job);
                (failure, retry_after, Some(PauseReason::Throttled))
            }
            Reply::Rejected(failure) | Reply::Unauthorized(failure)
                if failure.code() == FailureCode::OpcoForbidden =>
            {
                // The call is recorded whatever happens, since no other worker would take it over.
                match self.blame_refusal(job, api_key, is_401).await.unwrap_or(Refused::Unclear) {
                    Refused::Waits(PauseReason::ApiKey) if !self.is_key_held(job.tenant()) => {
                        (failure, Some(NEW_KEY_PAUSE), Some(PauseReason::ApiKey))
                    }
                    Refused::Waits(reason) => (failure, None, Some(reason)),
                    Refused::Unclear => (failure, Some(UNCLEAR_REFUSAL_PAUSE), Some(PauseReason::Outage)),
                    Refused::ForGood => {
                        if !is_401 {
                            self.report_route(Signal::Answered(Some(job.call())));
                        }
                        return self.record_rejection(job, failure).await;
                    }
                }
            }
            Reply::Rejected(failure) | Reply::Unauthorized(failure) => {
                self.note_answer(job).await;
                return self.record_rejection(job, failure).await;
            }
            Reply::Accepted(_) | Reply::Withheld => {
                job.withdraw_call(self.relay.store.now())?;
                return self.record(job).await;
            }
        };
        self.fail_call(job, RetryableFailure { failure, arrival, retry_after, pause })?;
        self.record(job).await
    }

    async fn record_rejection(&mut self, job: &mut Job, failure: Failure) -> Result<Next, Halt> {
        job.reject_call(self.relay.store.now(), failure, self.recovery(job), &self.relay.policy)?;
        self.record(job).await
    }

    async fn wait_for_lane(
        &mut self,
        job: &mut Job,
        failure: Failure,
        pause: PauseReason,
    ) -> Result<Next, Halt> {
        self.fail_call(
            job,
            RetryableFailure { failure, arrival: Arrival::No, retry_after: None, pause: Some(pause) },
        )?;
        self.record(job).await
    }

    /// The slot is spent, so whatever comes of the write, this execution makes no further call.
    async fn record(&mut self, job: &mut Job) -> Result<Next, Halt> {
        self.slot = None;
        self.save(job).await
    }
}
