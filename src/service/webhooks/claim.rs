//! The loop that claims due deliveries from PostgreSQL: all those that were not sent straight from memory.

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
const LONGEST_READ_GAP: Duration = Duration::from_secs(2);
const SHORTEST_READ_GAP: Duration = Duration::from_millis(100);
/// Lets capacity free up between claims, so that one claim takes many deliveries.
const CLAIM_GAP: Duration = Duration::from_millis(20);

/// When each hook's first pending delivery is due, or else its pause ends, as last read from PostgreSQL.
type DueTimes = HashMap<Uuid, Time>;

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
        let (mut due_times, mut read_at, mut is_stale) =
            (self.read_due_times(budgets).await?, Instant::now(), false);
        loop {
            is_stale |= self.claim(budgets, &mut due_times).await?;
            sleep(CLAIM_GAP).await;

            let gap = if is_stale { SHORTEST_READ_GAP } else { LONGEST_READ_GAP };
            let first_due =
                due_times.values().min().map(|&due| (due - self.store.now()).to_std().unwrap_or_default());
            let wait = gap.saturating_sub(read_at.elapsed()).min(first_due.unwrap_or(gap));
            is_stale |= timeout(wait, hinted.changed()).await.is_ok();
            if read_at.elapsed() >= if is_stale { SHORTEST_READ_GAP } else { LONGEST_READ_GAP } {
                hinted.changed().now_or_never();
                (due_times, read_at, is_stale) = (self.read_due_times(budgets).await?, Instant::now(), false);
            }
        }
    }

    async fn read_due_times(&self, budgets: &HookBudgets) -> Result<DueTimes, StoreError> {
        let hooks = &self.store.cached_settings().hooks;
        let sendable = |id| hooks.get(id).filter(|hook| hook.enabled_target().is_some());
        budgets.retain(|id| sendable(id).is_some());
        let due = if hooks.has_targets() { self.store.hooks_due().await? } else { Vec::new() };
        let after_pause =
            |(id, due): (Uuid, Time)| Some((id, due.max(budgets.pause_end(sendable(id)?).unwrap_or(due))));
        Ok(due.into_iter().filter_map(after_pause).collect())
    }

    /// Claims and starts due deliveries, up to each hook's capacity. Returns whether some hook had no more
    /// that were due, so that `due_times` must be read again.
    async fn claim(
        self: &Arc<Self>,
        budgets: &HookBudgets,
        due_times: &mut DueTimes,
    ) -> Result<bool, StoreError> {
        let now = self.store.now();
        let capacities =
            budgets.capacities(due_times.iter().filter(|&(_, &due)| due <= now).map(|(&hook, _)| hook));
        if capacities.is_empty() {
            return Ok(false);
        }
        let mut unused: HashMap<Uuid, usize> = capacities.iter().copied().collect();
        for (delivery, unreadable) in
            self.store.claim_deliveries(&capacities, UNIT_BYTES, now + LEASE).await?
        {
            let reservation = budgets.reserve(delivery.hook, delivery.body.len());
            unused
                .entry(delivery.hook)
                .and_modify(|capacity| *capacity = capacity.saturating_sub(reservation.size()));
            match unreadable {
                None => self.start(delivery, reservation),
                // Another replica has the sealing key, and can claim the delivery once this lease expires.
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
        let hooks = due_times.len();
        due_times.retain(|hook, _| unused.get(hook).is_none_or(|&capacity| capacity == 0));
        Ok(due_times.len() < hooks)
    }
}
