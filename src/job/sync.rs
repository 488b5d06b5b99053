//! The moves of a sync and of its batches. These jobs only read, so they make no claim.

use std::time::Duration;

use uuid::Uuid;

use super::{Failure, Header, Job, JobType, Policy, Priority, Stage, StepSpec, Time, transition::Moved};

/// A running sync keeps the next from starting, so it waits out less of an outage than paperwork does.
const OUTAGE_PATIENCE: Duration = Duration::from_hours(1);

/// Whether, and for how long, a sync's failed read is worth repeating.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetryClass {
    /// No retry, since the OPCO refused the CFA's key. The tenant's poll is suspended too.
    KeyRefused,
    Never,
    /// Up to `jobs.attempts` times.
    Attempts,
    /// A fault that should pass by itself: retried after at least this long, and spends no attempt.
    Passing(Duration),
    /// Until the OPCO takes our client credentials again.
    Credentials,
}

#[derive(Clone, Copy)]
pub struct BatchCounts {
    pub total: u32,
    pub completed: u32,
}

impl Job {
    pub fn new_sync(id: Uuid, tenant: Uuid, opco: &str, now: Time) -> Self {
        let (job_type, priority) = (JobType::SyncDiscovery, Priority::Low);
        let header =
            Header { id, tenant, opco: opco.into(), job_type, priority, created_at: now, resumes: None };
        Self::new(header, vec![StepSpec::default()])
    }

    /// The id of the sync that this job is, or is a batch of.
    pub fn sync_id(&self) -> Uuid {
        Uuid::from_slice(&self.history.sync).unwrap_or(self.id())
    }

    pub fn batch_counts(&self) -> BatchCounts {
        let latest = self.history.latest(0, self.revision());
        BatchCounts { total: latest.batches, completed: latest.batches_completed }
    }

    /// Stores how far the sync has got, as JSON text. It is dropped when the sync ends.
    pub fn note_progress(&mut self, progress: String) -> Moved {
        self.require("note a sync's progress", self.is_open_sync())?;
        self.outcome.sync_progress = Some(progress);
        Ok(())
    }

    /// A read succeeded.
    pub fn note_read(&mut self, now: Time) -> Moved {
        self.require("note a read", self.is_open_sync())?;
        self.enter(now, Stage::Syncing, |change| change.calls += 1);
        self.reset_retries(now);
        Ok(())
    }

    /// Counts one more batch, in the revision of the read that found its dossiers, and returns the batch's
    /// job.
    pub fn add_batch(&mut self, id: Uuid, now: Time) -> Moved<Self> {
        self.require("add a batch", self.stage() == Stage::Syncing)?;
        if let Some(read) = self.history.changes.last_mut() {
            read.batches += 1;
        }
        let mut batch = Self::new_sync(id, self.tenant(), self.opco(), now);
        (batch.header.job_type, batch.history.sync) = (JobType::SyncBatch, self.id().as_bytes().to_vec());
        Ok(batch)
    }

    /// Counts a completed batch. The sync keeps its stage and due time, in case a read of its own awaits a
    /// retry.
    pub fn note_batch_completed(&mut self, now: Time) -> Moved {
        self.require("count a batch", self.is_open_sync())?;
        let due_at = self.due_at;
        self.enter(now, self.stage(), |change| change.batches_completed += 1);
        self.due_at = due_at;
        Ok(())
    }

    /// Schedules the read again, or fails the job.
    pub fn note_failed_read(
        &mut self,
        now: Time,
        failure: Failure,
        class: RetryClass,
        policy: &Policy,
    ) -> Moved {
        self.require("note a failed read", self.is_open_sync())?;
        let (stage, passing) = match class {
            RetryClass::KeyRefused | RetryClass::Never => return self.fail(now, failure),
            RetryClass::Attempts => (Stage::Retrying, None),
            RetryClass::Passing(at_least) => (Stage::Retrying, Some(at_least)),
            RetryClass::Credentials => (Stage::HeldByCredentials, Some(Duration::ZERO)),
        };
        if self.stage() != stage {
            self.enter(now, stage, |change| change.calls += 1);
        }
        let policy = Policy { outage_patience: policy.outage_patience.min(OUTAGE_PATIENCE), ..*policy };
        if self.retry_read(now, passing, &policy) {
            self.outcome.last_failure = Some(failure);
        } else {
            self.fail_step(now, failure);
        }
        Ok(())
    }

    pub fn complete_sync(&mut self, now: Time, result: String) -> Moved {
        self.require("complete a sync", self.is_open_sync())?;
        self.complete_step(now, result, false);
        Ok(())
    }

    fn is_open_sync(&self) -> bool {
        self.job_type().is_sync() && !self.state().is_final()
    }
}
