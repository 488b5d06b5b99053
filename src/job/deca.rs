//! The moves of a step that waits for numbers which the OPCO has yet to give its dossier.

use std::time::Duration;

use super::{Failure, FailureCode, Job, Policy, Stage, Time, transition::Moved};

/// The least wait between two looks, however old the listing that the first one used.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

impl Job {
    /// The numbers were missing as of `as_of`, so they are looked for again after `at_least` or longer. Only
    /// the first such wait adds a revision.
    pub fn await_deca(&mut self, now: Time, as_of: Time, at_least: Duration, policy: &Policy) -> Moved {
        self.require("wait for DECA", self.is_ready_to_call() || self.stage() == Stage::AwaitingDeca)?;
        if self.is_out_of_deca_patience(as_of, policy) {
            let patience = humantime::format_duration(policy.deca_patience);
            let message =
                format!("The OPCO did not give the dossier its DECA number or instalment within {patience}.");
            self.fail_step(now, Failure::new(FailureCode::NotReady, message));
            return Ok(());
        }
        if self.stage() != Stage::AwaitingDeca {
            self.enter(now, Stage::AwaitingDeca, |_| ());
        }
        // Counted from the listing, so that the jobs which shared it come due together and share the next.
        let next =
            (as_of + policy.deca_gap(self.waited(as_of))).min(self.step_since() + policy.deca_patience);
        self.due_at = Some(next.max(now + at_least.max(SHORTEST_WAIT.min(policy.deca_poll))));
        self.history.retry.list_after_ms = as_of.timestamp_millis() + 1;
        Ok(())
    }

    pub fn is_out_of_deca_patience(&self, now: Time, policy: &Policy) -> bool {
        self.waited(now) >= policy.deca_patience
    }

    /// A listing can show the step something new only if it began after this.
    pub fn deca_listing_after(&self, now: Time, policy: &Policy) -> Time {
        let oldest = now - (self.waited(now) / 3).min(policy.deca_poll);
        oldest.max(self.list_after())
    }

    /// Keeps what the request or a read says of the job's dossier, as JSON text.
    pub fn note_dossier(&mut self, facts: String) {
        self.outcome.numbers_read = Some(facts);
    }

    /// The OPCO has given a number that the step lacked, so the step is tried again.
    pub fn end_deca_wait(&mut self, now: Time) -> Moved {
        self.require("end a wait for DECA", self.is_ready_to_call() || self.stage() == Stage::AwaitingDeca)?;
        if self.stage() == Stage::AwaitingDeca {
            self.enter(now, Stage::Queued, |_| ());
            self.reset_retries(now);
        }
        Ok(())
    }
}
