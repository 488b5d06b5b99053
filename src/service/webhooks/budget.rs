//! Bounds on the deliveries that one replica holds and sends, for each hook and in all.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;

use crate::job::TryOutcome;

/// A delivery takes one place, and one more for each of these in its body.
pub const UNIT_BYTES: usize = 8 << 10;
const TRIES_AT_ONCE: usize = 32;
/// Places for one hook, and for all hooks together.
const WHILE_PROMPT: (usize, usize) = (256, 4_096);
/// Slow and failing hooks stop at a lower total, so they cannot crowd out the others.
const WHILE_SLOW: (usize, usize) = (TRIES_AT_ONCE, 1_024);
const PROMPT: Duration = Duration::from_secs(1);

struct HookBudget {
    held: AtomicUsize,
    held_by_all: Arc<AtomicUsize>,
    tries: Semaphore,
    /// Whether its last try succeeded quickly.
    is_prompt: AtomicBool,
}

impl HookBudget {
    /// A hook that holds nothing always has room for one delivery.
    fn capacity(&self, promised_to_others: usize) -> usize {
        let (for_one, for_all) = if self.is_prompt.load(Relaxed) { WHILE_PROMPT } else { WHILE_SLOW };
        let (held, held_by_all) = (self.held.load(Relaxed), self.held_by_all.load(Relaxed));
        let capacity =
            for_one.saturating_sub(held).min(for_all.saturating_sub(held_by_all + promised_to_others));
        capacity.max(usize::from(held == 0))
    }
}

#[derive(Default)]
pub struct HookBudgets {
    by_hook: Mutex<HashMap<Uuid, Arc<HookBudget>>>,
    held: Arc<AtomicUsize>,
}

impl HookBudgets {
    fn of(&self, hook: Uuid) -> Arc<HookBudget> {
        let new = || HookBudget {
            held: 0.into(),
            held_by_all: self.held.clone(),
            tries: Semaphore::new(TRIES_AT_ONCE),
            is_prompt: true.into(),
        };
        self.by_hook.lock().entry(hook).or_insert_with(|| new().into()).clone()
    }

    /// Those of `hooks` that have room, with how much.
    pub fn capacities(&self, hooks: impl Iterator<Item = Uuid>) -> Vec<(Uuid, usize)> {
        let mut promised = 0;
        let capacities = hooks.map(|hook| {
            let capacity = self.of(hook).capacity(promised);
            promised += capacity;
            (hook, capacity)
        });
        capacities.filter(|&(_, capacity)| capacity > 0).collect()
    }

    pub fn take(&self, hook: Uuid, bytes: usize) -> Reservation {
        Reservation::new(self.of(hook), bytes)
    }

    /// For a new event. These leave some room, or a steady flow of them would starve the retries.
    pub fn try_take(&self, hook: Uuid, bytes: usize) -> Option<Reservation> {
        let budget = self.of(hook);
        (budget.capacity(0) > TRIES_AT_ONCE / 2).then(|| Reservation::new(budget, bytes))
    }

    pub fn retain(&self, keep: impl Fn(Uuid) -> bool) {
        self.by_hook.lock().retain(|&hook, _| keep(hook));
    }
}

/// One delivery's share of its hook's room, until it is dropped.
pub struct Reservation {
    budget: Arc<HookBudget>,
    size: usize,
}

impl Reservation {
    fn new(budget: Arc<HookBudget>, bytes: usize) -> Self {
        let size = 1 + bytes / UNIT_BYTES;
        budget.held.fetch_add(size, Relaxed);
        budget.held_by_all.fetch_add(size, Relaxed);
        Self { budget, size }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub async fn permit_to_try(&self) -> SemaphorePermit<'_> {
        self.budget.tries.acquire().await.expect("it is never closed")
    }

    pub fn note_try(&self, answer: TryOutcome, took: Duration) {
        self.budget.is_prompt.store(answer.is_success() && took < PROMPT, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.size, Relaxed);
        self.budget.held_by_all.fetch_sub(self.size, Relaxed);
    }
}
