//! What a job is and how it may change. Nothing here touches the outside world.
//!
//! A [`Job`]'s fields are private. It changes only through the moves in `moves.rs`, `doubt.rs`,
//! `repeat.rs` and `sync.rs`,
//! each of which checks the stage that the job is in.

mod action;
mod call_body;
mod call_record;
mod deca;
mod doubt;
mod event;
mod failure;
#[cfg(test)]
mod golden;
mod history;
mod identity;
mod kind;
mod moves;
mod outcome;
mod policy;
mod repeat;
mod subject;
mod sync;
#[cfg(test)]
mod tests;
mod transition;

use std::sync::Arc;

pub use action::{Action, ActionType, Actor};
pub use call_body::{CallBody, MediaType, RegisterKeys};
pub use call_record::{CallEnd, CallOutcome, CallRecord};
use chrono::{DateTime, Utc};
pub use doubt::{Finding, Resolution};
pub use event::{Event, EventSet, TryOutcome};
pub use failure::{Detail, Failure, FailureCode};
pub use history::{Change, History, Stage, State, StepSpec};
pub use identity::{TenantHash, random_id};
pub use kind::{Call, FileRule, InComposite, JobType, Kind, List, Priority};
pub use moves::{Arrival, PauseReason, RecoveryOptions, RetryableFailure};
pub use outcome::Outcome;
pub use policy::Policy;
pub use repeat::Original;
pub use subject::{Cited, DossierSubject, FactureSubject, Subject};
pub use sync::RetryClass;
pub use transition::IllegalMove;
use uuid::Uuid;

pub type Time = DateTime<Utc>;

/// What is fixed when a job is accepted.
#[derive(Clone)]
pub struct Header {
    pub id: Uuid,
    pub tenant: Uuid,
    pub opco: Arc<str>,
    pub job_type: JobType,
    pub priority: Priority,
    pub created_at: Time,
    /// The failed job whose completed steps this one took over.
    pub resumes: Option<Uuid>,
}

/// The part of a job's row that its moves change.
pub struct StoredState {
    pub fence: i64,
    pub holder: Option<Uuid>,
    pub due_at: Option<Time>,
    pub history: History,
    pub outcome: Outcome,
}

/// A job, without its payloads. A plain job is a composite of one step.
#[derive(Clone)]
pub struct Job {
    header: Header,
    fence: i64,
    stored_revision: u32,
    /// The identity that the job had claimed when it was last stored.
    stored_identity: Option<Uuid>,
    holder: Option<Uuid>,
    due_at: Option<Time>,
    history: History,
    outcome: Outcome,
}

impl Job {
    /// A job that was just accepted, with all its steps queued.
    pub fn new(header: Header, steps: Vec<StepSpec>) -> Self {
        let (history, outcome) = (History::new(steps), Outcome::default());
        Self::restore(
            header,
            StoredState { fence: rand::random(), holder: None, due_at: None, history, outcome },
        )
    }

    /// Says whose paperwork a new job is.
    pub fn described(
        mut self,
        reference: Option<String>,
        subject: Option<Box<Subject>>,
        cited: Option<Box<Cited>>,
    ) -> Self {
        (self.outcome.reference, self.outcome.subject, self.outcome.cited) = (reference, subject, cited);
        self
    }

    /// A job as the store read it.
    pub fn restore(header: Header, stored: StoredState) -> Self {
        let StoredState { fence, holder, due_at, history, outcome } = stored;
        let mut job = Self {
            header,
            fence,
            stored_revision: 0,
            stored_identity: None,
            holder,
            due_at,
            history,
            outcome,
        };
        job.note_stored(fence);
        job
    }

    /// The store has written every move so far, and given the row this fence.
    pub fn note_stored(&mut self, fence: i64) {
        (self.fence, self.stored_revision) = (fence, self.revision());
        self.stored_identity = self.claimed_identity();
    }

    pub fn id(&self) -> Uuid {
        self.header.id
    }

    pub fn tenant(&self) -> Uuid {
        self.header.tenant
    }

    pub fn opco(&self) -> &Arc<str> {
        &self.header.opco
    }

    pub fn job_type(&self) -> JobType {
        self.header.job_type
    }

    pub fn priority(&self) -> Priority {
        self.header.priority
    }

    pub fn created_at(&self) -> Time {
        self.header.created_at
    }

    pub fn resumes(&self) -> Option<Uuid> {
        self.header.resumes
    }

    /// The caller's own id for the job.
    pub fn reference(&self) -> Option<&str> {
        self.outcome.reference.as_deref()
    }

    /// A random number that every write replaces. A write names the fence that it read, so of two writers
    /// that read the same job, only the first succeeds.
    pub fn fence(&self) -> i64 {
        self.fence
    }

    pub fn revision(&self) -> u32 {
        self.history.revision()
    }

