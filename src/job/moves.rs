//! Every legal move of a job that delivers paperwork.
//!
//! A move changes the job in memory, and counts once the store has written it under the job's
//! fence. A move that its stage does not allow is refused, and changes nothing.

use std::time::Duration;

use chrono::DateTime;
use uuid::Uuid;

use super::{
    Change, Detail, Failure, FailureCode, Job, Kind, Policy, Stage, State, Time, history::RetryState,
};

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
    /// The OPCO reported an error of its own.
    Unlikely,
    Unknown,
}

/// Why a lane stops calling its OPCO. It is no job's fault, so it costs no job an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseReason {
    Outage,
    Credentials,
}

/// A call that failed in a way that another try may mend.
pub struct RetryableFailure {
    pub failure: Failure,
    pub arrival: Arrival,
    pub retry_after: Option<Duration>,
    /// Set if the failure is the whole lane's.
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
    pub fn begin_call(&mut self, now: Time, holder: Uuid) -> Moved {
        self.require("begin a call", self.is_ready_to_call())?;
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
        self.complete_step(now, result, false);
        Ok(())
    }

    /// The OPCO refused the call, so this call stored nothing and no retry would help.
    pub fn reject_call(&mut self, now: Time, cause: Failure) -> Moved {
        self.require("reject a call", self.stage() == Stage::Calling)?;
        self.fail_step(now, cause);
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
        // Not by stage: after a restore, the operator gives a lost holder to every open job.
        self.require("fail a call", self.holder.is_some())?;
        let RetryableFailure { failure, arrival, retry_after, pause } = failed;
        let pause = pause.filter(|&reason| {
            reason == PauseReason::Credentials || self.waited(now) < policy.outage_patience
        });
        let must_not_repeat = self.call().spec().must_not_repeat;
        let look_up = arrival != Arrival::No && must_not_repeat && recovery.look_up;
        let retry_after = retry_after.unwrap_or_default();

        self.history.retry.attempts_spent += u32::from(pause.is_none());
        if look_up || arrival == Arrival::Unknown {
            self.doubt_call();
        }

        if look_up {
            self.outcome.last_failure = Some(failure);
            self.history.retry.list_after_ms = (now + policy.settle).timestamp_millis();
            self.wait(now, Stage::InDoubt, policy.settle.max(retry_after));
        } else if arrival == Arrival::Unknown && must_not_repeat && !recovery.resend {
            self.fail_step(now, failure);
        } else if let Some(reason) = pause {
            self.outcome.last_failure = Some(failure);
            let stage = match reason {
                PauseReason::Outage => Stage::HeldByOutage,
                PauseReason::Credentials => Stage::HeldByCredentials,
            };
            self.wait(now, stage, retry_after);
        } else {
            let backoff = Policy::backoff(self.history.retry.attempts_spent).max(retry_after);
            self.retry_or_fail(now, failure, backoff, policy);
        }
        Ok(())
    }

    /// Ends the job for a cause that is not the OPCO's answer to a call, such as an unreadable payload.
    pub fn fail(&mut self, now: Time, cause: Failure) -> Moved {
        self.require("fail", !self.state().is_final())?;
        if self.stage() == Stage::Calling {
            self.doubt_call();
        }
        self.fail_step(now, cause);
        Ok(())
    }

    /// A look-up, or a reply that came late, shows that a call in doubt did arrive.
    pub fn recover(&mut self, now: Time, result: String) -> Moved {
        let is_waiting = self.stage() == Stage::InDoubt || self.is_ready_to_call();
        self.require("recover a call", is_waiting && self.doubted_call_at().is_some())?;
        self.complete_step(now, result, true);
        Ok(())
    }

