//! Every legal move of a job. A move changes the job in memory; it counts once the store has
//! written it under the job's fence.

use std::time::Duration;

use chrono::DateTime;
use uuid::Uuid;

use super::{
    Change, Detail, Failure, FailureCode, Job, Kind, Policy, Stage, State, Time, history::RetryState,
};

/// The longest gap between two tries of a read, so that work resumes soon after an outage.
const LONGEST_READ_GAP: Duration = Duration::from_secs(10);

/// Whether a failed call may have been stored by the OPCO all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    No,
    /// The OPCO reported an error of its own.
    Unlikely,
    Unknown,
}

/// A fault of the whole lane, for which no job should pay.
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
    pub hold: Option<PauseReason>,
}

/// What can be done at this OPCO about a call that may have arrived.
#[derive(Clone, Copy)]
pub struct RecoveryOptions {
    pub look_up: bool,
    /// The operator prefers a possible duplicate to a job that waits for a person.
    pub resend: bool,
}

impl Job {
    /// The claim, which is also the record that the call may have left.
    pub fn begin_call(&mut self, now: Time, holder: Uuid) {
        self.enter(now, Stage::Calling, |change| change.calls += 1);
        self.holder = Some(holder);
    }

    /// Takes back a claim whose call surely did not leave.
    pub fn withdraw_call(&mut self, now: Time) {
        self.enter(now, Stage::Queued, |change| change.calls -= 1);
    }

    pub fn complete_step(&mut self, now: Time, result: String, recovered: bool) {
        let step = self.step();
        let change = self.enter(now, Stage::Completed, |change| change.recovered = recovered);
        if self.history.steps.get(step + 1).is_some_and(|next| next.call.is_none()) {
            self.history.record(Change { step: change.step + 1, calls: 0, ..change });
            self.outcome.results.insert(change.step + 1, result.clone());
        }
        self.outcome.results.insert(change.step, result);
        self.reset_retries(now);
    }

