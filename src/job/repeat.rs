//! The moves of a job that repeats another: it waits for it, takes its results, or starts it again.

use uuid::Uuid;

use super::{Change, Detail, Failure, FailureCode, Job, Kind, Stage, State, Time, transition::Moved};

/// What the OPCO already holds in place of a step.
pub struct Original {
    /// Its numbers, as JSON text.
    pub numbers: String,
    /// The job that delivered it. None if it is known only from reads.
    pub job: Option<Uuid>,
    /// Set if another tenant delivered it. The OPCO shows it to this tenant's key, so both are one CFA.
    pub other_tenant: Option<Uuid>,
}

impl Job {
    /// Lets the job send paperwork that the register shows as delivered.
    pub fn allowing_duplicates(mut self, allowed: bool) -> Self {
        self.history.allows_duplicates = allowed;
        self
    }

    /// Whether the step is sent whatever the register shows, as its caller or a person has asked.
    pub fn skips_check(&self) -> bool {
        self.history.allows_duplicates || self.history.retry.is_cleared
    }

    /// The identity that the present step has claimed, or waits to claim.
    pub fn claimed_identity(&self) -> Option<Uuid> {
        Uuid::from_slice(&self.history.retry.identity).ok().filter(|_| !self.is_done_with_payload())
    }

    /// The identity whose claim the moves since the last write have given up.
    pub fn released_identity(&self) -> Option<Uuid> {
        self.stored_identity.filter(|&stored| self.claimed_identity() != Some(stored))
    }

    /// Names the paperwork of the present step, for the write that takes its claim.
    pub fn note_identity(&mut self, identity: Uuid) {
        self.history.retry.identity = identity.into();
    }

    /// Job `earlier` is sending the same paperwork, or may have.
    pub fn await_earlier_job(&mut self, now: Time, identity: Uuid, earlier: Uuid) -> Moved {
        self.require("wait for an earlier job", self.is_ready_to_call())?;
        self.note_identity(identity);
        self.outcome.last_failure =
            Some(Failure { message: format!("It is job {earlier}."), ..Failure::default() });
        self.enter(now, Stage::AwaitingEarlierJob, |_| ());
        Ok(())
    }

    /// Completes the step with no call, since the OPCO holds the same paperwork.
    pub fn complete_as_duplicate(&mut self, now: Time, original: Original) -> Moved {
        self.require("complete as a duplicate", self.is_ready_to_call())?;
        let Original { numbers, job, other_tenant } = original;
        let step = self.complete_step(now, numbers, job.is_none()).step;
        self.outcome.duplicate_of.extend(job.map(|job| (step, job.to_string())));
        if let Some(tenant) = other_tenant {
            self.outcome.same_cfa = tenant.into();
        }
        Ok(())
    }

    /// Fails a step that repeats other paperwork with changes. The job then cites that paperwork's `number`,
    /// so that it is erased with it.
    pub fn fail_as_repeat(&mut self, now: Time, failure: Failure, number: Option<String>) -> Moved {
        let kind = self.call().spec().kind;
        self.fail(now, failure)?;
        let cited = self.outcome.cited.get_or_insert_default();
        let numbers = if kind == Kind::Dossier { &mut cited.dossiers } else { &mut cited.factures };
        numbers.extend(number);
        Ok(())
    }

    /// Whether `tenant` is this job's, or has been shown to be the same CFA under another key.
    pub fn is_same_cfa(&self, tenant: Uuid) -> bool {
        tenant == self.tenant() || self.outcome.same_cfa == tenant.as_bytes()
    }

    /// Whether the same request, under the job's idempotency key, starts it again.
    pub fn can_restart(&self) -> bool {
        let may_pass = |failure: &Failure| {
            !matches!(failure.code(), FailureCode::OpcoRejected | FailureCode::OutcomeUnknown)
        };
        !self.job_type().is_sync()
            && !self.history.retry.may_have_arrived
            && self.failure().is_some_and(may_pass)
    }

    /// Queues the failed step again. `repeat` was made from the same request, and brings the payloads.
    pub fn restart(&mut self, now: Time, repeat: &Self) -> Moved {
        self.require("restart", self.can_restart() && self.is_same_request(repeat))?;
        // The OPCO's calls may have been configured otherwise since.
        for (step, repeated) in self.history.steps.iter_mut().zip(&repeat.history.steps) {
            step.call = repeated.call;
        }
        // What the reads showed was not enough, and may have changed.
        if self.failure().is_some_and(|failure| failure.code() == FailureCode::NotReady) {
            self.outcome.numbers_read.clone_from(&repeat.outcome.numbers_read);
        }
        self.history.allows_duplicates = repeat.history.allows_duplicates;
        self.outcome.cited.clone_from(&repeat.outcome.cited);
        self.enter(now, Stage::Queued, |_| ());
        self.reset_retries(now);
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