    /// A complete listing, begun at `listed_at`, does not show the call. It takes two such listings
    /// to retry, since nobody knows how soon a write shows in the OPCO's reads.
    pub fn note_absent(&mut self, now: Time, listed_at: Time, policy: &Policy) -> Moved {
        self.require("note an absence", self.stage() == Stage::InDoubt)?;
        let retry = &mut self.history.retry;
        retry.empty_listings += 1;
        if retry.empty_listings < 2 {
            retry.list_after_ms = (listed_at + policy.settle).timestamp_millis();
            self.due_at = Some(listed_at + policy.settle);
            return Ok(());
        }
        retry.may_have_arrived = false;
        let failure = self.outcome.last_failure.take().unwrap_or_default();
        self.retry_or_fail(now, failure, Duration::ZERO, policy);
        Ok(())
    }

    /// The look-up cannot tell whether the call arrived.
    pub fn note_undecided(
        &mut self,
        now: Time,
        why: String,
        recovery: RecoveryOptions,
        policy: &Policy,
    ) -> Moved {
        self.require("give up a look-up", self.stage() == Stage::InDoubt)?;
        let mut failure = self.outcome.last_failure.take().unwrap_or_default();
        failure.details.push(Detail::new("", why));
        if recovery.resend {
            self.retry_or_fail(now, failure, Duration::ZERO, policy);
        } else {
            self.fail_step(now, failure);
        }
        Ok(())
    }

    /// Schedules a look-up that failed once more, and says whether it did. `passing` is the least
    /// wait for a fault that should pass by itself, such as an outage; any other gets few tries.
    pub fn retry_look_up(&mut self, now: Time, passing: Option<Duration>, policy: &Policy) -> Moved<bool> {
        self.require("retry a look-up", self.stage() == Stage::InDoubt)?;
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
            | Stage::HeldByOutage
            | Stage::HeldByCredentials
            | Stage::Syncing => {
                self.enter(now, Stage::Cancelled, |_| ());
                Ok(())
            }
        }
    }

    /// A person found that the call of an unresolved job did arrive, and gave its numbers.
    pub fn resolve_arrived(&mut self, now: Time, result: String) -> Moved {
        self.require("be resolved", self.is_unresolved())?;
        self.complete_step(now, result, true);
        Ok(())
    }

    /// A person found that the call of an unresolved job did not arrive.
    pub fn resolve_resend(&mut self, now: Time) -> Moved {
        self.require("be resolved", self.is_unresolved())?;
        let doubted_call_ms = self.history.retry.doubted_call_ms;
        self.enter(now, Stage::Queued, |_| ());
        self.reset_retries(now);
        // Kept, so that a success that reached its worker late still stops the second call.
        self.history.retry.doubted_call_ms = doubted_call_ms;
        Ok(())
    }

    /// In a new job, marks as completed the steps that `earlier` delivered. Gives a fault for each
    /// such step that the new request leaves out or changes, since the change would never reach the
    /// OPCO. A job with faults must not be stored.
    pub fn take_over(&mut self, earlier: &Self) -> Moved<Vec<Detail>> {
        self.require("take over another job", self.history.changes.is_empty())?;
        let mut faults = Vec::new();
        for (from, delivered) in earlier.history.steps.iter().enumerate() {
            let Some(result) = earlier.outcome.result(from) else { continue };
            let open = |&step: &usize| self.outcome.result(step).is_none();
            let mut steps = (0..self.history.steps.len()).filter(open);
            if let Some(step) = steps.find(|&step| self.history.steps[step].has_same_content(delivered)) {
                let done = earlier.history.latest(from, earlier.revision());
                let at_ms = self.created_at().timestamp_millis();
                self.history.record(Change { revision: 1, at_ms, step: step as u32, calls: 0, ..done });
                self.outcome.results.insert(step as u32, result.to_owned());
            } else if delivered.kind() != Kind::Document {
                // If the step were left out it would be forgotten, and a third request could send it again.
                let message = "already reached the OPCO, so it must be repeated, unchanged";
                faults.push(Detail::new(delivered.kind().name(), message));
            }
        }
        if faults.is_empty() && self.state() == State::Completed {
            faults.push(Detail::new("resumes", "that job already delivered everything in this request"));
        }
        Ok(faults)
    }
}

