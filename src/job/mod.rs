//! What a job is and how it may change. Nothing here touches the outside world.

mod call_body;
mod event;
mod failure;
#[cfg(test)]
mod golden;
mod history;
mod identity;
mod kind;
mod moves;
mod policy;
mod sync;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use call_body::{CallBody, MediaType};
use chrono::{DateTime, Utc};
pub use event::{Event, TryOutcome};
pub use failure::{Detail, Failure, FailureCode};
pub use history::{Change, History, Outcome, Stage, State, StepSpec};
pub use identity::{TenantHash, random_id};
pub use kind::{Call, JobType, Kind, Priority};
pub use moves::{Arrival, PauseReason, RecoveryOptions, RetryableFailure};
pub use policy::Policy;
pub use sync::RetryClass;
use uuid::Uuid;

pub type Time = DateTime<Utc>;

/// A job, less its payload. A plain job is a composite of one step.
#[derive(Clone)]
pub struct Job {
    pub id: Uuid,
    pub tenant: Uuid,
    pub opco: Arc<str>,
    pub job_type: JobType,
    pub priority: Priority,
    pub created_at: Time,
    pub resumes: Option<Uuid>,
    /// Replaced by every write, and every write names the one it read. So of two writers that
    /// read the same job, only the first succeeds.
    pub fence: i64,
    /// The revision that goes with `fence`. Any later one is a move that is not written yet.
    pub stored_revision: u32,
    /// The replica that has a call out.
    pub holder: Option<Uuid>,
    /// Nothing is done for the job before this.
    pub due_at: Option<Time>,
    pub history: History,
    pub outcome: Outcome,
}

impl Job {
    pub fn state(&self) -> State {
        self.history.state_at(self.history.revision())
    }

    /// The first step that is not completed, or the last one.
    pub fn step(&self) -> usize {
        self.history.step_at(self.history.revision())
    }

    pub fn stage(&self) -> Stage {
        self.history.latest(self.step(), self.history.revision()).stage()
    }

    pub fn call(&self) -> Call {
        self.history.steps[self.step()].call()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.outcome.failure_at(self.history.revision())
    }

    /// Whether a step, or a batch of a sync, was completed since the job was stored.
    pub fn has_progressed(&self) -> bool {
        if self.job_type == JobType::SyncDiscovery {
            return self.standing().batches_completed
                > self.history.latest(0, self.stored_revision).batches_completed;
        }
        let mut unwritten =
            self.history.changes.iter().filter(|change| change.revision > self.stored_revision);
        unwritten.any(|change| change.stage() == Stage::Completed)
    }

    /// Whether it waits for a person to say if its last call arrived.
    pub fn is_unresolved(&self) -> bool {
        self.failure().is_some_and(|failure| failure.code() == FailureCode::OutcomeUnknown)
    }

    /// Whether the key, bodies and files can be purged.
    pub fn is_done_with_payload(&self) -> bool {
        self.state().is_final() && !self.is_unresolved()
    }

    /// Polling for a number that may take days must not get ahead of paperwork.
    pub fn lane_priority(&self) -> Priority {
        if self.stage() == Stage::AwaitingDeca { Priority::Low } else { self.priority }
    }

    /// Whether `other` was made from the same request, whitespace and key order aside.
    pub fn is_same_request(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.history.steps, &other.history.steps);
        (&self.opco, self.job_type, self.resumes) == (&other.opco, other.job_type, other.resumes)
            && ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(a, b)| a.has_same_content(b))
    }

    /// The name that callers know a step by.
    pub fn step_name(&self, step: usize) -> String {
        let steps = &self.history.steps;
        match (self.job_type, steps[step].kind()) {
            (JobType::Composite, Kind::Document) => {
                let earlier = steps[..step].iter().filter(|spec| spec.kind() == Kind::Document);
                format!("documents[{}]", earlier.count())
            }
            (JobType::SyncDiscovery | JobType::SyncBatch, _) => "sync".to_owned(),
            (_, kind) => kind.name().to_owned(),
        }
    }
}