    /// A step that may have arrived fails as `OUTCOME_UNKNOWN` whatever came after: any other
    /// code would invite the caller to send it again.
    pub fn fail(&mut self, now: Time, cause: Failure) {
        let failure = if self.history.retry.may_have_arrived && self.call().must_not_repeat() {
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

    pub fn fail_call(
        &mut self,
        now: Time,
        last_failure: RetryableFailure,
        recovery: RecoveryOptions,
        policy: &Policy,
    ) {
        let RetryableFailure { failure, arrival, retry_after, hold } = last_failure;
        let hold = hold
            .filter(|&hold| hold == PauseReason::Credentials || self.waited(now) < policy.outage_patience);
        let look_up = arrival != Arrival::No && self.call().must_not_repeat() && recovery.look_up;
        let left_at = self.history.latest(self.step(), self.history.revision()).at_ms;
        let retry_after = retry_after.unwrap_or_default();

        let retry = &mut self.history.retry;
        retry.attempts_spent += u32::from(hold.is_none());
        if look_up || arrival == Arrival::Unknown {
            retry.may_have_arrived = true;
            retry.doubted_call_ms.get_or_insert(left_at);
            (retry.empty_listings, retry.failed_reads) = (0, 0);
        }

        if look_up {
            self.outcome.last_failure = Some(failure);
            self.history.retry.list_after_ms = (now + policy.settle).timestamp_millis();
            self.wait(now, Stage::InDoubt, policy.settle.max(retry_after));
        } else if arrival == Arrival::Unknown && self.call().must_not_repeat() && !recovery.resend {
            self.fail(now, failure);
        } else if let Some(hold) = hold {
            self.outcome.last_failure = Some(failure);
            let stage =
                if hold == PauseReason::Outage { Stage::HeldByOutage } else { Stage::HeldByCredentials };
            self.wait(now, stage, retry_after);
        } else {
            let pause = Policy::backoff(self.history.retry.attempts_spent).max(retry_after);
            self.retry_or_fail(now, failure, pause, policy);
        }
    }

    /// A complete listing, begun at `listed_at`, does not hold the call. One is not enough, since
    /// nobody knows how soon a write shows in the reads.
    pub fn note_absent(&mut self, now: Time, listed_at: Time, policy: &Policy) {
        let retry = &mut self.history.retry;
        retry.empty_listings += 1;
        if retry.empty_listings < 2 {
            retry.list_after_ms = (listed_at + policy.settle).timestamp_millis();
            self.due_at = Some(listed_at + policy.settle);
            return;
        }
        retry.may_have_arrived = false;
        let failure = self.outcome.last_failure.take().unwrap_or_default();
        self.retry_or_fail(now, failure, Duration::ZERO, policy);
    }

    /// The look-up cannot tell whether the call arrived.
    pub fn note_undecided(&mut self, now: Time, why: String, recovery: RecoveryOptions, policy: &Policy) {
        let mut failure = self.outcome.last_failure.take().unwrap_or_default();
        failure.details.push(Detail::new("", why));
        if recovery.resend {
            self.retry_or_fail(now, failure, Duration::ZERO, policy);
        } else {
            self.fail(now, failure);
        }
    }

    /// Schedules a failed look-up again and says whether it did. `passing` faults, such as an
    /// outage, get far more patience than refusals.
    pub fn retry_read(&mut self, now: Time, passing: bool, at_least: Duration, policy: &Policy) -> bool {
        let since = self.history.time_of(self.history.revision()).unwrap_or(self.created_at);
        let waited = (now - since).to_std().unwrap_or_default();
        let retry = &mut self.history.retry;
        retry.failed_reads += u32::from(!passing);
        let again = retry.failed_reads < policy.attempts && waited < policy.outage_patience;
        if again {
            let pause = (waited / 4).max(Policy::backoff(retry.failed_reads)).min(LONGEST_READ_GAP);
            self.due_at = Some(now + pause.max(at_least));
        }
        again
    }

    /// The OPCO has not assigned the dossier's numbers yet. Polls add no revision.
    pub fn await_deca(&mut self, now: Time, policy: &Policy) {
        let waited = self.waited(now);
        if waited >= policy.deca_patience {
            let patience = humantime::format_duration(policy.deca_patience);
            let message = format!("The OPCO assigned no DECA number to the dossier within {patience}.");
            self.fail(now, Failure::new(FailureCode::NotReady, message));
        } else if self.stage() == Stage::AwaitingDeca {
            self.due_at = Some(now + policy.deca_gap(waited));
        } else {
            self.wait(now, Stage::AwaitingDeca, policy.deca_gap(waited));
        }
    }

    /// The dossier's numbers were read back, so the step can take its turn.
    pub fn learn_numbers(&mut self, now: Time, numbers: String) {
        self.outcome.numbers_read = Some(numbers);
        if self.stage() == Stage::AwaitingDeca {
            self.enter(now, Stage::Queued, |_| ());
            self.reset_retries(now);
        }
    }

    /// The error says why the job cannot be cancelled.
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

    /// A person found that the call of an unresolved job did not arrive.
    pub fn resend(&mut self, now: Time) {
        let doubted_call_ms = self.history.retry.doubted_call_ms;
        self.enter(now, Stage::Queued, |_| ());
        self.reset_retries(now);
        // A success that reached its worker late must still stop the second call.
        self.history.retry.doubted_call_ms = doubted_call_ms;
    }

    /// Marks as completed, in a new job, the steps that `earlier` delivered. The error lists those
    /// that the new request leaves out or changes, since the change would never reach the OPCO.
    pub fn take_over(&mut self, earlier: &Self) -> Result<(), Vec<Detail>> {
        let mut changed = Vec::new();
        for (from, delivered) in earlier.history.steps.iter().enumerate() {
            let Some(result) = earlier.outcome.result(from) else { continue };
            let open = |&step: &usize| self.outcome.result(step).is_none();
            let mut steps = (0..self.history.steps.len()).filter(open);
            if let Some(step) = steps.find(|&step| self.history.steps[step].has_same_content(delivered)) {
                let done = earlier.history.latest(from, earlier.history.revision());
                let at_ms = self.created_at.timestamp_millis();
                self.history.record(Change { revision: 1, at_ms, step: step as u32, calls: 0, ..done });
                self.outcome.results.insert(step as u32, result.to_owned());
            } else if delivered.kind() != Kind::Document {
                // Left out, it would be forgotten, and a third request could send it again.
                let message = "already reached the OPCO, so it must be repeated, unchanged";
                changed.push(Detail::new(delivered.kind().name(), message));
            }
        }
        if changed.is_empty() && self.state() == State::Completed {
            changed.push(Detail::new("resumes", "that job already delivered everything in this request"));
        }
        if changed.is_empty() { Ok(()) } else { Err(changed) }
    }

    /// When the first call of this step whose outcome was unknown left.
    pub fn doubted_call_at(&self) -> Option<Time> {
        self.history.retry.doubted_call_ms.and_then(DateTime::from_timestamp_millis)
    }

    fn retry_or_fail(&mut self, now: Time, failure: Failure, pause: Duration, policy: &Policy) {
        if self.history.retry.attempts_spent >= policy.attempts {
            self.fail(now, failure);
        } else {
            self.outcome.last_failure = Some(failure);
            self.wait(now, Stage::Retrying, pause);
        }
    }

    fn wait(&mut self, now: Time, stage: Stage, pause: Duration) {
        self.enter(now, stage, |_| ());
        self.due_at = (!pause.is_zero()).then(|| now + pause);
    }

    fn waited(&self, now: Time) -> Duration {
        let since = self.history.retry.since_ms.and_then(DateTime::from_timestamp_millis);
        (now - since.unwrap_or(self.created_at)).to_std().unwrap_or_default()
    }

    pub(super) fn reset_retries(&mut self, now: Time) {
        self.history.retry = RetryState { since_ms: Some(now.timestamp_millis()), ..RetryState::default() };
        self.outcome.last_failure = None;
    }

    pub(super) fn enter(&mut self, now: Time, stage: Stage, adjust: impl FnOnce(&mut Change)) -> Change {
        let revision = self.history.revision();
        let mut change = Change {
            revision: revision + 1,
            at_ms: now.timestamp_millis(),
            stage: stage.into(),
            ..self.history.latest(self.step(), revision)
        };
        adjust(&mut change);
        self.history.record(change);
        (self.holder, self.due_at) = (None, None);
        change
    }
}
