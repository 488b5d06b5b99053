//! A job's steps and every change to them, as stored in column `jobs.ledger`. The job can be rebuilt from
//! it at any revision, so a status stream that wakes late still sends every change.
//!
//! The tags and the enums' numbers are stored: never change or reuse one.

use chrono::DateTime;

use super::{Call, Kind, Time};

/// A long outage would add changes without end. Past this many, the oldest superseded change is dropped.
const MAX_CHANGES: usize = 256;

/// What callers see of a job. It follows from the stages of its steps.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending = 1,
    Processing = 2,
    Completed = 3,
    Failed = 4,
    Cancelled = 5,
}

impl State {
    pub fn is_final(self) -> bool {
        match self {
            Self::Pending | Self::Processing => false,
            Self::Completed | Self::Failed | Self::Cancelled => true,
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Where one step stands, and who moves it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Stage {
    /// Waits in its lane. A worker claims it, or a caller cancels it.
    Queued = 0,
    /// A worker has claimed it, and its call may have left. That worker records how the call ended; if its
    /// replica loses its lease, any worker records the outcome as unknown.
    Calling = 1,
    /// As `Queued`, once the job is due.
    Retrying = 2,
    /// Its call may have arrived. A worker looks it up once the job is due.
    InDoubt = 3,
    /// A worker looks for the DECA number each time the job is due, and any read that shows it ends the wait.
    AwaitingDeca = 4,
    /// As `Queued`, once the OPCO is back.
    HeldByOutage = 5,
    /// As `Queued`, once the OPCO takes our credentials again.
    HeldByCredentials = 6,
    Completed = 7,
    /// Final, unless the outcome is unknown: a person then resolves it.
    Failed = 8,
    Cancelled = 9,
    /// A sync is between two reads, or waits for its batches. A worker or its last batch moves it on.
    Syncing = 10,
    /// Another job is sending the same paperwork, or may have. As `Queued`, once that job gives up its claim.
    AwaitingEarlierJob = 11,
    /// As `Queued`, once the tenant's key works again or is replaced.
    HeldByApiKey = 12,
    /// As `Queued`, at the slower pace of a tenant that has met a 429.
    Throttled = 13,
}

/// A step as it was accepted.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StepSpec {
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// None for a convention that travels in the dossier's call.
    #[prost(enumeration = "Call", optional, tag = "2")]
    pub call: Option<i32>,
    /// A keyed digest of the step's content, which outlives the payload.
    #[prost(bytes = "vec", tag = "3")]
    pub fingerprint: Vec<u8>,
    /// The database was restored from a backup, and the step may have been sent after that was made.
    #[prost(bool, tag = "4")]
    pub may_have_left: bool,
    /// A document that is delivered just before the facture. The OPCO may want it before it gives the DECA
    /// number that the facture waits for.
    #[prost(bool, tag = "5")]
    pub precedes_facture: bool,
}

impl StepSpec {
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.kind == other.kind && self.fingerprint == other.fingerprint
    }
}

/// All that is known of one step, from one revision until its next change.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Change {
    #[prost(uint32, tag = "1")]
    pub revision: u32,
    #[prost(int64, tag = "2")]
    pub at_ms: i64,
    #[prost(uint32, tag = "3")]
    pub step: u32,
    #[prost(enumeration = "Stage", tag = "4")]
    pub stage: i32,
    /// Calls made, whether or not they spent an attempt.
    #[prost(uint32, tag = "5")]
    pub calls: u32,
    /// The step was completed by a look-up or a person, and not by a reply.
    #[prost(bool, tag = "6")]
    pub recovered: bool,
    /// A sync's batches so far.
    #[prost(uint32, tag = "7")]
    pub batches: u32,
    #[prost(uint32, tag = "8")]
    pub batches_completed: u32,
    /// Those of `calls` whose outcome was unknown when they ended.
    #[prost(uint32, tag = "9")]
    pub uncertain_calls: u32,
}

impl Change {
    pub fn at(&self) -> Time {
        DateTime::from_timestamp_millis(self.at_ms).unwrap_or_default()
    }
}

