//! Limits on the deliveries that one replica keeps in memory and sends at once, for each hook and in all.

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

use crate::{
    job::{Time, TryOutcome},
    service::store::Hook,
};

/// Capacity is counted in units. A delivery takes one, plus one for each `UNIT_BYTES` of its body.
pub const UNIT_BYTES: usize = 8 << 10;
const TRIES_AT_ONCE: usize = 32;
/// The units that a fast hook may reserve, and the total over all hooks at which it stops.
const FAST_LIMITS: (usize, usize) = (256, 4_096);
/// The same for a slow or failing hook. Its limits are lower, so that it cannot crowd out the others.
const SLOW_LIMITS: (usize, usize) = (TRIES_AT_ONCE, 1_024);
const FAST_REPLY: Duration = Duration::from_secs(1);

struct HookBudget {
    reserved: AtomicUsize,
    reserved_by_all: Arc<AtomicUsize>,
    tries: Semaphore,
    /// Whether the hook's last try succeeded within `FAST_REPLY`.
    is_fast: AtomicBool,
    /// The hook's revision when its receiver last asked for a pause, and the end of that pause.
    pause: Mutex<Option<(i32, Time)>>,
}

impl HookBudget {
    /// The units that the hook can still reserve. A hook with none reserved can always send one delivery.
    fn capacity(&self, promised_to_others: usize) -> usize {
        let (for_one, for_all) = if self.is_fast.load(Relaxed) { FAST_LIMITS } else { SLOW_LIMITS };
        let (reserved, reserved_by_all) = (self.reserved.load(Relaxed), self.reserved_by_all.load(Relaxed));
        let capacity = for_one
            .saturating_sub(reserved)
            .min(for_all.saturating_sub(reserved_by_all + promised_to_others));
        capacity.max(usize::from(reserved == 0))
    }
}

#[derive(Default)]
pub struct HookBudgets {
    by_hook: Mutex<HashMap<Uuid, Arc<HookBudget>>>,
    reserved: Arc<AtomicUsize>,
}

impl HookBudgets {
    fn of(&self, hook: Uuid) -> Arc<HookBudget> {
        let new = || HookBudget {
            reserved: 0.into(),
            reserved_by_all: self.reserved.clone(),
            tries: Semaphore::new(TRIES_AT_ONCE),
            is_fast: true.into(),
            pause: Mutex::default(),
        };
        self.by_hook.lock().entry(hook).or_insert_with(|| new().into()).clone()
    }

    /// Each of `hooks` that has free capacity, with that capacity.
    pub fn capacities(&self, hooks: impl Iterator<Item = Uuid>) -> Vec<(Uuid, usize)> {
        let mut promised = 0;
        let capacities = hooks.map(|hook| {
            let capacity = self.of(hook).capacity(promised);
            promised += capacity;
            (hook, capacity)
        });
        capacities.filter(|&(_, capacity)| capacity > 0).collect()
    }

    /// Reserves capacity for a delivery that is already claimed, whatever the limits.
    pub fn reserve(&self, hook: Uuid, bytes: usize) -> Reservation {
        Reservation::new(self.of(hook), bytes)
    }

    /// Reserves capacity for a new event, but leaves some free: a steady flow of them would starve the
    /// retries.
    pub fn try_reserve(&self, hook: Uuid, bytes: usize) -> Option<Reservation> {
        let budget = self.of(hook);
        (budget.capacity(0) > TRIES_AT_ONCE / 2).then(|| Reservation::new(budget, bytes))
    }

    /// Has this replica begin no try for `hook` before `end`, unless the hook is changed meanwhile.
    pub fn pause(&self, hook: &Hook, end: Time) {
        let budget = self.of(hook.id);
        let mut pause = budget.pause.lock();
        *pause = pause.max(Some((hook.revision, end)));
    }

    pub fn pause_end(&self, hook: &Hook) -> Option<Time> {
        let (revision, end) = (*self.of(hook.id).pause.lock())?;
        (revision == hook.revision).then_some(end)
    }

    pub fn retain(&self, keep: impl Fn(Uuid) -> bool) {
        self.by_hook.lock().retain(|&hook, _| keep(hook));
    }
}

/// One delivery's share of its hook's capacity, which is released on drop.
pub struct Reservation {
    budget: Arc<HookBudget>,
    size: usize,
}

impl Reservation {
    fn new(budget: Arc<HookBudget>, bytes: usize) -> Self {
        let size = 1 + bytes / UNIT_BYTES;
        budget.reserved.fetch_add(size, Relaxed);
        budget.reserved_by_all.fetch_add(size, Relaxed);
        Self { budget, size }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub async fn permit_to_try(&self) -> SemaphorePermit<'_> {
        self.budget.tries.acquire().await.expect("it is never closed")
    }

    pub fn note_try(&self, outcome: TryOutcome, took: Duration) {
        self.budget.is_fast.store(outcome.is_success() && took < FAST_REPLY, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.reserved.fetch_sub(self.size, Relaxed);
        self.budget.reserved_by_all.fetch_sub(self.size, Relaxed);
    }
}
