//! The executor. It takes one job for one turn: a call, a look-up or a poll. Whatever is left of
//! the job goes back through the lane, so priorities and fairness hold at every step.
//!
//! A lane has picked the OPCO and granted the slot and the rate permit before anything here runs.

mod deliver;
mod look_up;
mod numbers;
mod sync;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::sleep,
};
use uuid::Uuid;

use crate::{
    dispatch::{JobRunner, Lane, Signal, Slot},
    job::{
        Arrival, CallBody, Failure, FailureCode, Job, JobType, PauseReason, RecoveryOptions, RetryClass,
        RetryableFailure, Stage,
    },
    opco::{Opco, ReadError, TokenError},
    relay::Relay,
    secret::{OpenError, Secret},
    store::{StoreError, Work, Written},
    sync::Finding,
};

/// Bytes of large payloads fetched and not yet sent. Each lane has its own, so that a slow OPCO
/// holds up no other.
const MEMORY_BUDGET: usize = 48 << 20;
const STORE_RETRY_PAUSE: Duration = Duration::from_millis(200);
const REFUSED_WRITE_PAUSE: Duration = Duration::from_secs(5);
/// For a job sealed with a key that only other replicas have so far.
const MISSING_KEY_PAUSE: Duration = Duration::from_secs(2);

/// Runs the jobs of one lane.
pub struct Worker {
    relay: Arc<Relay>,
    memory: Semaphore,
}

impl Worker {
    pub fn new(relay: Arc<Relay>) -> Arc<Self> {
        Arc::new(Self { relay, memory: Semaphore::new(MEMORY_BUDGET) })
    }
}

impl JobRunner for Arc<Worker> {
    fn is_ready(&self, opco: &str) -> bool {
        let relay = &self.relay;
        !relay.stopping.is_cancelled()
            && relay.lease.is_held()
            && !relay.store.cached_settings().is_paused(opco)
    }

    fn start(&self, id: Uuid, slot: Slot) {
        let worker = self.clone();
        self.relay.tasks.spawn(async move {
            let lane = slot.lane().clone();
            let (relay, memory) = (&*worker.relay, &worker.memory);
            let mut execution =
                Execution { relay, memory, opco: &relay.opcos[lane.opco()], lane: &lane, slot: Some(slot) };
            if AssertUnwindSafe(execution.take(id)).catch_unwind().await.is_err() {
                Box::pin(execution.after_panic(id)).await;
            }
        });
    }
}

/// Why a turn stopped short.
enum Halt {
    /// The job changed under us, and must be read again.
    Stale,
    /// No call left, and there is nothing to write or to put back.
    Dropped,
    Store(StoreError),
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// One job's turn in its lane.
struct Execution<'a> {
    relay: &'a Relay,
    memory: &'a Semaphore,
    opco: &'a Opco,
    lane: &'a Lane,
    /// None once it is spent: the job then goes back to the lane for another.
    slot: Option<Slot>,
}

/// A step's payload in the clear.
struct Unsealed<'a> {
    api_key: Secret,
    call_body: CallBody,
    _memory: Option<SemaphorePermit<'a>>,
}

impl<'a> Execution<'a> {
    async fn take(&mut self, id: Uuid) {
        // The slot is kept while PostgreSQL is down, so that the lane is not drained for nothing.
        while !self.relay.stopping.is_cancelled() {
            match self.try_take(id).await {
                Ok(()) | Err(Halt::Dropped) => return,
                Err(Halt::Stale) => {}
                Err(Halt::Store(StoreError::Database(error))) => {
                    tracing::debug!(job_id = %id, %error, "cannot read the job yet");
                    sleep(STORE_RETRY_PAUSE).await;
                }
                Err(Halt::Store(StoreError::Sealed(error))) => {
                    return tracing::error!(job_id = %id, %error, "the job's row is unreadable");
                }
            }
        }
    }

    async fn try_take(&mut self, id: Uuid) -> Result<(), Halt> {
        let Some(mut work) = self.relay.store.load(id).await? else { return Ok(()) };
        let (job, step) = (&work.job, work.job.step());
        if job.state().is_final() || (job.holder.is_some() && !work.holder_lost) {
            return Ok(());
        }
        let outcome = if let Some(error) = work.unreadable {
            Err(Halt::Store(error.into()))
        } else if work.holder_lost {
            Box::pin(self.lose_call(&mut work.job)).await
        } else if self.slot.is_none() || job.due_at.is_some_and(|due| due > self.relay.store.now()) {
            Ok(())
        } else if job.job_type.is_sync() {
            Box::pin(self.sync(&mut work)).await
        } else if job.stage() == Stage::InDoubt {
            Box::pin(self.look_up(&mut work)).await
        } else {
            self.deliver(&mut work).await
        };
        match outcome {
            Err(Halt::Store(StoreError::Sealed(error))) => {
                Box::pin(self.unreadable(&mut work.job, error)).await?
            }
            other => other?,
        }
        if work.job.step() > step {
            self.relay.store.keep_recent(&mut work);
        }
        self.relay.requeue(&work.job);
        Ok(())
    }

