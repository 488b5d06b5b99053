//! What keeps a write from being risked: a route that is held, a key that is refused, an OPCO that is down.

use std::time::Duration;

use super::{Execution, Halt, Next};
use crate::{
    job::{Failure, Job, PauseReason},
    opco::{KeyVerdict, ReadError, SlotSource},
    service::{
        dispatch::{Part, Signal},
        store::Work,
    },
};

/// A lane that has had no answer for this long reads before it writes.
const QUIET_AFTER: Duration = Duration::from_secs(10);
/// The same, for a write that would need a person if its reply were lost.
const QUIET_AFTER_IF_COSTLY: Duration = Duration::from_secs(1);

impl Execution<'_> {
    /// Whether the write can go with no further thought, as nearly all do.
    pub(super) fn is_clear_to_write(&self, job: &Job) -> bool {
        !self.is_route_held(job) && !self.is_key_held(job.tenant()) && !self.must_read_first(job)
    }

    /// Gives what to do with the job instead, if its write must not go now.
    pub(super) async fn preflight(&mut self, work: &mut Work) -> Result<Option<Next>, Halt> {
        let (api_key, job) = (self.relay.store.api_key(work)?, &mut work.job);
        let (is_route_held, is_key_held) = (self.is_route_held(job), self.is_key_held(job.tenant()));
        if is_key_held {
            match self.try_key(job.tenant(), &api_key).await? {
                Ok(KeyVerdict::Accepted) | Err(ReadError::Unsupported) => {}
                verdict => {
                    if let Err(error) = verdict {
                        self.blame_read(job, &api_key, &error).await?;
                    }
                    return self.hold(job, PauseReason::ApiKey, None).await.map(Some);
                }
            }
        }
        if is_route_held {
            if self.is_lane_probe() {
                // It may not write, so the route's own probes must find out whether writes work.
                if let Err((reason, failure)) = self.probe(&api_key).await {
                    return self.hold(job, reason, Some(failure)).await.map(Some);
                }
                self.lane.signal(Signal::SeemsUp);
            }
            return self.hold(job, PauseReason::Outage, None).await.map(Some);
        }
        if !is_key_held && let Err((reason, failure)) = self.probe(&api_key).await {
            return self.hold(job, reason, Some(failure)).await.map(Some);
        }
        // A new slot, or the jobs that waited for one read would all write at once.
        self.slot = None;
        self.slot = self.lane.next().await;
        Ok(self.slot.is_none().then_some(Next::Requeue))
    }

    fn is_route_held(&self, job: &Job) -> bool {
        let route = Part::Route(job.call());
        self.probe != Some(route) && job.is_ready_to_call() && self.lane.hold_of(route).is_some()
    }

    fn is_lane_probe(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.is_lane_probe)
    }

    fn must_read_first(&self, job: &Job) -> bool {
        // A step that waits for a number is not about to write.
        let slot = self.slot.as_ref().filter(|_| job.is_ready_to_call());
        let quiet_for = slot.map_or(Duration::ZERO, |slot| slot.quiet_for);
        self.is_lane_probe()
            || quiet_for >= QUIET_AFTER
            || (quiet_for >= QUIET_AFTER_IF_COSTLY && self.is_costly_to_lose(job))
            || job.is_at_last_retry(&self.relay.policy)
    }

    async fn hold(&self, job: &mut Job, reason: PauseReason, cause: Option<Failure>) -> Result<Next, Halt> {
        if !job.is_ready_to_call() {
            return Ok(if reason == PauseReason::ApiKey { Next::Requeue } else { Next::Park });
        }
        let before = job.history().retry.held_since_ms;
        job.hold(self.relay.store.now(), reason, cause, &self.relay.policy)?;
        if job.revision() == job.stored_revision() && job.history().retry.held_since_ms == before {
            Ok(Next::Requeue)
        } else {
            self.save(job).await
        }
    }
}
