//! One call: get the token, unseal, fill in numbers, claim, call, read the reply, record.
//!
//! The claim comes last before the call, since it is also the record that the call may have left. It
//! asks the register too, in the same statement, and `check` takes over if that finds something.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Execution, Halt, Next, Unsealed, check::Verdict};
use crate::{
    job::{Arrival, Call, Failure, FailureCode, Job, PauseReason, RetryableFailure, Stage},
    opco::{Bearer, Caller, LeaseCheck, Reply, SlotSource},
    secret::Secret,
    service::{
        Relay,
        dispatch::{ReadSlots, Signal, Slot},
        lease::LeaseEpoch,
        register,
        store::{NewEntry, RegisterWrite, Work},
    },
};

/// How long a job whose fresh token was refused waits to see if other tenants meet the same.
const WAIT_FOR_OTHER_TENANTS: Duration = Duration::from_secs(1);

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
        let bearer = match self.opco.bearer().await {
            Ok(bearer) => bearer,
            Err(error) => {
                Box::pin(self.report_no_token(&error)).await;
                return Ok(Next::Park);
            }
        };
        let mut payload = self.unseal(work).await?;
        let job = &mut work.job;
        if !self.prepare(job, &mut payload).await? {
            return Ok(Next::Requeue);
        }

        if self.is_costly_probe(job) && !Box::pin(self.probe_by_reading(job, &payload.api_key)).await {
            return Ok(Next::Park);
        }

        // If the lane came back through somebody's success, the token cannot be what is wrong.
        let token_is_cleared =
            job.stage() == Stage::HeldByCredentials && Box::pin(self.lane.has_cleared_the_token()).await;
        let epoch = match self.claim(job, &payload).await? {
            ControlFlow::Continue(epoch) => epoch,
            ControlFlow::Break(next) => return Ok(next),
        };

        self.slot.iter_mut().for_each(Slot::spend);
        let lease_holds: LeaseCheck = Arc::new(move || epoch.holds());
        let mut reply = self.call(&bearer, &payload, job.call(), &lease_holds).await;
        if let Reply::Unauthorized(failure) = reply {
            match Box::pin(self.repeat_with_fresh_token(&bearer, &payload, job.call(), &lease_holds)).await {
                Ok(second) => reply = second,
                Err(pause) => return Box::pin(self.wait_for_lane(job, failure, pause)).await,
            }
        }
        let Reply::Accepted(result) = reply else {
            drop(payload);
            return Box::pin(self.record_failure(job, reply, token_is_cleared)).await;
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

    /// Whether this probe would need a person if the outage took its reply.
    fn is_costly_probe(&self, job: &Job) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.is_probe)
            && self.lane.pause() == Some(PauseReason::Outage)
            && job.call().spec().must_not_repeat
            && !self.recovery(job).look_up
            && self.relay.store.now() < job.created_at() + self.relay.policy.outage_patience
    }

    /// Asks the OPCO's status first, and says whether the call may follow.
    async fn probe_by_reading(&mut self, job: &Job, api_key: &Secret) -> bool {
        let slots = ReadSlots::new(self.lane, self.slot.take());
        let status = self.opco.status(&Caller { api_key, slots: &slots }).await;
        if status.is_ok_and(|status| status.status == "unhealthy") {
            self.lane.signal(Signal::Failed(job.id()));
            return false;
        }
        drop(slots);
        self.slot = self.lane.next().await;
        self.slot.is_some()
    }

    async fn call(
        &self,
        bearer: &Bearer,
        payload: &Unsealed<'_>,
        call: Call,
        lease_holds: &LeaseCheck,
    ) -> Reply {
        let started = Instant::now();
        let reply = self
            .opco
            .send(bearer, &payload.api_key, call, payload.call_body.clone(), lease_holds.clone())
            .await;
        let outcome = match reply {
            Reply::Accepted(_) => "accepted",
            Reply::Rejected(_) | Reply::Unauthorized(_) => "refused",
            Reply::Throttled { .. } => "throttled",
            Reply::NotReceived { .. } => "unavailable",
            Reply::Unknown { .. } => "unknown",
            Reply::Withheld => return reply,
        };
        let opco = self.opco.id().to_owned();
        metrics::histogram!("opco_relay_call_seconds", "opco" => opco, "outcome" => outcome)
            .record(started.elapsed());
        reply
    }

    async fn repeat_with_fresh_token(
        &mut self,
        refused: &Bearer,
        payload: &Unsealed<'_>,
        call: Call,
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
            self.call(&bearer, payload, call, lease_holds).await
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
        self.lane.signal(Signal::Answered);
        // A composite keeps its slot until its next step is in the lane, ahead of lower priorities.
        if job.step() + 1 == job.history().steps.len() {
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

    async fn record_failure(
        &mut self,
        job: &mut Job,
        reply: Reply,
        token_is_cleared: bool,
    ) -> Result<Next, Halt> {
        let (lane, store) = (self.lane, &self.relay.store);
        let failed = Signal::Failed(job.id());
        let (failure, arrival, retry_after, signal) = match reply {
            Reply::Throttled { failure, retry_after } => {
                (failure, Arrival::No, retry_after, Signal::Throttled)
            }
            Reply::NotReceived { failure, retry_after } => {
                // A proxy's 4xx may be about this tenant alone, and so must not pause the lane.
                let is_down = failure.code() == FailureCode::OpcoUnavailable;
                (failure, Arrival::No, retry_after, if is_down { failed } else { Signal::Answered })
            }
            Reply::Unknown { failure, retry_after, opco_down } => {
                (failure, Arrival::Unknown, retry_after, if opco_down { failed } else { Signal::Answered })
            }
            Reply::Rejected(failure) => {
                lane.signal(Signal::Answered);
                job.reject_call(store.now(), failure, self.recovery(job), &self.relay.policy)?;
                return self.record(job).await;
            }
            Reply::Unauthorized(failure) => {
                if !token_is_cleared && self.is_token_at_fault(job).await {
                    return self.wait_for_lane(job, failure, PauseReason::Credentials).await;
                }
                job.reject_call(store.now(), failure, self.recovery(job), &self.relay.policy)?;
                return self.record(job).await;
            }
            Reply::Accepted(_) | Reply::Withheld => {
                job.withdraw_call(store.now())?;
                return self.record(job).await;
            }
        };
        let pause = lane.report(signal).await.filter(|_| signal == failed);
        self.fail_call(job, RetryableFailure { failure, arrival, retry_after, pause })?;
        self.record(job).await
    }

    pub(super) async fn is_token_at_fault(&mut self, job: &Job) -> bool {
        let mut pause = self.lane.report(Signal::TokenRefused(job.tenant())).await;
        if pause.is_none() {
            self.slot = None;
            tokio::time::sleep(WAIT_FOR_OTHER_TENANTS).await;
            pause = self.lane.flush().await.ok().and_then(|status| status.pause);
        }
        pause == Some(PauseReason::Credentials)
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
