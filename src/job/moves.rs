//! The moves around a call. `doubt.rs` has those of a call that may have arrived, and `repeat.rs` those
//! of a job that repeats another.
//!
//! A move changes the job in memory, and counts once the store has written it under the job's
//! fence. A move that its stage does not allow is refused, and changes nothing.

use std::time::Duration;

use uuid::Uuid;

use super::{Change, Detail, Failure, FailureCode, Job, Kind, Policy, Stage, Time, history::RetryState};

/// The longest gap between two tries of a read, so that work resumes soon after an outage.
const LONGEST_READ_GAP: Duration = Duration::from_secs(10);

/// A bug in the caller: it asked for a move that the job's stage does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a job in stage {stage:?} cannot {action}")]
pub struct IllegalMove {
    action: &'static str,
    stage: Stage,
}

pub(super) type Moved<T = ()> = Result<T, IllegalMove>;

/// Whether the OPCO may have stored a call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    No,
    Unknown,
}

/// Why a lane holds calls back: all of them, a route's or a tenant's. It is no job's fault, so it costs no
/// job an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseReason {
    Outage,
    Credentials,
    ApiKey,
    Throttled,
}

impl PauseReason {
    pub fn stage(self) -> Stage {
        match self {
            Self::Outage => Stage::HeldByOutage,
            Self::Credentials => Stage::HeldByCredentials,
            Self::ApiKey => Stage::HeldByApiKey,
            Self::Throttled => Stage::Throttled,
        }
    }
}

/// A call that failed in a way that another try may mend.
pub struct RetryableFailure {
    pub failure: Failure,
    pub arrival: Arrival,
    pub retry_after: Option<Duration>,
    /// Set if the failure is not the job's own.
    pub pause: Option<PauseReason>,
}

/// What can be done at one OPCO about a call that may have arrived.
#[derive(Clone, Copy, Debug)]
pub struct RecoveryOptions {
    pub look_up: bool,
    /// The operator prefers a possible duplicate to a job that waits for a person.
    pub resend: bool,
}

impl Job {
    /// Claims the job for the replica with lease `holder`. The claim is also the record that the
    /// call may have left.
    pub fn begin_call(&mut self, now: Time, holder: Uuid, identity: Uuid) -> Moved {
        self.require("begin a call", self.is_ready_to_call() && !self.may_have_left())?;
        if self.stage() == Stage::AwaitingEarlierJob {
            self.outcome.last_failure = None;
        }
        self.note_identity(identity);
        self.enter(now, Stage::Calling, |change| change.calls += 1);
        self.holder = Some(holder);
        Ok(())
    }

    /// Takes back a claim whose call surely did not leave.
    pub fn withdraw_call(&mut self, now: Time) -> Moved {
        self.require("withdraw a call", self.stage() == Stage::Calling)?;
        self.enter(now, Stage::Queued, |change| change.calls -= 1);
        Ok(())
    }

    /// The OPCO accepted the call, and replied with `result`.
    pub fn complete_call(&mut self, now: Time, result: String) -> Moved {
        self.require("complete a call", self.stage() == Stage::Calling)?;
        if self.call().spec().kind == Kind::Dossier {
            // The dossier has only now reached the OPCO, so no call that a restore erased can have followed it.
            self.history.steps.iter_mut().for_each(|spec| spec.may_have_left = false);
        }
        self.complete_sent_step(now, result, false);
        Ok(())
    }

    /// The OPCO refused the call, so this call stored nothing and no retry would help.
    pub fn reject_call(
        &mut self,
        now: Time,
        cause: Failure,
        recovery: RecoveryOptions,
        policy: &Policy,
    ) -> Moved {
        self.require("reject a call", self.stage() == Stage::Calling)?;
        if self.doubted_call_at().is_some() && recovery.look_up && cause.code() == FailureCode::OpcoRejected {
            // The OPCO may be refusing a duplicate of the earlier call.
            (self.history.retry.may_have_arrived, self.history.retry.was_rejected) = (true, true);
            self.outcome.last_failure = Some(cause);
            self.await_look_up(now, Duration::ZERO, policy);
        } else {
            self.fail_step(now, cause);
        }
        Ok(())
    }