    /// The last revision that is in PostgreSQL. Any later one is a move that is not written yet.
    pub fn stored_revision(&self) -> u32 {
        self.stored_revision
    }

    /// The lease epoch of the replica that has claimed the job for a call.
    pub fn holder(&self) -> Option<Uuid> {
        self.holder
    }

    /// No worker acts on the job before this time.
    pub fn due_at(&self) -> Option<Time> {
        self.due_at
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    pub fn state(&self) -> State {
        self.history.state_at(self.revision())
    }

    /// The index of the present step: the next to be delivered, or else the last.
    pub fn step(&self) -> usize {
        self.history.step_at(self.revision())
    }

    /// Whether the job is a composite whose dossier the OPCO held already.
    pub fn starts_from_existing_dossier(&self) -> bool {
        self.job_type() == JobType::Composite && self.history.steps[0].kind() != Kind::Dossier
    }

    /// Whether the job ends once its present step is completed.
    pub fn is_at_last_step(&self) -> bool {
        let is_open = |&step: &usize| self.outcome.result(step).is_none();
        (0..self.history.steps.len()).filter(is_open).count() <= 1
    }

    /// The stage of the present step.
    pub fn stage(&self) -> Stage {
        self.history.latest(self.step(), self.revision()).stage()
    }

    /// The call that the present step makes.
    pub fn call(&self) -> Call {
        self.call_of(self.step())
    }

    /// A convention that was to travel with its dossier makes its own call if the dossier made none.
    pub fn call_of(&self, step: usize) -> Call {
        let spec = &self.history.steps[step];
        if spec.call.is_some() { spec.call() } else { spec.kind().spec().call }
    }

    /// The step whose payload holds the present step's paperwork.
    pub fn payload_step(&self) -> usize {
        let step = self.step();
        if self.history.steps[step].call.is_some() { step } else { step.saturating_sub(1) }
    }

    /// When the present step could first be tried.
    pub fn step_since(&self) -> Time {
        self.history.retry.since_ms.and_then(DateTime::from_timestamp_millis).unwrap_or(self.created_at())
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.outcome.failure_at(self.revision())
    }

    /// When the present step first made a call whose outcome was unknown.
    pub fn doubted_call_at(&self) -> Option<Time> {
        self.history.retry.doubted_call_ms.and_then(DateTime::from_timestamp_millis)
    }

    /// No call of the present step that may have arrived left before this.
    pub fn first_doubt(&self) -> Time {
        self.doubted_call_at().unwrap_or(self.created_at())
    }

    /// Whether a step, or a batch of a sync, was completed since the job was stored.
    pub fn has_progressed(&self) -> bool {
        if self.job_type() == JobType::SyncDiscovery {
            return self.batch_counts().completed
                > self.history.latest(0, self.stored_revision).batches_completed;
        }
        let mut unwritten =
            self.history.changes.iter().filter(|change| change.revision > self.stored_revision);
        unwritten.any(|change| change.stage() == Stage::Completed)
    }

    /// Whether the job waits for a person to say if its last call arrived.
    pub fn is_unresolved(&self) -> bool {
        self.failure().is_some_and(|failure| failure.code() == FailureCode::OutcomeUnknown)
    }

    /// Whether the job's API key, bodies and files can be purged.
    pub fn is_done_with_payload(&self) -> bool {
        self.state().is_final() && !self.is_unresolved()
    }

    /// The job's priority in its lane. Asking for a DECA number, which may take days to come, must
    /// not get ahead of paperwork.
    pub fn lane_priority(&self) -> Priority {
        if self.stage() == Stage::AwaitingDeca { Priority::Low } else { self.priority() }
    }

    /// Whether `other` was made from the same request, whitespace and key order aside.
    pub fn is_same_request(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.history.steps, &other.history.steps);
        (self.opco(), self.job_type(), self.resumes()) == (other.opco(), other.job_type(), other.resumes())
            && !self.has_other_reference(other)
            && ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(a, b)| a.has_same_content(b))
    }

    /// False if either has none, so that a caller may begin to give references between two tries of a request.
    pub fn has_other_reference(&self, other: &Self) -> bool {
        self.reference().zip(other.reference()).is_some_and(|(ours, theirs)| ours != theirs)
    }

    /// The name that callers know a step by, such as `facture` or `documents[1]`.
    pub fn step_name(&self, step: usize) -> String {
        let steps = &self.history.steps;
        match (self.job_type(), steps[step].kind()) {
            (JobType::Composite, Kind::Document) => {
                let earlier = steps[..step].iter().filter(|spec| spec.kind() == Kind::Document);
                format!("documents[{}]", earlier.count())
            }
            (JobType::SyncDiscovery | JobType::SyncBatch, _) => "sync".to_owned(),
            (_, kind) => kind.to_string(),
        }
    }
}
