//! The loop that takes from PostgreSQL the deliveries that were not handed over in memory.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{
    budget::{HookBudgets, UNIT_BYTES},
    sender::{LEASE, STORE_RETRY_PAUSE, WebhookSender},
};
use crate::{
    job::{Time, TryOutcome},
    secret::OpenError,
    service::store::StoreError,
};

/// The longest that a lost hint delays a delivery.
const LONGEST_SCAN_GAP: Duration = Duration::from_secs(2);
const SHORTEST_SCAN_GAP: Duration = Duration::from_millis(100);
/// Lets room build up, so that one claim takes many deliveries.
const CLAIM_GAP: Duration = Duration::from_millis(20);

/// When each hook's first pending delivery is due, as of the last scan.
type Agenda = HashMap<Uuid, Time>;

impl WebhookSender {
    /// Runs until it is aborted.
    pub async fn run(self: Arc<Self>) {
        if let Some(budgets) = &self.budgets {
            while let Some(Err(error)) = self.stopping.run_until_cancelled(self.keep_claiming(budgets)).await
            {
                tracing::debug!(%error, "cannot claim webhook deliveries");
                sleep(STORE_RETRY_PAUSE).await;
            }
        }
        std::future::pending().await
    }

    async fn keep_claiming(self: &Arc<Self>, budgets: &HookBudgets) -> Result<(), StoreError> {
        let mut hinted = self.hints.subscribe(self.topic);
        let (mut agenda, mut scanned_at, mut is_stale) = (self.scan(budgets).await?, Instant::now(), false);
        loop {
            is_stale |= self.claim(budgets, &mut agenda).await?;
            sleep(CLAIM_GAP).await;

            let gap = if is_stale { SHORTEST_SCAN_GAP } else { LONGEST_SCAN_GAP };
            let first_due =
                agenda.values().min().map(|&due| (due - self.store.now()).to_std().unwrap_or_default());
            let wait = gap.saturating_sub(scanned_at.elapsed()).min(first_due.unwrap_or(gap));
            is_stale |= timeout(wait, hinted.changed()).await.is_ok();
            if scanned_at.elapsed() >= if is_stale { SHORTEST_SCAN_GAP } else { LONGEST_SCAN_GAP } {
                hinted.changed().now_or_never();
                (agenda, scanned_at, is_stale) = (self.scan(budgets).await?, Instant::now(), false);
            }
        }
    }

    async fn scan(&self, budgets: &HookBudgets) -> Result<Agenda, StoreError> {
        let cached_settings = self.store.cached_settings();
        let can_send = |hook| cached_settings.hooks.get(hook).is_some_and(|hook| hook.target.is_some());
        budgets.retain(can_send);
        let due = if cached_settings.hooks.is_empty() { Vec::new() } else { self.store.hooks_due().await? };
        Ok(due.into_iter().filter(|&(hook, _)| can_send(hook)).collect())
    }

    /// Starts what is due and has room. Says whether some hook ran out, so that its next time is unknown.
    async fn claim(self: &Arc<Self>, budgets: &HookBudgets, agenda: &mut Agenda) -> Result<bool, StoreError> {
        let now = self.store.now();
        let capacities =
            budgets.capacities(agenda.iter().filter(|&(_, &due)| due <= now).map(|(&hook, _)| hook));
        if capacities.is_empty() {
            return Ok(false);
        }
        let mut unused: HashMap<Uuid, usize> = capacities.iter().copied().collect();
        for (delivery, unreadable) in
            self.store.claim_deliveries(&capacities, UNIT_BYTES, now + LEASE).await?
        {
            let reservation = budgets.take(delivery.hook, delivery.body.len());
            unused
                .entry(delivery.hook)
                .and_modify(|capacity| *capacity = capacity.saturating_sub(reservation.size()));
            match unreadable {
                None => self.start(delivery, reservation),
                // Another replica has the key, and may claim it once the lease is over.
                Some(OpenError::MissingKey(_)) => {}
                Some(OpenError::Damaged) => {
                    tracing::error!(delivery_id = %delivery.id, "the stored event is unreadable");
                    let webhook_sender = self.clone();
                    self.tasks.spawn(async move {
                        webhook_sender
                            .record(delivery.id, delivery.due_at, Some(TryOutcome::UNREADABLE), None)
                            .await;
                        drop(reservation);
                    });
                }
            }
        }
        let hooks = agenda.len();
        agenda.retain(|hook, _| unused.get(hook).is_none_or(|&capacity| capacity == 0));
        Ok(agenda.len() < hooks)
    }
}
