//! The slots for a caller's reads.
//!
//! A lane grants extra slots in the order in which they are asked for, and each tenant asks for one at a time.
//! So tenants take turns, however many reads one of them has waiting.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::OwnedMutexGuard,
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::{SLOT_TIMEOUT, too_busy};
use crate::{
    job::PauseReason,
    opco::SlotSource,
    refusal::Refusal,
    service::{
        Relay,
        dispatch::{Lane, Signal, Slot},
    },
};

/// About the gap between two probes of a paused lane.
const RETRY_PAUSED_AFTER: Duration = Duration::from_secs(5);
/// The bounds of a wait after a 429. A caller is told of a longer one, rather than kept waiting.
const THROTTLED_WAITS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(5));
const MAX_THROTTLES_IN_A_ROW: u32 = 3;

pub struct CallerSlots<'a> {
    relay: &'a Relay,
    lane: &'a Lane,
    tenant: Uuid,
    /// Why a slot was last refused.
    refusal: Mutex<Option<Refusal>>,
    throttles_in_a_row: AtomicU32,
}

impl<'a> CallerSlots<'a> {
    pub fn new(relay: &'a Relay, lane: &'a Lane, tenant: Uuid) -> Self {
        Self { relay, lane, tenant, refusal: Mutex::default(), throttles_in_a_row: AtomicU32::new(0) }
    }

    pub fn take_refusal(&self) -> Option<Refusal> {
        self.refusal.lock().take()
    }

    /// Refuses while the lane lets through no call, or only probes.
    pub fn check_lane(&self) -> Result<(), Refusal> {
        let why = match self.lane.pause().map(|pause| pause.reason) {
            _ if self.relay.stopping.is_cancelled() => {
                return Err(Refusal::unavailable("This replica is stopping. Try again."));
            }
            _ if self.relay.store.cached_settings().is_paused(self.lane.opco()) => {
                "an operator has paused them"
            }
            Some(PauseReason::Credentials) => "it refuses this service's credentials",
            Some(_) => "it is down",
            None => return Ok(()),
        };
        let message = format!("No calls go to {} for now, because {why}. Try again later.", self.lane.opco());
        Err(Refusal::unavailable(message).retry_after(RETRY_PAUSED_AFTER))
    }

    /// Tells the lane of a 429, and waits it out if that is quick. Says whether to try again.
    pub async fn wait_out_throttling(&self, retry_after: Option<Duration>) -> bool {
        let retry_after = retry_after.unwrap_or_default();
        self.lane.signal(Signal::Throttled { tenant: self.tenant, retry_after });
        let throttles = self.throttles_in_a_row.fetch_add(1, Ordering::Relaxed) + 1;
        if retry_after > THROTTLED_WAITS.1 || throttles >= MAX_THROTTLES_IN_A_ROW {
            return false;
        }
        // The turn is kept meanwhile, so that the tenant's other reads wait too.
        let _turn = tokio::join!(self.turn(), sleep(retry_after.max(THROTTLED_WAITS.0 * throttles)));
        true
    }

    async fn turn(&self) -> OwnedMutexGuard<()> {
        self.relay.reads.turns.lock((self.tenant, self.lane.opco().to_owned())).await
    }

    async fn wait_for_slot(&self) -> Result<Slot, Refusal> {
        self.check_lane()?;
        let _turn = self.turn().await;
        self.check_lane()?;
        self.lane.next().await.ok_or_else(|| Refusal::unavailable("Redis does not answer. Try again."))
    }
}

impl SlotSource for CallerSlots<'_> {
    type Slot = Slot;

    async fn next(&self) -> Option<Slot> {
        let slot = timeout(SLOT_TIMEOUT, self.wait_for_slot()).await.unwrap_or_else(|_| Err(too_busy()));
        slot.map_err(|refusal| *self.refusal.lock() = Some(refusal)).ok()
    }

    fn note_answer(&self) {
        self.throttles_in_a_row.store(0, Ordering::Relaxed);
        self.lane.signal(Signal::Answered(None));
        self.lane.note_served(self.tenant);
    }
}
