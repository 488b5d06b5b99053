//! Runs the jobs that a lane hands out. One execution does one thing for one job: a call, a look-up or a
//! read. The job then goes back to its lane, so that priorities and fairness apply at every step.
//!
//! Before anything here runs, the lane has granted the execution a slot.

mod blame;
mod check;
mod deliver;
mod look_up;
mod numbers;
mod preflight;
mod sync;
mod termination;

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::sleep,
};
use uuid::Uuid;

use crate::{
    job::{
        Arrival, CallBody, Failure, FailureCode, IllegalMove, Job, JobType, RecoveryOptions, RetryClass,
        RetryableFailure, Stage,
    },
    opco::{Opco, ReadError},
    secret::{OpenError, Secret},
    service::{
        Syncs,
        dispatch::{JobRunner, Lane, Part, ReadSlots, Signal, Slot},
        register::ReadStop,
        relay::{ChangeError, Relay, parked, ticket},
        store::{RegisterWrite, StoreError, Work, Written},
        syncs::Finding,
    },
};

/// Bytes of large payloads fetched and not yet sent. Each lane has its own, so that a slow OPCO
/// holds up no other.
const MEMORY_BUDGET: usize = 48 << 20;
const STORE_RETRY_PAUSE: Duration = Duration::from_millis(200);
const REFUSED_WRITE_PAUSE: Duration = Duration::from_secs(5);
/// For a job whose tenant's list another job is reading.
const BUSY_LISTING_PAUSE: Duration = Duration::from_millis(500);
/// For a job sealed with a key that only other replicas have so far.
const MISSING_KEY_PAUSE: Duration = Duration::from_secs(2);

/// Runs the jobs of one lane.
pub struct Worker {
    relay: Arc<Relay>,
    syncs: Syncs,
    memory: Semaphore,
    /// The tenants whose key PostgreSQL already knows to work at this OPCO, and as of which version of the
    /// cached settings: a later one may follow the tenant's deletion.
    working_keys: Mutex<HashMap<Uuid, i64>>,
}

impl Worker {
    pub fn new(relay: Arc<Relay>, syncs: Syncs) -> Arc<Self> {
        Arc::new(Self { relay, syncs, memory: Semaphore::new(MEMORY_BUDGET), working_keys: Mutex::default() })
    }
}

impl JobRunner for Arc<Worker> {
    fn is_ready(&self, opco: &str) -> bool {
        let relay = &self.relay;
        !relay.stopping.is_cancelled()
            && relay.lease.is_held()
            && !relay.store.cached_settings().is_paused(opco)
    }

    fn start(&self, id: Option<Uuid>, slot: Slot) {
        let worker = self.clone();
        self.relay.tasks.spawn(async move {
            let lane = slot.lane().clone();
            let (relay, memory) = (&*worker.relay, &worker.memory);
            let mut execution = Execution {
                relay,
                syncs: &worker.syncs,
                memory,
                opco: &relay.opcos[lane.opco()],
                lane: &lane,
                working_keys: &worker.working_keys,
                stage_at_start: Stage::Queued,
                probe: slot.probe,
                slot: Some(slot),
            };
            let Some(id) = id else { return Box::pin(execution.probe_without_job()).await };
            if AssertUnwindSafe(execution.run(id)).catch_unwind().await.is_err() {
                Box::pin(execution.after_panic(id)).await;
            }
            if let Some(part) = execution.probe {
                lane.signal(Signal::NotProbed(part));
            }
        });
    }
}

/// What is to be done with a job once an execution has ended.
#[derive(Clone, Copy)]
enum Next {
    /// It goes back to its lane, unless it has ended.
    Requeue,
    /// It waits in its lane until the lane runs again.
    Park,
    /// Nothing is left to do here: its sync has requeued it or will, or this replica is stopping and the
    /// sweep will.
    Leave,
}

/// Why an execution could not go on.
enum Halt {
    /// Someone else wrote the job, so it must be read again.
    Stale,
    Store(StoreError),
    Illegal(IllegalMove),
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<IllegalMove> for Halt {
    fn from(error: IllegalMove) -> Self {
        Self::Illegal(error)
    }
}

impl From<ChangeError> for Halt {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Store(error) => error.into(),
            ChangeError::Illegal(error) => error.into(),
        }
    }
}

