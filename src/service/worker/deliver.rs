//! One call: get the token, unseal, transform, claim, call, check the reply, record.
//!
//! The claim comes last before the call, since it is also the record that the call may have left.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Execution, Halt, Next, Unsealed};
use crate::{
    job::{Arrival, Call, Failure, Job, PauseReason, RetryableFailure, Stage},
    opco::{Bearer, Caller, LeaseCheck, Reply, SlotSource},
    secret::Secret,
    service::{
        dispatch::{ReadSlots, Signal, Slot},
        store::{Evidence, Work},
    },
};

/// How long a job whose fresh token was refused waits to see if other tenants meet the same.
const WAIT_FOR_OTHER_TENANTS: Duration = Duration::from_secs(1);

impl Execution<'_> {
    pub(super) async fn deliver(&mut self, work: &mut Work) -> Result<Next, Halt> {
        if work.job.doubted_call_at().is_some()
            && Box::pin(self.complete_from_evidence(&mut work.job)).await?
        {
            return Ok(Next::Requeue);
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
        if job.step() > 0 && !Box::pin(self.fill_numbers(job, &mut payload)).await? {
            return Ok(Next::Requeue);
        }

        if self.is_costly_probe(job) && !Box::pin(self.probe_by_reading(job, &payload.api_key)).await {
            return Ok(Next::Park);
        }

        let stopping = &self.relay.stopping;
        let Some(epoch) = stopping.run_until_cancelled(self.relay.lease.epoch()).await else {
            return Ok(Next::Leave);
        };
        // If the lane came back through somebody's success, the token cannot be what is wrong.
        let token_is_cleared =
            job.stage() == Stage::HeldByCredentials && Box::pin(self.lane.has_cleared_the_token()).await;
        job.begin_call(self.relay.store.now(), epoch.id)?;
        self.save(job, None).await?;

        self.slot.iter_mut().for_each(Slot::spend);
        let lease_holds: LeaseCheck = Arc::new(move || epoch.holds());
        let mut reply = self.call(&bearer, &payload, job.call(), &lease_holds).await;
        if let Reply::Unauthorized(failure) = reply {
            match Box::pin(self.repeat_with_fresh_token(&bearer, &payload, job.call(), &lease_holds)).await {
                Ok(second) => reply = second,
                Err(pause) => return Box::pin(self.wait_for_lane(job, failure, pause)).await,
            }
        }
        drop(payload);
        match reply {
            Reply::Accepted { json, number } => self.record_success(job, json, number).await,
            failed => Box::pin(self.record_failure(job, failed, token_is_cleared)).await,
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
        let status = self.opco.status(&Caller { tenant: job.tenant(), api_key, slots: &slots }).await;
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
            Reply::Accepted { .. } => "accepted",
            Reply::Rejected(_) | Reply::Unauthorized(_) => "refused",
            Reply::Throttled { .. } => "throttled",
            Reply::Unavailable { .. } | Reply::ServerError { .. } => "unavailable",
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
        json: String,
        number: Option<String>,
    ) -> Result<Next, Halt> {
        self.lane.signal(Signal::Answered);
        // A composite keeps its slot until its next step is in the lane, ahead of lower priorities.
        if job.step() + 1 == job.history().steps.len() {
            self.slot = None;
        }
        let (store, step) = (&self.relay.store, job.step());
        let mark = number.map(|number| store.mark(job, &number));
        job.complete_call(store.now(), json)?;
        let saved = self.save(job, mark).await;
        self.slot.take_if(|_| saved.is_err());
        if let (Err(Halt::Stale), Some(mark), Some(result)) = (&saved, mark, job.outcome().result(step)) {
            tracing::warn!(job_id = %job.id(), "a success came after the lease was lost; kept for the look-up");
            let evidence = Evidence { mark, result: result.to_owned() };
            while Box::pin(store.keep_evidence(job.id(), step, &evidence)).await.is_err() {
                tokio::time::sleep(super::STORE_RETRY_PAUSE).await;
            }
        }
        saved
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
            Reply::Unavailable { failure, retry_after } => (failure, Arrival::No, retry_after, failed),
            Reply::ServerError { failure, retry_after } => (failure, Arrival::Unlikely, retry_after, failed),
            Reply::Unknown { failure, opco_down } => {
                (failure, Arrival::Unknown, None, if opco_down { failed } else { Signal::Answered })
            }
            Reply::Rejected(failure) => {
                lane.signal(Signal::Answered);
                job.reject_call(store.now(), failure)?;
                return self.record(job).await;
            }
            Reply::Unauthorized(failure) => {
                if !token_is_cleared && self.is_token_at_fault(job).await {
                    return self.wait_for_lane(job, failure, PauseReason::Credentials).await;
                }
                job.reject_call(store.now(), failure)?;
                return self.record(job).await;
            }
            Reply::Accepted { .. } | Reply::Withheld => {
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

    /// The slot is spent, so whatever comes of the write, this turn makes no further call.
    async fn record(&mut self, job: &mut Job) -> Result<Next, Halt> {
        self.slot = None;
        self.save(job, None).await
    }
}
