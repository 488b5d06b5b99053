//! Sends webhooks. An event is stored in the transaction that causes it, and sent at least once.
//!
//! If this replica has room for a new delivery, it is stored already leased and sent from memory.
//! Anything else (an overflow, a retry, what a dead replica had leased) is claimed when it is due.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use url::Url;

use super::{
    budget::{HookBudgets, Reservation},
    client,
    client::WebhookClient,
};
use crate::{
    job::{Time, TryOutcome},
    service::{
        dispatch::{Hints, Topic},
        store::{Delivery, Store},
    },
};

/// How long a delivery is one replica's alone.
pub(super) const LEASE: Duration = Duration::from_secs(20);
/// A try must begin this long before the lease ends, to be answered and recorded within it.
const TIME_FOR_A_TRY: Duration = client::TIMEOUT.saturating_add(Duration::from_secs(2));
/// Keeps a receiver that fails at once, and has a large backlog, from using up a core.
const SHORTEST_FAILURE: Duration = Duration::from_millis(100);
pub(super) const STORE_RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct WebhookSender {
    pub(super) store: Arc<Store>,
    pub(super) hints: Arc<Hints>,
    /// Says that something new is due.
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

    pub(super) fn start(self: &Arc<Self>, delivery: Delivery, reservation: Reservation) {
        let webhook_sender = self.clone();
        self.tasks.spawn(async move {
            let (id, lease, tries) = (delivery.id, delivery.due_at, delivery.tries + 1);
            match webhook_sender.try_once(delivery, &reservation).await {
                Some((answer, began)) => {
                    let due_at = answer.retry_gap(tries).map(|gap| webhook_sender.store.now() + gap);
                    let recorded = webhook_sender.record(id, lease, Some(answer), due_at);
                    if answer.is_success() {
                        drop(reservation);
                        recorded.await;
                    } else {
                        tokio::join!(recorded, sleep_until(began + SHORTEST_FAILURE));
                    }
                }
                // As of when it was leased, so that it keeps its place ahead of newer ones.
                None => webhook_sender.record(id, lease, None, Some(lease - LEASE)).await,
            }
        });
    }

    /// None if the delivery's turn did not come in time, or its hook is gone.
    async fn try_once(&self, delivery: Delivery, reservation: &Reservation) -> Option<(TryOutcome, Instant)> {
        let patience = (delivery.due_at - TIME_FOR_A_TRY - self.store.now()).to_std().ok()?;
        let _permit = tokio::select! {
            biased;
            permit = reservation.permit_to_try() => permit,
            () = self.stopping.cancelled() => return None,
            () = sleep(patience) => return None,
        };
        let hook = self.store.cached_settings().hooks.get(delivery.hook)?.clone();
        let began = Instant::now();
        let answer = self.client.post(hook.target.as_ref()?, &delivery, self.store.now()).await;
        reservation.note_try(answer, began.elapsed());

        let (webhook_id, delivery_id) = (hook.id, delivery.id);
        if answer.is_success() {
            metrics::counter!("opco_relay_webhook_tries_total", "outcome" => "delivered").increment(1);
        } else if answer.retry_gap(delivery.tries + 1).is_some() {
            metrics::counter!("opco_relay_webhook_tries_total", "outcome" => "failed").increment(1);
            tracing::debug!(%webhook_id, %delivery_id, cause = answer.fault(), "webhook try failed");
        } else {
            metrics::counter!("opco_relay_webhook_tries_total", "outcome" => "abandoned").increment(1);
            tracing::warn!(%webhook_id, %delivery_id, cause = answer.fault(), "webhook delivery abandoned");
        }
        Some((answer, began))
    }

    /// If PostgreSQL stays down past the lease, the delivery is simply sent again.
    pub(super) async fn record(
        &self,
        id: uuid::Uuid,
        lease: Time,
        answer: Option<TryOutcome>,
        due_at: Option<Time>,
    ) {
        while self.store.finish_delivery(id, lease, answer, due_at).await.is_err() && self.store.now() < lease
        {
            sleep(STORE_RETRY_PAUSE).await;
        }
        if due_at.is_some() {
            self.wake();
        }
    }
}
