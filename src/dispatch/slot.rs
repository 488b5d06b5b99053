//! The right to make a call, and the ways in which reads get one.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use uuid::Uuid;

use super::{Lane, Part, Signal};
use crate::opco::SlotSource;

/// The right to make one call now: a share of the lane's concurrency, and a rate permit.
pub struct Slot {
    lane: Arc<Lane>,
    /// The lane is paused, and this job's call tests whether the OPCO is back.
    pub is_lane_probe: bool,
    /// The held part of the lane that this job's call tests.
    pub probe: Option<Part>,
    /// How long the API had not answered when the slot was granted.
    pub quiet_for: Duration,
    is_spent: bool,
}

impl Slot {
    /// An extra slot counts as spent, since it is asked for only to make a call.
    pub(super) fn new(lane: &Arc<Lane>, is_extra: bool) -> Self {
        lane.in_flight.fetch_add(1, Ordering::Relaxed);
        Self {
            lane: lane.clone(),
            is_lane_probe: false,
            probe: None,
            quiet_for: Duration::ZERO,
            is_spent: is_extra,
        }
    }

    pub fn lane(&self) -> &Arc<Lane> {
        &self.lane
    }

    /// Marks the slot as used for a call. An unspent slot gives its rate permit back when it is dropped, so
    /// the stale tickets of cancelled or finished jobs cost none of the rate.
    pub fn spend(&mut self) {
        self.is_spent = true;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.lane.unspent.fetch_add(i32::from(!self.is_spent), Ordering::Relaxed);
        self.lane.in_flight.fetch_sub(1, Ordering::Relaxed);
        self.lane.released.notify_one();
    }
}

/// The slots for a job's reads: the job's own for the first, and an extra slot for each further one, such
/// as the repeat after a 401. The latest slot is kept until this is dropped.
pub struct ReadSlots<'a> {
    lane: &'a Lane,
    tenant: Uuid,
    latest: Mutex<Option<Slot>>,
}

impl<'a> ReadSlots<'a> {
    pub fn new(lane: &'a Lane, tenant: Uuid, own: Option<Slot>) -> Self {
        Self { lane, tenant, latest: Mutex::new(own) }
    }

    /// The job's own slot, if no read has used it.
    pub fn into_unspent(self) -> Option<Slot> {
        self.latest.into_inner().filter(|slot| !slot.is_spent)
    }
}

impl SlotSource for ReadSlots<'_> {
    type Slot = ();

    async fn next(&self) -> Option<()> {
        let unspent = self.latest.lock().take().filter(|slot| !slot.is_spent);
        let mut slot = match unspent {
            Some(slot) => slot,
            None => self.lane.next().await?,
        };
        slot.spend();
        *self.latest.lock() = Some(slot);
        Some(())
    }

    fn note_answer(&self) {
        self.lane.signal(Signal::Answered(None));
        self.lane.note_served(self.tenant);
    }
}

/// For a read made by a job that holds a slot. It waits for no rate permit, and the lane's next call waits
/// that much longer.
pub struct OnCredit<'a>(pub &'a Lane);

impl SlotSource for OnCredit<'_> {
    type Slot = ();

    async fn next(&self) -> Option<()> {
        self.0.unspent.fetch_sub(1, Ordering::Relaxed);
        Some(())
    }
}