    async fn unseal(&self, work: &mut Work) -> Result<Unsealed<'a>, Halt> {
        let payload = work.take_payload().ok_or(StoreError::Sealed(OpenError::Damaged))?;
        let memory = match payload.bytes_to_fetch().min(MEMORY_BUDGET) {
            0 => None,
            bytes => self.memory.acquire_many(bytes as u32).await.ok(),
        };
        let (api_key, call_body) = self.relay.store.unseal(work.job.id, payload).await?.ok_or(Halt::Stale)?;
        Ok(Unsealed { api_key, call_body, _memory: memory })
    }

    /// Does not give up while PostgreSQL is down: the write may record a call that has left.
    async fn save(&self, job: &mut Job, mark: Option<i64>) -> Result<(), Halt> {
        let fence = rand::random();
        loop {
            match self.relay.write(job, fence, mark).await {
                Ok(Written::Applied) => return Ok(()),
                Ok(Written::Fenced) => return Err(Halt::Stale),
                Err(error) if error.is_about_the_data() => {
                    tracing::error!(job_id = %job.id, %error, "PostgreSQL refuses the job's write");
                    sleep(REFUSED_WRITE_PAUSE).await;
                }
                Err(error) => tracing::debug!(job_id = %job.id, %error, "cannot write the job yet"),
            }
            sleep(STORE_RETRY_PAUSE).await;
        }
    }

    fn recovery(&self, job: &Job) -> RecoveryOptions {
        RecoveryOptions {
            look_up: self.opco.can_look_up(job.call()),
            resend: self.opco.settings().resend_when_unknown,
        }
    }

    fn fail_call(&self, job: &mut Job, last_failure: RetryableFailure) {
        let cause = last_failure.failure.code().name();
        tracing::info!(job_id = %job.id, opco = self.opco.id(), cause, arrival = ?last_failure.arrival, "call failed");
        job.fail_call(self.relay.store.now(), last_failure, self.recovery(job), &self.relay.policy);
    }

    /// Whoever had the call out will never say how it ended.
    async fn lose_call(&self, job: &mut Job) -> Result<(), Halt> {
        let failure =
            Failure::new(FailureCode::WorkerLost, "The worker stopped while the call was under way.");
        self.fail_call(
            job,
            RetryableFailure { failure, arrival: Arrival::Unknown, retry_after: None, hold: None },
        );
        self.save(job, None).await
    }

    /// This replica's lease lives on, so nobody else would take over the call.
    async fn after_panic(&self, id: Uuid) {
        tracing::error!(job_id = %id, "the worker panicked");
        if let Ok(Some(mut job)) = self.relay.store.job(id).await
            && job.holder == Some(self.relay.lease.id())
            && self.lose_call(&mut job).await.is_ok()
        {
            self.relay.requeue(&job);
        }
    }

    async fn unreadable(&self, job: &mut Job, error: OpenError) -> Result<(), Halt> {
        let now = self.relay.store.now();
        match error {
            OpenError::MissingKey(_) => {
                tracing::warn!(job_id = %job.id, %error, "the job is left for another replica");
                job.due_at = Some(now + MISSING_KEY_PAUSE);
                Ok(())
            }
            OpenError::Damaged => {
                let failure =
                    Failure::new(FailureCode::PayloadUnreadable, "The stored job was altered or moved.");
                if job.job_type == JobType::SyncBatch {
                    return self.record_finding(job, Finding::Fault(failure, RetryClass::None)).await;
                }
                job.fail(now, failure);
                self.save(job, None).await
            }
        }
    }

    /// Our own credentials are at fault, or the token server is down. No job pays for that.
    async fn report_no_token(&self, error: &TokenError) -> PauseReason {
        tracing::error!(opco = self.opco.id(), %error, "no token");
        let hold = if error.refused { PauseReason::Credentials } else { PauseReason::Outage };
        self.lane.report(Signal::Down(hold)).await;
        hold
    }

    /// Tells the lane what a failed read says about the OPCO, and gives the least time to wait
    /// if the fault should pass by itself.
    async fn report_read(&self, job: &Job, error: &ReadError) -> Option<Duration> {
        match error {
            ReadError::Token(error) => _ = self.report_no_token(error).await,
            // A tenant's jobs share one listing and its failure, so they count as one.
            ReadError::Unavailable(_) => self.lane.signal(Signal::Failed(job.tenant)),
            ReadError::Throttled { retry_after } => {
                self.lane.signal(Signal::Throttled);
                return Some(retry_after.unwrap_or_default());
            }
            ReadError::Unauthorized(_) => {
                self.lane
                    .report(Signal::TokenRefused(job.tenant))
                    .await
                    .filter(|&hold| hold == PauseReason::Credentials)?;
            }
            ReadError::Unsupported | ReadError::Refused(_) | ReadError::Invalid(_) => return None,
        }
        Some(Duration::ZERO)
    }
}
