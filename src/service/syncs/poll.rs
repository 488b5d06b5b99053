//! Polls: a tenant's subscription to regular syncs, and the loop that starts each sync when it is due.

use std::time::Duration;

use tokio::time::timeout;
use uuid::Uuid;

use super::{Syncs, progress::Scope, start::check_support};
use crate::{
    job::Policy,
    refusal::{Code, Refusal},
    secret::OpenError,
    service::{
        Tenant,
        dispatch::Topic,
        store::{NextPoll, Poll},
    },
};

/// The longest that a lost hint delays a poll.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const POLLS_PER_PAGE: i64 = 50;

pub(super) fn topic() -> Topic {
    Topic::named("polls")
}

impl Syncs {
    /// Subscribes, changes the interval or resumes. `interval` is None if the caller gave no valid one.
    pub async fn set_poll(
        &self,
        tenant: &Tenant,
        opco_id: &str,
        interval: Option<Duration>,
    ) -> Result<Poll, Refusal> {
        let (opco, _) = self.relay.opco(opco_id)?;
        check_support(opco)?;
        let allowed = self.relay.policy.min_poll_interval..=Policy::LONGEST_POLL_INTERVAL;
        let Some(interval) = interval.filter(|every| every.subsec_nanos() == 0 && allowed.contains(every))
        else {
            let (least, most) = (allowed.start().as_secs_f64().ceil(), allowed.end().as_secs());
            let fault = format!("must be a whole number of seconds from {least} to {most}");
            return Err(Refusal::invalid("interval", fault));
        };
        self.relay.store.set_poll(tenant.id(), opco.id(), interval, &tenant.api_key).await?;
        let poll = self.poll(tenant, opco_id).await;
        self.wake_polls();
        poll
    }

    pub async fn poll(&self, tenant: &Tenant, opco_id: &str) -> Result<Poll, Refusal> {
        self.relay.store.poll(tenant.id(), self.relay.opco(opco_id)?.0.id()).await?.ok_or_else(no_poll)
    }

    pub async fn delete_poll(&self, tenant: &Tenant, opco_id: &str) -> Result<(), Refusal> {
        let existed = self.relay.store.delete_poll(tenant.id(), self.relay.opco(opco_id)?.0.id()).await?;
        if existed { Ok(()) } else { Err(no_poll()) }
    }

    /// Tells every replica that a poll, or the check of its key, may be due sooner than it thought.
    pub(in crate::service) fn wake_polls(&self) {
        self.relay.dispatch.hints().send(topic());
    }

    /// Runs until it is aborted.
    pub(in crate::service) async fn run_polls(self) {
        let mut hinted = self.relay.dispatch.hints().subscribe(topic());
        while !self.relay.stopping.is_cancelled() {
            let pause = self.start_due_polls().await.unwrap_or(RETRY_PAUSE);
            timeout(pause.min(LONGEST_PAUSE), hinted.changed()).await.ok();
        }
        std::future::pending().await
    }

    /// Starts the syncs of the polls that are due, and returns how long to wait before the next check.
    async fn start_due_polls(&self) -> Option<Duration> {
        let opcos = Vec::from_iter(self.relay.opcos.keys().map(String::as_str));
        let mut pause = LONGEST_PAUSE;
        for poll in self.relay.store.next_polls(&opcos, POLLS_PER_PAGE).await.ok()? {
            if let Ok(wait) = (poll.next_at - self.relay.store.now()).to_std() {
                return Some(pause.min(wait));
            }
            pause =
                pause.min(if self.start_poll(&poll).await.is_ok() { Duration::ZERO } else { RETRY_PAUSE });
        }
        Some(pause)
    }

    async fn start_poll(&self, poll: &NextPoll) -> Result<(), Refusal> {
        let Some(_work) = self.relay.store.begin_work(poll.tenant) else {
            return Ok(self.relay.store.advance_poll(poll).await?);
        };
        // Every replica derives the same job id from the poll's due time, so only one starts the sync.
        let round = self.relay.store.fingerprint(poll.id, &poll.next_at.timestamp_micros().to_be_bytes());
        let id = Uuid::from_slice(&round).expect("a fingerprint has 16 bytes");
        let started = match self.relay.store.poll_key(poll) {
            Ok(api_key) => {
                self.start_with_id(id, poll.tenant, &self.relay.opcos[&poll.opco], &api_key, Scope::Changes)
                    .await
            }
            Err(missing @ OpenError::MissingKey(_)) => Err(Refusal::unavailable(missing.to_string())),
            Err(damaged @ OpenError::Damaged) => Err(Refusal::new(Code::Internal, damaged.to_string())),
        };
        match started {
            Ok(_) => {}
            Err(refusal) if refusal.code == Code::Unavailable => return Err(refusal),
            Err(cause) => {
                tracing::error!(tenant = %poll.tenant, opco = poll.opco, %cause, "a poll was skipped")
            }
        }
        Ok(self.relay.store.advance_poll(poll).await?)
    }
}

fn no_poll() -> Refusal {
    Refusal::new(Code::NotFound, "This tenant does not poll this OPCO.")
}
