//! Sends webhooks. An event is stored in the transaction that causes it, and sent at least once.
//!
//! If this replica has capacity for a new delivery, it is stored already leased and sent from memory. Any
//! other (over capacity, a retry, one that a dead replica had leased) is claimed when it is due.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use url::Url;

use super::{
    budget::{HookBudgets, Reservation},
    client,
    client::{Answer, WebhookClient},
};
use crate::{
    job::{Time, TryOutcome},
    service::{
        dispatch::{Hints, Topic},
        lease,
        store::{Delivery, Hook, Store, Target},
    },
};

/// How long a claimed delivery belongs to one replica.
pub(super) const LEASE: Duration = Duration::from_secs(20);
/// A try must begin this long before the lease ends, to be answered and recorded within it.
const TIME_FOR_A_TRY: Duration = client::TIMEOUT.saturating_add(Duration::from_secs(2));
/// A failed try keeps its reservation this long, or a receiver that fails at once could use up a core.
const SHORTEST_FAILURE: Duration = Duration::from_millis(100);
pub(super) const STORE_RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct WebhookSender {
    pub(super) store: Arc<Store>,
    pub(super) hints: Arc<Hints>,
    /// A hint on this topic says that a delivery has been queued or rescheduled.
    pub(super) topic: Topic,
    client: WebhookClient,
    /// None on a replica that sends nothing.
    pub(super) budgets: Option<HookBudgets>,
    pub(super) stopping: CancellationToken,
    pub(super) tasks: TaskTracker,
}

pub struct Settings {
    pub sends: bool,
    pub allow_private_targets: bool,
}

impl WebhookSender {
    pub fn new(
        store: Arc<Store>,
        hints: Arc<Hints>,
        settings: Settings,
        stopping: CancellationToken,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        let (client, budgets) =
            (WebhookClient::new(settings.allow_private_targets), settings.sends.then(HookBudgets::default));
        Arc::new(Self { store, hints, topic: Topic::named("webhooks"), client, budgets, stopping, tasks })
    }

    /// The error says what is wrong with the URL.
    pub async fn check_url(&self, text: &str) -> Result<Url, String> {
        self.client.guard.check(text).await
    }

    /// Tells every sender that a delivery is due.
    pub fn wake(&self) {
        self.hints.send(self.topic);
    }

    /// Where this replica may post the hook's events at `now`: nowhere while it is disabled or paused.
    fn open_target<'a>(&self, hook: &'a Hook, now: Time) -> Option<&'a Target> {
        let (target, budgets) = (hook.enabled_target()?, self.budgets.as_ref()?);
        budgets.pause_end(hook).is_none_or(|end| end <= now).then_some(target)
    }

    /// Reserves capacity for a new event, if this replica can send it straight from memory.
    pub(super) fn try_reserve(&self, hook: &Hook, bytes: usize, now: Time) -> Option<Reservation> {
        self.open_target(hook, now)?;
        self.budgets.as_ref()?.try_reserve(hook.id, bytes)
    }

    pub(super) fn start(self: &Arc<Self>, delivery: Delivery, reservation: Reservation) {
        let webhook_sender = self.clone();
        self.tasks.spawn(async move {
            let (id, lease, tries) = (delivery.id, delivery.due_at, delivery.tries + 1);
            match webhook_sender.try_once(delivery, &reservation).await {
                Some((Answer { outcome, retry_after }, began)) => {
                    let gap = outcome.retry_gap(tries).map(|gap| gap.max(retry_after.unwrap_or_default()));
                    let due_at = gap.map(|gap| webhook_sender.store.now() + gap);
                    let recorded = webhook_sender.record(id, lease, Some(outcome), due_at);
                    if outcome.is_success() {
                        drop(reservation);
                        recorded.await;
                    } else {
                        tokio::join!(recorded, sleep_until(began + SHORTEST_FAILURE));
                    }
                }
                // No try was made. The delivery is due as of its claim, so that it stays ahead of newer
                // ones.
                None => webhook_sender.record(id, lease, None, Some(lease - LEASE)).await,
            }
        });
    }

    /// Posts the delivery. None if its hook is gone, disabled or paused, or no permit came before shutdown or
    /// in time for the lease.
    async fn try_once(&self, delivery: Delivery, reservation: &Reservation) -> Option<(Answer, Instant)> {
        let time_left = (delivery.due_at - TIME_FOR_A_TRY - self.store.now()).to_std().ok()?;
        let _permit = tokio::select! {
            biased;
            permit = reservation.permit_to_try() => permit,
            () = self.stopping.cancelled() => return None,
            () = sleep(time_left) => return None,
        };
        let hook = self.store.cached_settings().hooks.get(delivery.hook)?.clone();
        let (began, now) = (Instant::now(), self.store.now());
        let answer = self.client.post(self.open_target(&hook, now)?, &delivery, now).await;
        let outcome = answer.outcome;
        reservation.note_try(outcome, began.elapsed());
        if let Some(pause) = outcome.hook_pause(answer.retry_after) {
            self.budgets.as_ref()?.pause(&hook, self.store.now() + pause);
        }
        // If this fails, the next 410 disables the hook.
        if outcome == TryOutcome::GONE && matches!(self.store.disable_hook(&hook).await, Ok(true)) {
            tracing::warn!(webhook_id = %hook.id, "the receiver answered 410, so the webhook is disabled");
            self.hints.send(lease::topic());
        }

        let (webhook_id, delivery_id) = (hook.id, delivery.id);
        if outcome.is_success() {
            metrics::counter!("opco_relay_webhook_tries_total", "outcome" => "delivered").increment(1);
        } else if outcome.retry_gap(delivery.tries + 1).is_some() {
            metrics::counter!("opco_relay_webhook_tries_total", "outcome" => "failed").increment(1);
            tracing::debug!(%webhook_id, %delivery_id, cause = outcome.fault(), "webhook try failed");
        } else {
            metrics::counter!("opco_relay_webhook_tries_total", "outcome" => "abandoned").increment(1);
            tracing::warn!(%webhook_id, %delivery_id, cause = outcome.fault(), "webhook delivery abandoned");
        }
        Some((answer, began))
    }

    /// Stores how a try ended. If PostgreSQL stays down until the lease expires, the delivery is sent
    /// again.
    pub(super) async fn record(
        &self,
        id: uuid::Uuid,
        lease: Time,
        outcome: Option<TryOutcome>,
        due_at: Option<Time>,
    ) {
        while self.store.finish_delivery(id, lease, outcome, due_at).await.is_err()
            && self.store.now() < lease
        {
            sleep(STORE_RETRY_PAUSE).await;
        }
        if due_at.is_some() {
            self.wake();
        }
    }
}