/// One worker's handling of one job, from the grant of a slot until the job is back in its lane or has
/// ended.
struct Execution<'a> {
    relay: &'a Relay,
    syncs: &'a Syncs,
    memory: &'a Semaphore,
    opco: &'a Opco,
    lane: &'a Lane,
    working_keys: &'a Mutex<HashMap<Uuid, i64>>,
    stage_at_start: Stage,
    /// The held part of the lane that this job is to test, until it has made a call that does.
    probe: Option<Part>,
    /// None once the slot is released or passed on. The job must then go back to the lane for another.
    slot: Option<Slot>,
}

/// A step's payload in the clear.
struct Unsealed<'a> {
    api_key: Secret,
    call_body: CallBody,
    _memory: Option<SemaphorePermit<'a>>,
}

impl<'a> Execution<'a> {
    async fn run(&mut self, id: Uuid) {
        // The slot is kept while PostgreSQL is down, so that the lane hands out no more jobs that cannot
        // run.
        while !self.relay.stopping.is_cancelled() {
            match self.try_run(id).await {
                Ok(()) => return,
                Err(Halt::Illegal(error)) => {
                    return tracing::error!(job_id = %id, %error, "the job is left as it is");
                }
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

    async fn try_run(&mut self, id: Uuid) -> Result<(), Halt> {
        let Some(mut work) = self.relay.store.load(id).await? else { return Ok(()) };
        let (job, step) = (&work.job, work.job.step());
        let Some(_guard) = self.relay.store.begin_work(job.tenant()) else { return Ok(()) };
        if job.state().is_final() || (job.holder().is_some() && !work.holder_lost) {
            return Ok(());
        }
        self.stage_at_start = job.stage();
        let outcome = if let Some(error) = work.unreadable {
            Err(Halt::Store(error.into()))
        } else if work.holder_lost {
            Box::pin(self.lose_call(&mut work.job)).await
        } else if self.slot.is_none() || job.due_at().is_some_and(|due| due > self.relay.store.now()) {
            Ok(Next::Requeue)
        } else if job.job_type().is_sync() {
            Box::pin(self.sync(&mut work)).await
        } else if job.stage() == Stage::InDoubt {
            Box::pin(self.look_up(&mut work)).await
        } else {
            self.deliver(&mut work).await
        };
        let next = match outcome {
            Err(Halt::Store(StoreError::Sealed(error))) => {
                Box::pin(self.unreadable(&mut work.job, error)).await
            }
            other => other,
        };
        match next? {
            Next::Requeue => {
                if work.job.step() != step {
                    self.relay.store.keep_recent(&mut work);
                }
                self.relay.requeue(&work.job);
            }
            Next::Park => self.lane.put_back(ticket(&work.job), parked(&work.job)),
            Next::Leave => {}
        }
        Ok(())
    }

    async fn unseal(&self, work: &mut Work) -> Result<Unsealed<'a>, Halt> {
        let payload = work.take_payload().ok_or(StoreError::Sealed(OpenError::Damaged))?;
        let memory = match payload.bytes_to_fetch().min(MEMORY_BUDGET) {
            0 => None,
            bytes => self.memory.acquire_many(bytes as u32).await.ok(),
        };
        let (api_key, mut call_body) =
            self.relay.store.unseal(work.job.id(), payload).await?.ok_or(Halt::Stale)?;
        // Version 0.1.0 stored no digest of the file.
        if call_body.file_sha256.is_empty() && !call_body.file.is_empty() {
            let digested = tokio::task::spawn_blocking(move || call_body.with_file_sha256());
            call_body = digested.await.map_err(|_| Halt::Stale)?;
        }
        Ok(Unsealed { api_key, call_body, _memory: memory })
    }

    /// Hands the job's slot to its reads. They test a held tenant, but not a route.
    fn read_slots(&mut self, tenant: Uuid) -> ReadSlots<'a> {
        self.probe.take_if(|part| matches!(part, Part::Tenant(_)));
        ReadSlots::new(self.lane, tenant, self.slot.take())
    }

    async fn save(&self, job: &mut Job) -> Result<Next, Halt> {
        self.save_with(job, RegisterWrite::default()).await.map(|_| Next::Requeue)
    }

    /// Writes the job, retrying for as long as PostgreSQL is down: the write may record a call that has
    /// left. Says whether it did, which it does not if its claim is blocked.
    async fn save_with(&self, job: &mut Job, register: RegisterWrite<'_>) -> Result<bool, Halt> {
        let fence = rand::random();
        loop {
            match self.relay.write(job, fence, register).await {
                Ok(Written::Applied) => return Ok(true),
                Ok(Written::Blocked) => return Ok(false),
                Ok(Written::Fenced) => return Err(Halt::Stale),
                Err(error) if error.is_about_the_data() => {
                    tracing::error!(job_id = %job.id(), %error, "PostgreSQL refuses the job's write");
                    sleep(REFUSED_WRITE_PAUSE).await;
                }
                Err(error) => tracing::debug!(job_id = %job.id(), %error, "cannot write the job yet"),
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

    fn fail_call(&self, job: &mut Job, failed: RetryableFailure) -> Result<(), IllegalMove> {
        let cause = failed.failure.code().name();
        tracing::info!(job_id = %job.id(), opco = self.opco.id(), cause, arrival = ?failed.arrival, "call failed");
        job.fail_call(self.relay.store.now(), failed, self.recovery(job), &self.relay.policy)
    }

    /// Records the job's call as of unknown outcome, since the worker that made it died or panicked.
    async fn lose_call(&self, job: &mut Job) -> Result<Next, Halt> {
        let failure =
            Failure::new(FailureCode::WorkerLost, "The worker stopped while the call was under way.");
        self.fail_call(
            job,
            RetryableFailure { failure, arrival: Arrival::Unknown, retry_after: None, pause: None },
        )?;
        self.save(job).await
    }

    /// Records a panicked execution's call as lost. This replica keeps its lease, so no other would.
    async fn after_panic(&self, id: Uuid) {
        tracing::error!(job_id = %id, "the worker panicked");
        if let Ok(Some(mut job)) = self.relay.store.job(id).await
            && job.holder() == Some(self.relay.lease.id())
            && self.lose_call(&mut job).await.is_ok()
        {
            self.relay.requeue(&job);
        }
    }

    async fn unreadable(&self, job: &mut Job, error: OpenError) -> Result<Next, Halt> {
        let now = self.relay.store.now();
        match error {
            OpenError::MissingKey(_) => {
                tracing::warn!(job_id = %job.id(), %error, "the job is left for another replica");
                job.postpone(now + MISSING_KEY_PAUSE)?;
                Ok(Next::Requeue)
            }
            OpenError::Damaged => {
                let failure =
                    Failure::new(FailureCode::PayloadUnreadable, "The stored job was altered or moved.");
                if job.job_type() == JobType::SyncBatch {
                    return self.record_finding(job, Finding::Fault(failure, RetryClass::Never), now).await;
                }
                job.fail(now, failure)?;
                self.save(job).await
            }
        }
    }

    /// Schedules the job for another try at the reads that `stop` ended. The inner error is a fault of the
    /// OPCO's that is not worth another.
    async fn wait_out(
        &mut self,
        job: &mut Job,
        api_key: &Secret,
        stop: ReadStop,
    ) -> Result<Result<Next, ReadError>, Halt> {
        let now = self.relay.store.now();
        match stop {
            ReadStop::Busy => job.postpone(now + BUSY_LISTING_PAUSE)?,
            ReadStop::JobChanged => return Err(Halt::Stale),
            ReadStop::Store(error) => return Err(error.into()),
            ReadStop::Opco(error) => {
                let passing = self.blame_read(job, api_key, &error).await?;
                if self.is_key_held(job.tenant()) {
                    // The tenant's hold spaces the tries, and has no end.
                    return Ok(Ok(Next::Requeue));
                }
                if !job.repeat_read(now, passing, &self.relay.policy)? {
                    return Ok(Err(error));
                }
                self.save(job).await?;
            }
        }
        Ok(Ok(Next::Requeue))
    }
}
