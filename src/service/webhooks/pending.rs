//! The events of one transaction: rendered before it, stored by it, and sent once it has committed.

use std::sync::Arc;

use bytes::Bytes;
use chrono::SecondsFormat;
use serde::Serialize;
use uuid::Uuid;

use super::{
    budget::Reservation,
    sender::{LEASE, WebhookSender},
};
use crate::{
    job::{Event, Job, JobType, State, Time},
    service::store::{Delivery, Hook, StoreError},
    view::{self, JobView},
};

/// A webhook's body, in Opcovia's format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a, T> {
    event: &'static str,
    opco_id: Option<&'a str>,
    timestamp: String,
    data: T,
}

fn render(event: Event, opco_id: Option<&str>, at: Time, data: impl Serialize) -> Bytes {
    let timestamp = at.to_rfc3339_opts(SecondsFormat::Millis, true);
    let envelope = Envelope { event: event.name(), opco_id, timestamp, data };
    serde_json::to_vec(&envelope).expect("no event has a map with odd keys").into()
}

/// The deliveries of events that are not committed yet. Dropping this sends nothing.
pub struct PendingEvents<'a> {
    webhook_sender: &'a Arc<WebhookSender>,
    hooks: Option<Arc<Vec<Arc<Hook>>>>,
    /// The rows that the transaction must store.
    pub deliveries: Vec<Delivery>,
    /// One entry for each delivery: its reservation, if this replica is to send it from memory.
    reservations: Vec<Option<Reservation>>,
}

impl WebhookSender {
    pub fn events(self: &Arc<Self>, tenant: Uuid) -> PendingEvents<'_> {
        let settings = self.store.cached_settings();
        let hooks = settings.hooks.of(settings.surviving_tenant(tenant)).cloned();
        PendingEvents { webhook_sender: self, hooks, deliveries: Vec::new(), reservations: Vec::new() }
    }

    /// Queues a `webhook.test` event for `hook`, and returns the delivery's id.
    pub async fn send_test(self: &Arc<Self>, hook: &Hook) -> Result<Uuid, StoreError> {
        let (mut events, now) = (self.events(hook.tenant), self.store.now());
        let body = render(Event::Test, None, now, serde_json::json!({ "webhookId": hook.id }));
        events.add_delivery(hook, Event::Test, body, now);
        self.store.queue_deliveries(&events.deliveries).await?;
        let id = events.deliveries[0].id;
        events.send();
        Ok(id)
    }
}

impl PendingEvents<'_> {
    /// Adds a delivery for each hook that subscribes to `event`. `data` is called only if there is one.
    pub fn add<T: Serialize>(&mut self, event: Event, opco: &str, data: impl FnOnce() -> T) {
        let Some(hooks) = self.hooks.clone() else { return };
        let mut subscribed = hooks.iter().filter(|hook| hook.events.contains(&event)).peekable();
        if subscribed.peek().is_some() {
            let now = self.webhook_sender.store.now();
            let body = render(event, Some(opco), now, data());
            subscribed.for_each(|hook| self.add_delivery(hook, event, body.clone(), now));
        }
    }

    /// Adds the `job.*` events for the moves made on `job` since it was last stored.
    pub fn add_moves(&mut self, job: &Job) {
        let revision = job.revision();
        if self.hooks.is_none() || revision == job.stored_revision() || job.job_type() == JobType::SyncBatch {
            return;
        }
        let shown = || JobView::from(view::job_message(job, revision));
        if job.has_progressed() {
            self.add(Event::JobProgress, job.opco(), shown);
        }
        match job.state() {
            State::Completed => self.add(Event::JobCompleted, job.opco(), shown),
            State::Failed => self.add(Event::JobFailed, job.opco(), shown),
            State::Pending | State::Processing | State::Cancelled => {}
        }
    }

    fn add_delivery(&mut self, hook: &Hook, event: Event, body: Bytes, now: Time) {
        let budgets = self.webhook_sender.budgets.as_ref().filter(|_| hook.target.is_some());
        let reservation = budgets.and_then(|budgets| budgets.try_reserve(hook.id, body.len()));
        let due_at = if reservation.is_some() { now + LEASE } else { now };
        self.deliveries.push(Delivery::new(hook.id, event, body, now, due_at));
        self.reservations.push(reservation);
    }

    /// Starts the reserved deliveries, and leaves the rest to the claim loops. Call it after the commit.
    pub fn send(self) {
        if self.reservations.iter().any(Option::is_none) {
            self.webhook_sender.wake();
        }
        for (delivery, reservation) in self.deliveries.into_iter().zip(self.reservations) {
            if let Some(reservation) = reservation {
                self.webhook_sender.start(delivery, reservation);
            }
        }
    }
}
