//! The moves of a step whose call may have arrived: its look-up, and a person's decision.

use std::time::Duration;

use chrono::DateTime;
use uuid::Uuid;

use super::{
    ActionType, Detail, Failure, FailureCode, Job, Policy, RecoveryOptions, Stage, Time, transition::Moved,
};

/// The longest gap between two listings of one look-up.
const LONGEST_LISTING_GAP: Duration = Duration::from_hours(1);

/// What a complete listing, which does not show the call, did show.
pub enum Finding {
    /// Nothing like it. A witness is a record that the tenant sent after the call, and so shows that the
    /// OPCO's lists have caught up with the call.
    Nothing { has_witness: bool },
    /// Something that may or may not be it, as this text says.
    Unclear(String),
}

/// A person's decision about a call that may have arrived.
#[derive(Clone)]
pub enum Resolution {
    /// With the numbers that the OPCO shows, as a JSON object.
    Arrived(String),
    Resend,
    /// It did not arrive, and is not to be sent.
    Abandon,
}

impl Resolution {
    pub fn action_type(&self) -> ActionType {
        match self {
            Self::Arrived(_) => ActionType::ResolveArrived,
            Self::Resend => ActionType::ResolveResend,
            Self::Abandon => ActionType::ResolveAbandon,
        }
    }
}

impl Job {
    /// Whether the step waits for a look-up or a person to say if its call arrived.
    pub fn is_in_doubt(&self) -> bool {
        self.stage() == Stage::InDoubt || self.is_unresolved()
    }

    /// When the step entered its present stage. For one in doubt, its call had ended by then.
    pub fn stage_since(&self) -> Time {
        self.history.time_of(self.revision()).unwrap_or(self.created_at())
    }

    /// A look-up counts only a listing that began after this.
    pub fn list_after(&self) -> Time {
        DateTime::from_timestamp_millis(self.history.retry.list_after_ms).unwrap_or_default()
    }

    /// A look-up, or a reply that came late, shows that a call in doubt did arrive.
    pub fn recover(&mut self, now: Time, result: String) -> Moved {
        let is_waiting = self.is_in_doubt() || self.is_ready_to_call();
        self.require("recover a call", is_waiting && self.doubted_call_at().is_some())?;
        self.complete_sent_step(now, result, true);
        Ok(())
    }

    /// Weighs a complete listing, begun at `listed_at`. One listing decides nothing, since nobody knows
    /// how soon a write shows in an OPCO's lists.
    pub fn note_listing(
        &mut self,
        now: Time,
        listed_at: Time,
        finding: Finding,
        recovery: RecoveryOptions,
        policy: &Policy,
    ) -> Moved {
        self.require("note a listing", self.stage() == Stage::InDoubt)?;
        let since = self.stage_since();
        let retry = &mut self.history.retry;
        (retry.listings, retry.failed_reads) = (retry.listings + 1, 0);
        let absent_at = since + policy.absent_after;
        match finding {
            _ if retry.listings < 2 => self.list_again(listed_at + policy.settle),
            Finding::Unclear(why) => return self.give_up_look_up(now, why, recovery, policy),
            // A rejected resend needs no witness of its own if a look-up, and not a person, had allowed it.
            Finding::Nothing { has_witness }
                if has_witness || (retry.was_rejected && !retry.is_cleared) || listed_at >= absent_at =>
            {
                retry.may_have_arrived = false;
                let failure = self.outcome.last_failure.take().unwrap_or_default();
                if retry.was_rejected {
                    self.fail_step(now, failure);
                } else {
                    self.retry_or_fail(now, failure, Duration::ZERO, policy);
                }
            }
            Finding::Nothing { .. } => {
                let gap = ((listed_at - since).to_std().unwrap_or_default() / 2).min(LONGEST_LISTING_GAP);
                self.list_again((listed_at + gap).min(absent_at).max(listed_at + policy.settle));
            }
        }
        Ok(())
    }

    /// The look-up cannot tell whether the call arrived.
    pub fn give_up_look_up(
        &mut self,
        now: Time,
        why: String,
        recovery: RecoveryOptions,
        policy: &Policy,
    ) -> Moved {
        self.require("give up a look-up", self.stage() == Stage::InDoubt)?;
        let mut failure = self.outcome.last_failure.take().unwrap_or_default();
        failure.details.push(Detail::new("", why));
        if recovery.resend && !self.history.retry.was_rejected {
            self.history.retry.is_cleared = true;
            self.retry_or_fail(now, failure, Duration::ZERO, policy);
        } else {
            self.fail_step(now, failure);
        }
        Ok(())
    }