    /// The call failed. The step is looked up, held with its lane, retried or failed.
    pub fn fail_call(
        &mut self,
        now: Time,
        failed: RetryableFailure,
        recovery: RecoveryOptions,
        policy: &Policy,
    ) -> Moved {
        self.require("fail a call", self.holder.is_some())?;
        let RetryableFailure { failure, arrival, retry_after, pause } = failed;
        let pause = pause.filter(|&reason| self.note_held(reason, now, policy));
        let (is_uncertain, must_not_repeat) =
            (arrival == Arrival::Unknown, self.call().spec().must_not_repeat);
        let retry_after = retry_after.unwrap_or_default();
        let uncertain_calls =
            self.history.latest(self.step(), self.revision()).uncertain_calls + u32::from(is_uncertain);
        self.history.retry.attempts_spent += u32::from(pause.is_none());
        if is_uncertain {
            self.doubt_call(self.stage_since());
        }

        if is_uncertain && must_not_repeat && recovery.look_up {
            self.outcome.last_failure = Some(failure);
            self.await_look_up(now, retry_after, policy);
        } else if is_uncertain
            && (uncertain_calls >= policy.attempts || (must_not_repeat && !recovery.resend))
        {
            // An outage spends no attempt, but it must not multiply copies at the OPCO.
            self.fail_step(now, failure);
        } else if let Some(reason) = pause {
            self.outcome.last_failure = Some(failure);
            self.wait(now, reason.stage(), retry_after);
        } else {
            let backoff = Policy::backoff(self.history.retry.attempts_spent).max(retry_after);
            self.retry_or_fail(now, failure, backoff, policy);
        }
        if let Some(change) = self.history.changes.last_mut() {
            change.uncertain_calls = uncertain_calls;
        }
        Ok(())
    }

    /// Keeps a step from its call, which would meet a fault that is not its own. `cause` is what a read showed.
    pub fn hold(&mut self, now: Time, reason: PauseReason, cause: Option<Failure>, policy: &Policy) -> Moved {
        self.require("be held", self.is_ready_to_call())?;
        match cause {
            Some(cause) if !self.note_held(reason, now, policy) => self.fail_step(now, cause),
            _ if self.stage() == reason.stage() => {}
            cause => {
                self.enter(now, reason.stage(), |_| ());
                self.outcome.last_failure = cause;
            }
        }
        Ok(())
    }

    /// Whether the step has failed before, and fails for good if its next call spends an attempt.
    pub fn is_at_last_retry(&self, policy: &Policy) -> bool {
        let spent = self.history.retry.attempts_spent;
        spent > 0 && spent + 1 >= policy.attempts
    }

    /// Ends the job for a cause that is not the OPCO's answer to a call, such as an unreadable payload.
    pub fn fail(&mut self, now: Time, cause: Failure) -> Moved {
        self.require("fail", !self.state().is_final())?;
        if self.stage() == Stage::Calling {
            self.doubt_call(self.stage_since());
        }
        self.fail_step(now, cause);
        Ok(())
    }

    /// Schedules once more a read that a look-up or a check needed, and says whether it did. `passing` is
    /// the least wait for a fault that should pass by itself, such as an outage; any other gets few tries.
    pub fn repeat_read(&mut self, now: Time, passing: Option<Duration>, policy: &Policy) -> Moved<bool> {
        self.require("repeat a read", self.stage() == Stage::InDoubt || self.is_ready_to_call())?;
        Ok(self.retry_read(now, passing, policy))
    }

