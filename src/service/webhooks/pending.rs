//! The events of one transaction: rendered before it, stored by it, and sent once it has committed.

use std::{cell::LazyCell, sync::Arc};

use bytes::Bytes;
use serde::Serialize;
use uuid::Uuid;

use super::{
    body::{render, without_cerfa},
    budget::Reservation,
    feeds,
    sender::{LEASE, WebhookSender},
};
use crate::{
    job::{Event, Job, JobType, State, Time},
    service::store::{ALL_TENANTS, CachedSettings, Delivery, Hook, StoreError},
    view::{self, JobView},
};

/// The deliveries of events that are not committed yet. Dropping this sends nothing.
pub struct PendingEvents<'a> {
    webhook_sender: &'a Arc<WebhookSender>,
    settings: Arc<CachedSettings>,
    tenant: Uuid,
    /// The rows that the transaction must store.
    pub deliveries: Vec<Delivery>,
    /// One entry for each delivery.
    next_steps: Vec<AfterCommit>,
}

enum AfterCommit {
    /// This replica sends the delivery from memory.
    Send(Reservation),
    WakeSenders,
    WakeReaders,
}

impl WebhookSender {
    pub fn events(self: &Arc<Self>, tenant: Uuid) -> PendingEvents<'_> {
        let settings = self.store.cached_settings();
        let tenant = settings.surviving_tenant(tenant);
        PendingEvents {
            webhook_sender: self,
            settings,
            tenant,
            deliveries: Vec::new(),
            next_steps: Vec::new(),
        }
    }

    /// Queues a `webhook.test` event for `hook`, and returns the delivery's id.
    pub async fn send_test(self: &Arc<Self>, hook: &Hook) -> Result<Uuid, StoreError> {
        let (mut events, now) = (self.events(hook.tenant), self.store.now());
        let body =
            render(Event::Test, events.tenant_id(), None, now, serde_json::json!({ "webhookId": hook.id }));
        events.add_delivery(hook, Event::Test, body, now);
        self.store.queue_deliveries(&events.deliveries).await?;
        let id = events.deliveries[0].id;
        events.send();
        Ok(id)
    }
}

impl PendingEvents<'_> {
    /// Adds a delivery for each hook and feed that subscribes to `event`. `data` is called only if there is one.
    pub fn add<T: Serialize>(&mut self, event: Event, opco: &str, data: impl FnOnce() -> T) {
        if self.settings.hooks.following(self.tenant, event).next().is_none() {
            return;
        }
        let (settings, now) = (self.settings.clone(), self.webhook_sender.store.now());
        let whole = render(event, self.tenant_id(), Some(opco), now, data());
        let reduced = LazyCell::new(|| without_cerfa(event, &whole));
        for hook in settings.hooks.following(self.tenant, event) {
            let body = if hook.omit_cerfa { &*reduced } else { &whole };
            self.add_delivery(hook, event, body.clone(), now);
        }
    }

    /// Adds the `job.*` events for the moves made on `job` since it was last stored.
    pub fn add_moves(&mut self, job: &Job) {
        let revision = job.revision();
        if revision == job.stored_revision() || job.job_type() == JobType::SyncBatch {
            return;
        }
        // A job's last step raises two events, which show it alike.
        let view = LazyCell::new(|| JobView::from(view::job_message(job, revision)));
        let shown = || &*view;
        if job.has_progressed() {
            self.add(Event::JobProgress, job.opco(), shown);
        }
        match job.state() {
            State::Completed => self.add(Event::JobCompleted, job.opco(), shown),
            State::Failed => self.add(Event::JobFailed, job.opco(), shown),
            State::Pending | State::Processing | State::Cancelled => {}
        }
    }

    /// None in the test of a hook for all tenants.
    fn tenant_id(&self) -> Option<Uuid> {
        Some(self.tenant).filter(|&tenant| tenant != ALL_TENANTS)
    }

    fn add_delivery(&mut self, hook: &Hook, event: Event, body: Bytes, now: Time) {
        let (next_step, due_at) = match self.webhook_sender.try_reserve(hook, body.len(), now) {
            Some(reservation) => (AfterCommit::Send(reservation), now + LEASE),
            None if hook.is_feed => (AfterCommit::WakeReaders, now),
            None => (AfterCommit::WakeSenders, now),
        };
        self.deliveries.push(Delivery::new(hook, self.tenant_id(), event, body, now, due_at));
        self.next_steps.push(next_step);
    }

    /// Starts the reserved deliveries, and leaves the rest to the claim loops and the feeds' readers. Call
    /// it after the commit.
    pub fn send(self) {
        if self.next_steps.iter().any(|step| matches!(step, AfterCommit::WakeSenders)) {
            self.webhook_sender.wake();
        }
        for (delivery, step) in self.deliveries.into_iter().zip(self.next_steps) {
            match step {
                AfterCommit::Send(reservation) => self.webhook_sender.start(delivery, reservation),
                AfterCommit::WakeReaders => self.webhook_sender.hints.send(feeds::topic(delivery.hook)),
                AfterCommit::WakeSenders => {}
            }
        }
    }
}