/// The present step's attempts and look-ups. It is reset when the next step begins.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RetryState {
    /// When the step could first be tried; `None` stands for the job's creation.
    #[prost(int64, optional, tag = "1")]
    pub since_ms: Option<i64>,
    #[prost(uint32, tag = "2")]
    pub attempts_spent: u32,
    /// When the first call of unknown outcome left.
    #[prost(int64, optional, tag = "3")]
    pub doubted_call_ms: Option<i64>,
    /// A call of unknown outcome has not been ruled out.
    #[prost(bool, tag = "4")]
    pub may_have_arrived: bool,
    /// Complete listings that did not show the call in doubt.
    #[prost(uint32, tag = "5")]
    pub listings: u32,
    #[prost(uint32, tag = "6")]
    pub failed_reads: u32,
    /// A look-up counts only a listing that began after this time. The time is kept when a listing
    /// fails, so that the next try can resume that listing.
    #[prost(int64, tag = "7")]
    pub list_after_ms: i64,
    /// The keyed digest of the identity that the step has claimed, or waits to claim.
    #[prost(bytes = "vec", tag = "8")]
    pub identity: Vec<u8>,
    /// The OPCO rejected a call that followed one in doubt, perhaps as a duplicate of it.
    #[prost(bool, tag = "9")]
    pub was_rejected: bool,
    /// A person, or the operator's settings, decided to send the step again whatever the register shows.
    #[prost(bool, tag = "10")]
    pub is_cleared: bool,
    /// When the step first met the outage or the 429s that it is waiting out.
    #[prost(int64, optional, tag = "11")]
    pub held_since_ms: Option<i64>,
}

/// Stored in the clear: it holds nothing that a caller or an OPCO wrote.
#[derive(Clone, PartialEq, prost::Message)]
pub struct History {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<StepSpec>,
    /// Oldest first. Revision 1 is the job as accepted, and needs none.
    #[prost(message, repeated, tag = "2")]
    pub changes: Vec<Change>,
    #[prost(message, required, tag = "3")]
    pub retry: RetryState,
    /// For a batch, the id of its sync.
    #[prost(bytes = "vec", tag = "4")]
    pub sync: Vec<u8>,
    /// The caller asked for no check against the register.
    #[prost(bool, tag = "5")]
    pub allows_duplicates: bool,
}

impl History {
    pub fn new(steps: Vec<StepSpec>) -> Self {
        Self { steps, ..Self::default() }
    }

    pub fn revision(&self) -> u32 {
        self.changes.last().map_or(1, |change| change.revision)
    }

    /// The first revision after `seen` that is still on record.
    pub fn revision_after(&self, seen: u32) -> Option<u32> {
        let recorded = self.changes.iter().map(|change| change.revision);
        [1].into_iter().chain(recorded).find(|&revision| revision > seen)
    }

    /// When a revision was made; none for the job as accepted.
    pub fn time_of(&self, revision: u32) -> Option<Time> {
        self.changes.iter().rfind(|change| change.revision <= revision).map(Change::at)
    }

    /// The last change to `step` up to `revision`. A step with none is queued.
    pub fn latest(&self, step: usize, revision: u32) -> Change {
        let step = step as u32;
        let found = self.changes.iter().rfind(|change| change.step == step && change.revision <= revision);
        found.copied().unwrap_or(Change { step, ..Change::default() })
    }

    /// The step that was the next to be delivered at `revision`, or else the last.
    pub fn step_at(&self, revision: u32) -> usize {
        let last = self.steps.len() - 1;
        let is_open = |&step: &usize| self.latest(step, revision).stage() != Stage::Completed;
        let first = (0..last).find(is_open).unwrap_or(last);
        let goes_before =
            |&step: &usize| self.steps[first].kind() == Kind::Facture && self.steps[step].precedes_facture;
        (first..=last).filter(goes_before).find(is_open).unwrap_or(first)
    }

    pub fn state_at(&self, revision: u32) -> State {
        match self.latest(self.step_at(revision), revision).stage() {
            // Between two steps of a composite, the job as a whole is still under way.
            Stage::Queued if self.has_just_completed_a_step(revision) => State::Processing,
            Stage::Calling | Stage::Syncing => State::Processing,
            Stage::Queued
            | Stage::Retrying
            | Stage::InDoubt
            | Stage::AwaitingDeca
            | Stage::AwaitingEarlierJob
            | Stage::HeldByOutage
            | Stage::HeldByCredentials
            | Stage::HeldByApiKey
            | Stage::Throttled => State::Pending,
            Stage::Completed => State::Completed,
            Stage::Failed => State::Failed,
            Stage::Cancelled => State::Cancelled,
        }
    }

    fn has_just_completed_a_step(&self, revision: u32) -> bool {
        let last = self.changes.iter().rfind(|change| change.revision <= revision);
        revision > 1 && last.is_some_and(|change| change.stage() == Stage::Completed)
    }

    pub(super) fn record(&mut self, change: Change) {
        self.changes.push(change);
        if self.changes.len() > MAX_CHANGES {
            let outdated =
                |at: &usize| self.changes[at + 1..].iter().any(|c| c.step == self.changes[*at].step);
            if let Some(at) = (0..self.changes.len()).find(outdated) {
                self.changes.remove(at);
            }
        }
    }
}