    /// The OPCO has not assigned the dossier's numbers yet, so they are asked for again after
    /// `at_least` or longer. Only the first such wait adds a revision.
    pub fn await_deca(&mut self, now: Time, at_least: Duration, policy: &Policy) -> Moved {
        self.require("wait for DECA", self.is_ready_to_call() || self.stage() == Stage::AwaitingDeca)?;
        let waited = self.waited(now);
        let gap = policy.deca_gap(waited).max(at_least);
        if waited >= policy.deca_patience {
            let patience = humantime::format_duration(policy.deca_patience);
            let message = format!("The OPCO assigned no DECA number to the dossier within {patience}.");
            self.fail_step(now, Failure::new(FailureCode::NotReady, message));
        } else if self.stage() == Stage::AwaitingDeca {
            self.due_at = Some(now + gap);
        } else {
            self.wait(now, Stage::AwaitingDeca, gap);
        }
        Ok(())
    }

    /// The OPCO gave the dossier's numbers, as JSON text, so the step can be sent.
    pub fn learn_numbers(&mut self, now: Time, numbers: String) -> Moved {
        self.require("learn numbers", self.is_ready_to_call() || self.stage() == Stage::AwaitingDeca)?;
        self.outcome.numbers_read = Some(numbers);
        if self.stage() == Stage::AwaitingDeca {
            self.enter(now, Stage::Queued, |_| ());
            self.reset_retries(now);
        }
        Ok(())
    }

    /// Leaves the job as it is until `due_at`.
    pub fn postpone(&mut self, due_at: Time) -> Moved {
        self.require("be postponed", !self.state().is_final())?;
        self.due_at = Some(due_at);
        Ok(())
    }

    /// The error tells the caller why the job cannot be cancelled. Cancelling twice is no error.
    pub fn cancel(&mut self, now: Time) -> Result<(), &'static str> {
        match self.stage() {
            Stage::Cancelled => Ok(()),
            Stage::Completed | Stage::Failed => Err("it has already ended"),
            Stage::Calling => Err("a call to the OPCO is under way"),
            _ if self.history.retry.may_have_arrived => Err("its last call may have reached the OPCO"),
            Stage::Queued
            | Stage::Retrying
            | Stage::InDoubt
            | Stage::AwaitingDeca
            | Stage::AwaitingEarlierJob
            | Stage::HeldByOutage
            | Stage::HeldByCredentials
            | Stage::HeldByApiKey
            | Stage::Throttled
            | Stage::Syncing => {
                self.enter(now, Stage::Cancelled, |_| ());
                Ok(())
            }
        }
    }
}

/// The parts that the moves are made of. They check no stage.
impl Job {
    pub(super) fn require(&self, action: &'static str, is_allowed: bool) -> Moved {
        if is_allowed { Ok(()) } else { Err(IllegalMove { action, stage: self.stage() }) }
    }

    pub fn is_ready_to_call(&self) -> bool {
        match self.stage() {
            Stage::Queued
            | Stage::Retrying
            | Stage::AwaitingEarlierJob
            | Stage::HeldByOutage
            | Stage::HeldByCredentials
            | Stage::HeldByApiKey
            | Stage::Throttled => !self.job_type().is_sync(),
            Stage::Calling
            | Stage::InDoubt
            | Stage::AwaitingDeca
            | Stage::Completed
            | Stage::Failed
            | Stage::Cancelled
            | Stage::Syncing => false,
        }
    }

    pub(super) fn complete_step(&mut self, now: Time, result: String, recovered: bool) -> Change {
        let change = self.enter(now, Stage::Completed, |change| change.recovered = recovered);
        self.outcome.results.insert(change.step, result);
        self.reset_retries(now);
        change
    }

    /// Completes a step whose own call has arrived, and with it a convention that travelled in that call.
    pub(super) fn complete_sent_step(&mut self, now: Time, result: String, recovered: bool) {
        let carried = self.history.steps.get(self.step() + 1).is_some_and(|next| next.call.is_none());
        let carried_result = carried.then(|| result.clone());
        let change = self.complete_step(now, result, recovered);
        if let Some(result) = carried_result {
            self.history.record(Change { step: change.step + 1, calls: 0, uncertain_calls: 0, ..change });
            self.outcome.results.insert(change.step + 1, result);
        }
    }

