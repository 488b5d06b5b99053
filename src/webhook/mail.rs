//! The events of one transaction: rendered before it, and sent after it.

use std::sync::Arc;

use bytes::Bytes;
use chrono::SecondsFormat;
use serde::Serialize;
use uuid::Uuid;

use super::{Courier, LEASE, line::Place};
use crate::{
    job::{Event, Job, JobType, State, Time},
    store::{Delivery, Hook, StoreError},
    view::{self, JobView},
};

/// Opcovia's body.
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

/// Dropping it sends nothing.
pub struct Mail<'a> {
    courier: &'a Arc<Courier>,
    hooks: Option<Arc<Vec<Arc<Hook>>>>,
    /// To be stored.
    pub deliveries: Vec<Delivery>,
    /// For each delivery, if it is leased to this replica.
    places: Vec<Option<Place>>,
}

impl Courier {
    pub fn mail(self: &Arc<Self>, tenant: Uuid) -> Mail<'_> {
        let hooks = self.store.directory().hooks.of(tenant).cloned();
        Mail { courier: self, hooks, deliveries: Vec::new(), places: Vec::new() }
    }

    /// Gives the delivery's id.
    pub async fn send_test(self: &Arc<Self>, hook: &Hook) -> Result<Uuid, StoreError> {
        let (mut mail, now) = (self.mail(hook.tenant), self.store.now());
        let body = render(Event::Test, None, now, serde_json::json!({ "webhookId": hook.id }));
        mail.address(hook, Event::Test, body, now);
        self.store.queue_deliveries(&mail.deliveries).await?;
        let id = mail.deliveries[0].id;
        mail.send();
        Ok(id)
    }
}

impl Mail<'_> {
    /// `data` is made only if some hook wants the event.
    pub fn add<T: Serialize>(&mut self, event: Event, opco: &str, data: impl FnOnce() -> T) {
        let Some(hooks) = self.hooks.clone() else { return };
        let mut subscribed = hooks.iter().filter(|hook| hook.events.contains(&event)).peekable();
        if subscribed.peek().is_some() {
            let now = self.courier.store.now();
            let body = render(event, Some(opco), now, data());
            subscribed.for_each(|hook| self.address(hook, event, body.clone(), now));
        }
    }

    /// The `job.*` events of the moves made on `job` since it was stored.
    pub fn add_moves(&mut self, job: &Job) {
        let revision = job.ledger.revision();
        if self.hooks.is_none() || revision == job.stored_revision || job.job_type == JobType::SyncBatch {
            return;
        }
        let shown = || JobView::from(view::job_message(job, revision));
        if job.has_progressed() {
            self.add(Event::JobProgress, &job.opco, shown);
        }
        match job.state() {
            State::Completed => self.add(Event::JobCompleted, &job.opco, shown),
            State::Failed => self.add(Event::JobFailed, &job.opco, shown),
            State::Pending | State::Processing | State::Cancelled => {}
        }
    }

    fn address(&mut self, hook: &Hook, event: Event, body: Bytes, now: Time) {
        let lines = self.courier.lines.as_ref().filter(|_| hook.target.is_some());
        let place = lines.and_then(|lines| lines.try_take(hook.id, body.len()));
        let due_at = if place.is_some() { now + LEASE } else { now };
        self.deliveries.push(Delivery::new(hook.id, event, body, now, due_at));
        self.places.push(place);
    }

    /// For when the deliveries are committed.
    pub fn send(self) {
        if self.places.iter().any(Option::is_none) {
            self.courier.wake();
        }
        for (delivery, place) in self.deliveries.into_iter().zip(self.places) {
            if let Some(place) = place {
                self.courier.start(delivery, place);
            }
        }
    }
}
