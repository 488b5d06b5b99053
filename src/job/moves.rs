//! The moves around a call. `doubt.rs` has those of a call that may have arrived, and `repeat.rs` those
//! of a job that repeats another.
//!
//! A move changes the job in memory, and counts once the store has written it under the job's
//! fence. A move that its stage does not allow is refused, and changes nothing.

use std::time::Duration;

use uuid::Uuid;

use super::{Failure, FailureCode, Job, Kind, Policy, Stage, Time, transition::Moved};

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
        self.forget_unsent_call();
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
        self.note_lost_call(&failure);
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
            self.note_lost_call(&cause);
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
