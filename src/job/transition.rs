//! The parts that every file of moves is built from. Only `require` checks a stage.

use std::time::Duration;

use super::{
    Change, Detail, Failure, FailureCode, Job, PauseReason, Policy, Stage, Time, history::RetryState,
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
    pub(super) fn note_held(&mut self, reason: PauseReason, now: Time, policy: &Policy) -> bool {
        let since = &mut self.history.retry.held_since_ms;
        if matches!(reason, PauseReason::Credentials | PauseReason::ApiKey) {
            *since = None;
            return true;
        }
        *since.get_or_insert(now.timestamp_millis()) > (now - policy.outage_patience).timestamp_millis()
    }

    /// How long ago the present step could first be tried.
    pub(super) fn waited(&self, now: Time) -> Duration {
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