    pub fn resolve(&mut self, now: Time, resolution: Resolution, note: String) -> Moved {
        self.require("be resolved", self.is_in_doubt())?;
        match resolution {
            Resolution::Arrived(result) => self.complete_sent_step(now, result, true),
            Resolution::Resend => {
                let doubted_call_ms = self.history.retry.doubted_call_ms;
                self.enter(now, Stage::Queued, |_| ());
                self.renew_attempts(now);
                // The time is kept, so that a success that reached its worker late still stops the second call.
                (self.history.retry.doubted_call_ms, self.history.retry.is_cleared) = (doubted_call_ms, true);
            }
            Resolution::Abandon => {
                self.enter(now, Stage::Cancelled, |_| ());
                self.reset_retries(now);
            }
        }
        self.outcome.notes.insert(self.revision(), note);
        Ok(())
    }

    /// The database was restored from a backup, so any step that is open in it may have been sent since.
    pub fn note_restored(&mut self, now: Time, policy: &Policy) -> Moved {
        self.require("be restored", !self.job_type().is_sync() && !self.is_done_with_payload())?;
        let has_left = self.stage() == Stage::Calling || self.is_in_doubt();
        let present = self.step();
        for (step, spec) in self.history.steps.iter_mut().enumerate() {
            if self.outcome.result(step).is_none() && !(has_left && step == present) {
                spec.may_have_left = spec.call.is_some() && spec.call().spec().must_not_repeat;
            }
        }
        if self.stage() == Stage::InDoubt {
            // Its listings so far say nothing of a call that it may have made after them.
            self.await_look_up(now, Duration::ZERO, policy);
        }
        Ok(())
    }

    /// Version 0.1.0 took a server error other than a 503 to show that nothing was stored. Puts a step that
    /// last met one in doubt, and says whether it did.
    pub fn doubt_trusted_server_error(&mut self) -> bool {
        let status =
            |failure: &Failure| failure.message.strip_prefix("The OPCO answered ")?.get(..3)?.parse().ok();
        let status = self.failure().or(self.outcome.last_failure.as_ref()).and_then(status);
        let is_doubted = matches!(status, Some(500..=502 | 504..600u16))
            && (self.is_ready_to_call() || self.can_restart())
            && self.call().spec().must_not_repeat;
        let step = self.step();
        self.history.steps[step].may_have_left |= is_doubted;
        is_doubted
    }

    /// Whether the present step may have been sent by a call of which its history has no record.
    pub fn may_have_left(&self) -> bool {
        self.history.steps[self.step()].may_have_left
    }

    /// Takes the claim of such a step, and treats it as a call whose outcome is unknown.
    pub fn doubt_erased_call(
        &mut self,
        now: Time,
        identity: Uuid,
        recovery: RecoveryOptions,
        policy: &Policy,
    ) -> Moved {
        self.require("doubt an erased call", self.is_ready_to_call() && self.may_have_left())?;
        let step = self.step();
        self.history.steps[step].may_have_left = false;
        self.note_identity(identity);
        self.doubt_call(self.created_at());
        let message = "It may have been sent before the relay was upgraded, or its database restored.";
        let failure = Failure::new(FailureCode::WorkerLost, message);
        if recovery.look_up {
            self.outcome.last_failure = Some(failure);
            self.await_look_up(now, Duration::ZERO, policy);
        } else if recovery.resend {
            self.retry_or_fail(now, failure, Duration::ZERO, policy);
        } else {
            self.fail_step(now, failure);
        }
        Ok(())
    }

    /// Records that a call which left at `left_at` may have arrived.
    pub(super) fn doubt_call(&mut self, left_at: Time) {
        let retry = &mut self.history.retry;
        retry.may_have_arrived = true;
        retry.doubted_call_ms.get_or_insert(left_at.timestamp_millis());
    }

    pub(super) fn await_look_up(&mut self, now: Time, at_least: Duration, policy: &Policy) {
        self.wait(now, Stage::InDoubt, policy.settle.max(at_least));
        let retry = &mut self.history.retry;
        (retry.listings, retry.failed_reads) = (0, 0);
        retry.list_after_ms = (now + policy.settle).timestamp_millis();
    }

    fn list_again(&mut self, at: Time) {
        (self.history.retry.list_after_ms, self.due_at) = (at.timestamp_millis(), Some(at));
    }
}