    /// A step that may have arrived fails as `OUTCOME_UNKNOWN` whatever `cause` is: any other code
    /// would invite the caller to send it again.
    pub(super) fn fail_step(&mut self, now: Time, cause: Failure) {
        let step = self.step();
        if std::mem::take(&mut self.history.steps[step].may_have_left) {
            self.doubt_call(self.created_at());
        }
        let failure = if self.history.retry.may_have_arrived && self.call().spec().must_not_repeat {
            let message = format!(
                "The {} may have reached the OPCO. Do not resubmit it: check with the OPCO, then resolve this job.",
                self.step_name(self.step())
            );
            let mut failure = Failure::new(FailureCode::OutcomeUnknown, message);
            failure.details = [Detail::new("", cause.message)].into_iter().chain(cause.details).collect();
            failure
        } else if self.history.retry.may_have_arrived {
            let mut failure = cause;
            failure
                .details
                .push(Detail::new("", "A call that got no usable answer may have arrived all the same."));
            failure
        } else {
            cause
        };
        let change = self.enter(now, Stage::Failed, |_| ());
        self.outcome.last_failure = None;
        self.outcome.failures.insert(change.revision, failure);
    }

    pub(super) fn retry_read(&mut self, now: Time, passing: Option<Duration>, policy: &Policy) -> bool {
        let waited = (now - self.stage_since()).to_std().unwrap_or_default();
        let retry = &mut self.history.retry;
        retry.failed_reads += u32::from(passing.is_none());
        let again = retry.failed_reads < policy.attempts && waited < policy.outage_patience;
        if again {
            let gap = (waited / 4).max(Policy::backoff(retry.failed_reads)).min(LONGEST_READ_GAP);
            self.due_at = Some(now + gap.max(passing.unwrap_or_default()));
        }
        again
    }

    pub(super) fn retry_or_fail(&mut self, now: Time, failure: Failure, delay: Duration, policy: &Policy) {
        if self.history.retry.attempts_spent >= policy.attempts {
            self.fail_step(now, failure);
        } else {
            self.outcome.last_failure = Some(failure);
            self.wait(now, Stage::Retrying, delay);
        }
    }

    pub(super) fn wait(&mut self, now: Time, stage: Stage, delay: Duration) {
        self.enter(now, stage, |_| ());
        self.due_at = (!delay.is_zero()).then(|| now + delay);
    }

    /// Says whether the step can still wait for `reason`. What only a person can mend is waited for without
    /// limit, and that time does not count against the patience with an outage.
    fn note_held(&mut self, reason: PauseReason, now: Time, policy: &Policy) -> bool {
        let since = &mut self.history.retry.held_since_ms;
        if matches!(reason, PauseReason::Credentials | PauseReason::ApiKey) {
            *since = None;
            return true;
        }
        *since.get_or_insert(now.timestamp_millis()) > (now - policy.outage_patience).timestamp_millis()
    }

    /// How long ago the present step could first be tried.
    fn waited(&self, now: Time) -> Duration {
        (now - self.step_since()).to_std().unwrap_or_default()
    }

    /// As [`Self::reset_retries`], for a step that goes on, and so keeps its claim.
    pub(super) fn renew_attempts(&mut self, now: Time) {
        let identity = std::mem::take(&mut self.history.retry.identity);
        self.reset_retries(now);
        self.history.retry.identity = identity;
    }

    pub(super) fn reset_retries(&mut self, now: Time) {
        self.history.retry = RetryState { since_ms: Some(now.timestamp_millis()), ..RetryState::default() };
        self.outcome.last_failure = None;
    }

    /// Adds a revision in which the present step is in `stage`.
    pub(super) fn enter(&mut self, now: Time, stage: Stage, adjust: impl FnOnce(&mut Change)) -> Change {
        let revision = self.revision();
        let mut change = Change {
            revision: revision + 1,
            at_ms: now.timestamp_millis(),
            stage: stage.into(),
            ..self.history.latest(self.step(), revision)
        };
        adjust(&mut change);
        self.history.record(change);
        (self.holder, self.due_at) = (None, None);
        if matches!(stage, Stage::Completed | Stage::Failed | Stage::Cancelled) {
            self.outcome.sync_progress = None;
        }
        change
    }
}
