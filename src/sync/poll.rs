//! Starts each subscription's sync when it is due.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use uuid::Uuid;

use crate::{
    dispatch::Topic,
    refusal::{Code, Refusal},
    relay::Relay,
    secret::OpenError,
    store::NextPoll,
};

/// The longest that a lost hint delays a poll.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const POLLS_PER_PAGE: i64 = 50;

fn topic() -> Topic {
    Topic::named("polls")
}

impl Relay {
    pub fn note_polls_changed(&self) {
        self.dispatch.hints().send(topic());
    }

    /// Runs until it is aborted.
    pub async fn run_polls(self: Arc<Self>) {
        let mut hinted = self.dispatch.hints().subscribe(topic());
        while !self.stopping.is_cancelled() {
            let pause = self.start_due_polls().await.unwrap_or(RETRY_PAUSE);
            timeout(pause.min(LONGEST_PAUSE), hinted.changed()).await.ok();
        }
        std::future::pending().await
    }

    /// Gives the time until it should look again.
    async fn start_due_polls(&self) -> Option<Duration> {
        let opcos = Vec::from_iter(self.opcos.keys().map(String::as_str));
        let mut pause = LONGEST_PAUSE;
        for poll in self.store.next_polls(&opcos, POLLS_PER_PAGE).await.ok()? {
            if let Ok(wait) = (poll.next_at - self.store.now()).to_std() {
                return Some(pause.min(wait));
            }
            pause =
                pause.min(if self.start_poll(&poll).await.is_ok() { Duration::ZERO } else { RETRY_PAUSE });
        }
        Some(pause)
    }

    async fn start_poll(&self, poll: &NextPoll) -> Result<(), Refusal> {
        // Every replica gives this round the same job id, so only one starts it.
        let round = self.store.fingerprint(poll.id, &poll.next_at.timestamp_micros().to_be_bytes());
        let id = Uuid::from_slice(&round).expect("a fingerprint has 16 bytes");
        let started = match self.store.poll_key(poll) {
            Ok(api_key) => self.start_sync(id, poll.tenant, &self.opcos[&poll.opco], &api_key).await,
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
        Ok(self.store.advance_poll(poll).await?)
    }
}
