//! The moves of a sync and of its batches. They only read, so they make no claim.

use std::time::Duration;

use uuid::Uuid;

use super::{Change, Failure, History, Job, JobType, Outcome, Policy, Priority, Stage, StepSpec, Time};

/// A sync keeps the next one from starting, so it sits out less of an outage than paperwork does.
const OUTAGE_PATIENCE: Duration = Duration::from_hours(1);

/// How long a failed read is worth repeating.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetryClass {
    /// The OPCO refused the CFA's key.
    KeyRefused,
    None,
    /// For the policy's attempts.
    Attempts,
    /// The fault should pass by itself, but not sooner than this.
    Passing(Duration),
    /// Until the OPCO takes our credentials again.
    Credentials,
}

impl Job {
    pub fn new_sync(id: Uuid, tenant: Uuid, opco: &str, now: Time) -> Self {
        Self {
            id,
            tenant,
            opco: opco.into(),
            job_type: JobType::SyncDiscovery,
            priority: Priority::Low,
            created_at: now,
            resumes: None,
            fence: rand::random(),
            stored_revision: 1,
            holder: None,
            due_at: None,
            history: History::new(vec![StepSpec::default()]),
            outcome: Outcome::default(),
        }
    }

    /// Adds a batch to this sync's total, and gives its job.
    pub fn add_batch(&mut self, id: Uuid, now: Time) -> Self {
        if let Some(read) = self.history.changes.last_mut() {
            read.batches += 1;
        }
        let mut batch = Self::new_sync(id, self.tenant, &self.opco, now);
        (batch.job_type, batch.history.sync) = (JobType::SyncBatch, self.id.as_bytes().to_vec());
        batch
    }

    /// The sync that this job is, or is a batch of.
    pub fn sync_id(&self) -> Uuid {
        Uuid::from_slice(&self.history.sync).unwrap_or(self.id)
    }

    /// Where a sync stands, with its counts of batches.
    pub fn standing(&self) -> Change {
        self.history.latest(0, self.history.revision())
    }

    pub fn note_read(&mut self, now: Time) {
        self.enter(now, Stage::Syncing, |change| change.calls += 1);
        self.reset_retries(now);
    }

    /// Leaves the sync's own reads as they stand, even if one waits to be repeated.
    pub fn note_batch_completed(&mut self, now: Time) {
        let due_at = self.due_at;
        self.enter(now, self.stage(), |change| change.batches_completed += 1);
        self.due_at = due_at;
    }

    pub fn note_failed_read(&mut self, now: Time, failure: Failure, patience: RetryClass, policy: &Policy) {
        let (stage, passing) = match patience {
            RetryClass::KeyRefused | RetryClass::None => return self.fail(now, failure),
            RetryClass::Attempts => (Stage::Retrying, None),
            RetryClass::Passing(at_least) => (Stage::Retrying, Some(at_least)),
            RetryClass::Credentials => (Stage::HeldByCredentials, Some(Duration::ZERO)),
        };
        if self.stage() != stage {
            self.enter(now, stage, |change| change.calls += 1);
        }
        let policy = Policy { outage_patience: policy.outage_patience.min(OUTAGE_PATIENCE), ..*policy };
        if self.retry_read(now, passing.is_some(), passing.unwrap_or_default(), &policy) {
            self.outcome.last_failure = Some(failure);
        } else {
            self.fail(now, failure);
        }
    }
}