/// The parts that the moves are made of. They check no stage.
impl Job {
    pub(super) fn require(&self, action: &'static str, is_allowed: bool) -> Moved {
        if is_allowed { Ok(()) } else { Err(IllegalMove { action, stage: self.stage() }) }
    }

    fn is_ready_to_call(&self) -> bool {
        match self.stage() {
            Stage::Queued | Stage::Retrying | Stage::HeldByOutage | Stage::HeldByCredentials => {
                !self.job_type().is_sync()
            }
            Stage::Calling
            | Stage::InDoubt
            | Stage::AwaitingDeca
            | Stage::Completed
            | Stage::Failed
            | Stage::Cancelled
            | Stage::Syncing => false,
        }
    }

    /// Records that the call under way may have arrived.
    fn doubt_call(&mut self) {
        let left_at = self.history.latest(self.step(), self.revision()).at_ms;
        let retry = &mut self.history.retry;
        retry.may_have_arrived = true;
        retry.doubted_call_ms.get_or_insert(left_at);
        (retry.empty_listings, retry.failed_reads) = (0, 0);
    }

    pub(super) fn complete_step(&mut self, now: Time, result: String, recovered: bool) {
        let step = self.step();
        let change = self.enter(now, Stage::Completed, |change| change.recovered = recovered);
        // A convention with no call of its own travelled in this one.
        if self.history.steps.get(step + 1).is_some_and(|next| next.call.is_none()) {
            self.history.record(Change { step: change.step + 1, calls: 0, ..change });
            self.outcome.results.insert(change.step + 1, result.clone());
        }
        self.outcome.results.insert(change.step, result);
        self.reset_retries(now);
    }

    /// A step that may have arrived fails as `OUTCOME_UNKNOWN` whatever `cause` is: any other code
    /// would invite the caller to send it again.
    pub(super) fn fail_step(&mut self, now: Time, cause: Failure) {
        let failure = if self.history.retry.may_have_arrived && self.call().spec().must_not_repeat {
            let message = format!(
                "The {} may have reached the OPCO. Do not resubmit it: check with the OPCO, then resolve this job.",
                self.step_name(self.step())
            );
            let mut failure = Failure::new(FailureCode::OutcomeUnknown, message);
            failure.details = [Detail::new("", cause.message)].into_iter().chain(cause.details).collect();
            failure
        } else {
            cause
        };
        let change = self.enter(now, Stage::Failed, |_| ());
        self.outcome.last_failure = None;
        self.outcome.failures.insert(change.revision, failure);
    }

    pub(super) fn retry_read(&mut self, now: Time, passing: Option<Duration>, policy: &Policy) -> bool {
        let since = self.history.time_of(self.revision()).unwrap_or(self.created_at());
        let waited = (now - since).to_std().unwrap_or_default();
        let retry = &mut self.history.retry;
        retry.failed_reads += u32::from(passing.is_none());
        let again = retry.failed_reads < policy.attempts && waited < policy.outage_patience;
        if again {
            let gap = (waited / 4).max(Policy::backoff(retry.failed_reads)).min(LONGEST_READ_GAP);
            self.due_at = Some(now + gap.max(passing.unwrap_or_default()));
        }
        again
    }

    fn retry_or_fail(&mut self, now: Time, failure: Failure, delay: Duration, policy: &Policy) {
        if self.history.retry.attempts_spent >= policy.attempts {
            self.fail_step(now, failure);
        } else {
            self.outcome.last_failure = Some(failure);
            self.wait(now, Stage::Retrying, delay);
        }
    }

    fn wait(&mut self, now: Time, stage: Stage, delay: Duration) {
        self.enter(now, stage, |_| ());
        self.due_at = (!delay.is_zero()).then(|| now + delay);
    }

    /// How long ago the present step could first be tried.
    fn waited(&self, now: Time) -> Duration {
        let since = self.history.retry.since_ms.and_then(DateTime::from_timestamp_millis);
        (now - since.unwrap_or(self.created_at())).to_std().unwrap_or_default()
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
