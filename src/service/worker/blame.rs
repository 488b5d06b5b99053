//! Whose fault a failed call is: the OPCO's, one route's, the tenant's key's, or the job's own.
//!
//! Only the job's own costs it an attempt. For the others the lane holds whatever would meet the same fault.

use std::time::Duration;

use serde_json::json;
use uuid::Uuid;

use super::{Execution, Halt};
use crate::{
    job::{Arrival, Event, Failure, FailureCode, Job, PauseReason, Stage},
    opco::{Caller, Health, KeyVerdict, ReadError, SlotSource, TokenError},
    secret::Secret,
    service::dispatch::{Loss, OnCredit, Part, Signal},
};

/// How long a job whose fresh token was refused waits to see if other tenants meet the same.
const WAIT_FOR_OTHER_TENANTS: Duration = Duration::from_secs(1);
/// Bounds the memory of [`super::Worker::working_keys`]. Forgetting costs one query for each tenant.
const MAX_REMEMBERED_KEYS: usize = 100_000;

/// What a 401 or a 403 turns out to mean.
pub(super) enum Refused {
    /// The job waits for this.
    Waits(PauseReason),
    /// The OPCO refuses this request, or a key that never worked.
    ForGood,
    /// The read that would tell has failed.
    Unclear,
}

impl Execution<'_> {
    /// Asks whether the OPCO is up, and tells the lane. The error is why the lane is now paused.
    pub(super) async fn probe(&mut self, api_key: &Secret) -> Result<Health, (PauseReason, Failure)> {
        if self.slot.is_none() {
            self.slot = self.lane.next().await;
        }
        // Jobs that share the read keep their slots, so it cannot wait for one.
        let caller = Caller { api_key, slots: &OnCredit(self.lane) };
        let health = self.relay.stopping.run_until_cancelled(self.opco.health(&caller)).await;
        match health {
            Some(Ok(Health::Down(failure))) => Err((self.report_outage(&failure).await, failure)),
            Some(Ok(Health::Up)) => {
                self.lane.signal(if api_key.expose().is_empty() { Signal::SeemsUp } else { Signal::Up });
                Ok(Health::Up)
            }
            Some(Ok(Health::Unknown)) => Ok(Health::Unknown),
            Some(Err(error)) => {
                let failure = Failure::new(FailureCode::OpcoUnavailable, error.to_string());
                Err((self.report_no_token(&error).await, failure))
            }
            None => {
                Err((PauseReason::Outage, Failure::new(FailureCode::OpcoUnavailable, "The replica stopped.")))
            }
        }
    }

    /// The probe of a paused lane that has no job to make it, and so no tenant's key.
    pub(super) async fn probe_without_job(&mut self) {
        if let Ok(Health::Unknown) = self.probe(&"".into()).await {
            self.lane.signal(Signal::SeemsUp);
        }
    }

    async fn report_outage(&self, failure: &Failure) -> PauseReason {
        if self.lane.pause().is_none() {
            // The message is left out, since an OPCO's page may quote anything.
            tracing::warn!(opco = self.opco.id(), cause = failure.code().name(), "the OPCO does not answer");
        }
        self.lane.report(Signal::Down(PauseReason::Outage)).await;
        PauseReason::Outage
    }

    /// Pauses the lane because no token can be had: our credentials are refused, or the token server is
    /// down.
    pub(super) async fn report_no_token(&self, error: &TokenError) -> PauseReason {
        tracing::error!(opco = self.opco.id(), %error, "no token");
        let reason = if error.refused { PauseReason::Credentials } else { PauseReason::Outage };
        self.lane.report(Signal::Down(reason)).await;
        reason
    }

    /// For a write that got no verdict from the API: why the job waits, unless the fault is its own.
    pub(super) async fn blame_write(
        &mut self,
        job: &Job,
        api_key: &Secret,
        failure: &Failure,
        arrival: Arrival,
    ) -> Option<PauseReason> {
        match self.probe(api_key).await {
            Err((reason, _)) => return Some(reason),
            // A server that shows the same page for every path.
            Ok(Health::Unknown) if failure.code() == FailureCode::OpcoNotFound => {
                return Some(self.report_outage(failure).await);
            }
            Ok(_) => {}
        }
        let call = job.call();
        let loss = match arrival {
            Arrival::No => Loss::Nothing,
            Arrival::Unknown if self.is_costly_to_lose(job) => Loss::Person,
            Arrival::Unknown => Loss::Doubt,
        };
        // A page, such as a proxy's 413, is about this request, and must hold up no other.
        if failure.code() != FailureCode::OpcoUnavailable && loss != Loss::Person {
            self.note_no_verdict_on_route(job);
            let may_be_the_key = failure.code() == FailureCode::OpcoForbidden;
            return (may_be_the_key
                && matches!(self.blame_refusal(job, api_key, false).await, Ok(Refused::Waits(_))))
            .then_some(PauseReason::ApiKey);
        }
        self.report_route(Signal::RouteFailed { call, job: job.id(), tenant: job.tenant(), loss });
        self.lane.flush().await.ok();
        self.lane.hold_of(Part::Route(call)).map(|hold| hold.reason)
    }

    /// Tells the lane what a write showed of its route, which is what a probe of that route is for.
    pub(super) fn report_route(&mut self, signal: Signal) {
        self.probe = None;
        self.lane.signal(signal);
    }

    /// For a write that shows nothing of its route. If it was that route's probe, the next comes soon.
    pub(super) fn note_no_verdict_on_route(&mut self, job: &Job) {
        if let Some(Part::Route(call)) = self.probe {
            self.report_route(Signal::RouteFailed {
                call,
                job: job.id(),
                tenant: job.tenant(),
                loss: Loss::Nothing,
            });
        }
    }

    /// Whether the job's next write would need a person if its reply were lost.
    pub(super) fn is_costly_to_lose(&self, job: &Job) -> bool {
        job.call().spec().must_not_repeat && !self.recovery(job).look_up
    }

    /// For a 403, or a 401 with a fresh token.
    pub(super) async fn blame_refusal(
        &mut self,
        job: &Job,
        api_key: &Secret,
        is_401: bool,
    ) -> Result<Refused, Halt> {
        let (store, tenant) = (&self.relay.store, job.tenant());
        // The key was replaced while the call was out, and the next try has the new one.
        if store.cached_settings().tenant_of(api_key).is_none() || self.is_key_held(tenant) {
            return Ok(Refused::Waits(PauseReason::ApiKey));
        }
        if !store.has_key_worked(tenant, self.opco.id()).await? {
            let is_ours = is_401 && self.is_token_at_fault(job).await;
            return Ok(if is_ours { Refused::Waits(PauseReason::Credentials) } else { Refused::ForGood });
        }
        self.slot = None;
        Ok(match self.try_key(tenant, api_key).await? {
            Ok(KeyVerdict::Refused(_)) => Refused::Waits(PauseReason::ApiKey),
            Ok(KeyVerdict::Accepted) | Err(ReadError::Unsupported) => Refused::ForGood,
            Err(_) => Refused::Unclear,
        })
    }

    pub(super) fn is_key_held(&self, tenant: Uuid) -> bool {
        self.lane.hold_of(Part::Tenant(tenant)).is_some_and(|hold| hold.reason == PauseReason::ApiKey)
    }

    /// Tries on a read a key that has worked, and tells the lane and the tenant what came of it.
    pub(super) async fn try_key(
        &mut self,
        tenant: Uuid,
        api_key: &Secret,
    ) -> Result<Result<KeyVerdict, ReadError>, Halt> {
        let mut verdict = {
            let slots = self.read_slots(tenant);
            self.opco.try_key(&Caller { api_key, slots: &slots }).await
        };
        // A gateway may refuse a key with a page of its own.
        if let Err(ReadError::Page(page)) = &verdict
            && page.code() == FailureCode::OpcoForbidden
            && self.probe(api_key).await == Ok(Health::Up)
        {
            verdict = Ok(KeyVerdict::Refused(page.clone()));
        }
        match &verdict {
            Ok(KeyVerdict::Accepted) => self.note_served(tenant, true).await,
            Ok(KeyVerdict::Refused(failure)) => self.report_refused_key(tenant, failure).await?,
            Err(ReadError::Throttled { retry_after }) => {
                self.lane.signal(Signal::Throttled { tenant, retry_after: retry_after.unwrap_or_default() });
            }
            Err(_) => {}
        }
        Ok(verdict)
    }

    async fn report_refused_key(&self, tenant: Uuid, failure: &Failure) -> Result<(), Halt> {
        let is_held = self.is_key_held(tenant);
        self.lane.report(Signal::KeyRefused(tenant)).await;
        if is_held {
            return Ok(());
        }
        self.working_keys.lock().remove(&tenant);
        let (mut transaction, opco) = (self.relay.store.begin().await?, self.opco.id());
        if transaction.note_key_refused(tenant, opco).await? {
            let mut events = self.relay.webhook_sender.events(tenant);
            events.add(Event::KeyRefused, opco, || json!({ "message": failure.message }));
            transaction.commit(&events.deliveries).await?;
            events.send();
            tracing::warn!(%tenant, opco, "the OPCO refuses a tenant's key");
        }
        Ok(())
    }

    /// The OPCO took the tenant's key. `was_refused` is whether it may have refused it before.
    pub(super) async fn note_served(&self, tenant: Uuid, was_refused: bool) {
        let was_refused = was_refused || self.is_key_held(tenant);
        self.lane.note_served(tenant);
        let version = self.relay.store.cached_settings().version();
        let is_new = {
            let mut known = self.working_keys.lock();
            if known.len() >= MAX_REMEMBERED_KEYS {
                known.clear();
            }
            known.insert(tenant, version) != Some(version)
        };
        if (is_new || was_refused)
            && Box::pin(self.relay.store.note_key_works(tenant, self.opco.id())).await.is_err()
        {
            self.working_keys.lock().remove(&tenant);
        }
    }

    /// A 401 for a key that never worked is the key's fault, unless another such tenant meets it too.
    async fn is_token_at_fault(&mut self, job: &Job) -> bool {
        // If the lane came back through somebody's success, the token cannot be what is wrong.
        if self.stage_at_start == Stage::HeldByCredentials && self.lane.has_cleared_the_token().await {
            return false;
        }
        self.lane.report(Signal::TokenRefused(job.tenant())).await;
        if self.lane.pause().is_none() {
            self.slot = None;
            tokio::time::sleep(WAIT_FOR_OTHER_TENANTS).await;
            self.lane.flush().await.ok();
        }
        self.lane.pause().is_some_and(|pause| pause.reason == PauseReason::Credentials)
    }

    /// Tells the lane what a failed read says. If the fault should pass by itself, returns the shortest wait
    /// before a retry.
    pub(super) async fn blame_read(
        &mut self,
        job: &Job,
        api_key: &Secret,
        error: &ReadError,
    ) -> Result<Option<Duration>, Halt> {
        let passes = match error {
            ReadError::Token(error) => {
                self.report_no_token(error).await;
                true
            }
            ReadError::Throttled { retry_after } => {
                let retry_after = retry_after.unwrap_or_default();
                self.lane.signal(Signal::Throttled { tenant: job.tenant(), retry_after });
                return Ok(Some(retry_after));
            }
            ReadError::Unavailable(_) => {
                self.probe(api_key).await.ok();
                true
            }
            ReadError::Page(_) => self.probe(api_key).await.is_err(),
            ReadError::Unauthorized(_) | ReadError::Refused(_)
                if error.failure_code() == FailureCode::OpcoForbidden =>
            {
                let is_401 = matches!(error, ReadError::Unauthorized(_));
                !matches!(self.blame_refusal(job, api_key, is_401).await?, Refused::ForGood)
            }
            ReadError::Unsupported
            | ReadError::Unauthorized(_)
            | ReadError::Refused(_)
            | ReadError::Invalid(_) => false,
        };
        self.slot = None;
        Ok(passes.then_some(Duration::ZERO))
    }
}
