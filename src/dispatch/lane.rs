//! One replica's side of one OPCO's lane. A single loop carries everything that is waiting, in
//! both directions, in one exchange with Redis.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicI32, AtomicU32, Ordering},
    },
    time::Duration,
};

use deadpool_redis::redis::{self, aio::MultiplexedConnection};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use uuid::Uuid;

use super::{
    Hold, Part, RedisError, Shared, Signal, Slot, Ticket, Topic, When,
    exchange::{Exchange, Granted, LaneStatus},
};
use crate::{job::random_id, opco::SlotSource};

/// Lua's `unpack` takes 8,000 values at most, and a job needs up to two.
const MAX_PER_EXCHANGE: usize = 1_000;
/// When no job waits, a freed slot is reported this late, to share an exchange with the next new job.
const RELEASE_DELAY: Duration = Duration::from_millis(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct LaneLimits {
    pub concurrency: u32,
    pub rate_per_second: f64,
    /// The slots of a replica that has stopped reporting are freed after this.
    pub lease: Duration,
}

/// Whoever runs the jobs that a lane hands out.
pub trait JobRunner: Send + Sync {
    /// Whether this replica may take jobs from the OPCO's lane now.
    fn is_ready(&self, opco: &str) -> bool;
    /// With no job, the slot is for a probe of the paused lane.
    fn start(&self, job: Option<Uuid>, slot: Slot);
}

/// A lane's state, for operators.
pub struct LaneReading {
    pub pause: Option<Hold>,
    pub current_rate: f64,
    /// The last hour, oldest first; the last minute is the present one.
    pub calls_by_minute: Vec<u64>,
}

type Ack = oneshot::Sender<Result<LaneStatus, RedisError>>;

#[derive(Default)]
struct Outbox {
    tickets: VecDeque<(Ticket, When, Option<Ack>)>,
    signals: Vec<Signal>,
    acks: Vec<Ack>,
    extra_slots: VecDeque<oneshot::Sender<Slot>>,
}

/// One OPCO's queue of jobs, with the rate and concurrency limits that all replicas share.
pub struct Lane {
    shared: Arc<Shared>,
    opco: String,
    prefix: String,
    limits: LaneLimits,
    outbox: Mutex<Outbox>,
    pub(super) in_flight: AtomicU32,
    pub(super) unspent: AtomicI32,
    /// The held parts, and the version that the script gave them.
    holds: Mutex<(u64, HashMap<Part, Hold>)>,
    status: Mutex<LaneStatus>,
    wake: Notify,
    pub(super) released: Notify,
}

impl SlotSource for Lane {
    type Slot = Slot;

    /// Waits for an extra slot: one that comes with no job, for work already under way. None if Redis is
    /// down.
    async fn next(&self) -> Option<Slot> {
        let (sender, slot) = oneshot::channel();
        self.post(|outbox| outbox.extra_slots.push_back(sender));
        slot.await.ok()
    }
}

impl Lane {
    pub(super) fn new(shared: Arc<Shared>, opco: &str, limits: LaneLimits) -> Arc<Self> {
        Arc::new(Self {
            prefix: format!("{}lane:{opco}:", shared.prefix),
            opco: opco.to_owned(),
            shared,
            limits,
            outbox: Mutex::default(),
            in_flight: AtomicU32::new(0),
            unspent: AtomicI32::new(0),
            holds: Mutex::default(),
            status: Mutex::default(),
            wake: Notify::new(),
            released: Notify::new(),
        })
    }

    pub fn opco(&self) -> &str {
        &self.opco
    }

    pub fn limits(&self) -> LaneLimits {
        self.limits
    }

    /// Why the lane is paused, as of the last exchange. Exchanges are at most a second apart.
    pub fn pause(&self) -> Option<Hold> {
        self.status.lock().pause
    }

    /// Why this part of the lane is held, as of the last exchange.
    pub fn hold_of(&self, part: Part) -> Option<Hold> {
        self.holds.lock().1.get(&part).copied()
    }

    /// Eases the tenant's hold, if it has one.
    pub fn note_served(&self, tenant: Uuid) {
        if self.hold_of(Part::Tenant(tenant)).is_some() {
            self.signal(Signal::Served(tenant));
        }
    }

    /// Adds a job. The future resolves once Redis has it.
    pub fn add(&self, ticket: Ticket, when: When) -> impl Future<Output = Result<(), RedisError>> + use<> {
        let (ack, added) = oneshot::channel();
        self.post(|outbox| outbox.tickets.push_back((ticket, when, Some(ack))));
        async { receive(added).await.map(drop) }
    }

    /// Adds a stored job without waiting for Redis: if Redis fails, the sweep adds it.
    pub fn put_back(&self, ticket: Ticket, when: When) {
        self.post(|outbox| outbox.tickets.push_back((ticket, when, None)));
    }

    /// Queues a signal for the next exchange. Signals keep their order.
    pub fn signal(&self, signal: Signal) {
        let signals = &mut self.outbox.lock().signals;
        let mut answers = signals.iter().rev().take_while(|queued| matches!(queued, Signal::Answered(_)));
        if !answers.any(|&queued| queued == signal) {
            signals.push(signal);
        }
        self.released.notify_one();
    }

    /// Sends a signal now, and returns once [`Self::pause`] and [`Self::hold_of`] show what came of it.
    pub async fn report(&self, signal: Signal) {
        self.signal(signal);
        self.flush().await.ok();
    }

    /// Whether the lane's last pause for credentials ended with a call whose token the OPCO accepted.
    pub async fn has_cleared_the_token(&self) -> bool {
        let exists = self.shared.redis.query(redis::pipe().exists(format!("{}cleared", self.prefix))).await;
        matches!(exists, Ok((true,)))
    }

    /// Sends what is in the outbox, and returns the lane's status after that exchange.
    pub async fn flush(&self) -> Result<LaneStatus, RedisError> {
        let (ack, status) = oneshot::channel();
        self.post(|outbox| outbox.acks.push(ack));
        receive(status).await
    }

    /// Removes all that Redis has of these tenants in this lane. No replica may still be adding to it.
    pub async fn forget(&self, tenants: &[Uuid]) -> Result<(), RedisError> {
        // A ticket moves from `parked` to `delayed` to its queue, so in this order none slips through.
        for key in ["parked", "delayed"].map(|set| format!("{}{set}", self.prefix)) {
            for tenant in tenants {
                self.remove_matching(&key, &format!("?{}*", tenant.simple())).await?;
            }
        }
        let (ack, status) = oneshot::channel();
        self.post(|outbox| {
            outbox.signals.extend(tenants.iter().copied().map(Signal::Deleted));
            outbox.acks.push(ack);
        });
        receive(status).await.map(drop)
    }

    /// Goes through the sorted set in pages, since one script for all of it would stop every lane.
    async fn remove_matching(&self, key: &str, pattern: &str) -> Result<(), RedisError> {
        let (redis, mut cursor) = (&self.shared.redis, 0);
        loop {
            let mut scan = redis::pipe();
            scan.cmd("ZSCAN")
                .arg(key)
                .arg(cursor)
                .arg("MATCH")
                .arg(pattern)
                .arg("COUNT")
                .arg(MAX_PER_EXCHANGE);
            let ((next, found),): ((u64, Vec<Vec<u8>>),) = redis.query(&scan).await?;
            if !found.is_empty() {
                // Each member is followed by its score.
                let members = Vec::from_iter(found.into_iter().step_by(2));
                redis.query::<()>(redis::pipe().zrem(key, members).ignore()).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    pub async fn reading(&self) -> Result<LaneReading, RedisError> {
        let LaneStatus { pause, rate_share, minute } = self.flush().await?;
        let keys =
            Vec::from_iter((minute - 60..=minute).map(|minute| format!("{}calls:{minute}", self.prefix)));
        let (calls,): (Vec<Option<i64>>,) =
            self.shared.redis.query(redis::pipe().cmd("MGET").arg(keys)).await?;
        Ok(LaneReading {
            pause,
            current_rate: rate_share * self.limits.rate_per_second,
            calls_by_minute: calls.into_iter().map(|calls| calls.unwrap_or(0).max(0) as u64).collect(),
        })
    }

    fn post(&self, write: impl FnOnce(&mut Outbox)) {
        write(&mut self.outbox.lock());
        self.wake.notify_one();
    }

    /// Runs until it is aborted. With no `runner` it takes no jobs, but still adds them and gets extra
    /// slots.
    pub async fn run(self: Arc<Self>, runner: Option<impl JobRunner>) {
        let topic = Topic::named(&self.prefix);
        let mut hinted = self.shared.hints.subscribe(topic);
        let (replica, mut connection, mut is_down) = (random_id(), None, false);
        loop {
            // Lets the tasks that are ready to run add to the outbox first.
            tokio::task::yield_now().await;
            let (mut acks, signals, extra_slots_wanted) = {
                let mut outbox = self.outbox.lock();
                outbox.extra_slots.retain(|waiter| !waiter.is_closed());
                (
                    std::mem::take(&mut outbox.acks),
                    std::mem::take(&mut outbox.signals),
                    outbox.extra_slots.len(),
                )
            };
            let mut tickets = Vec::new();
            let mut wait = self.take_tickets(MAX_PER_EXCHANGE, &mut tickets, &mut acks);
            let in_flight = self.in_flight.load(Ordering::Relaxed);
            let runner = runner.as_ref().filter(|runner| runner.is_ready(&self.opco));
            let free = self.limits.concurrency.saturating_sub(in_flight).min(MAX_PER_EXCHANGE as u32);
            let exchange = Exchange {
                prefix: &self.prefix,
                replica,
                limits: self.limits,
                in_flight,
                unspent: self.unspent.swap(0, Ordering::Relaxed),
                holds_version: self.holds.lock().0,
                extra_slots_wanted,
                jobs_wanted: if runner.is_some() { free } else { 0 },
                signals: &signals,
                tickets: &tickets,
            };

            let mut slots_are_wanted = extra_slots_wanted > 0;
            let status = match self.exchange(&exchange, &mut connection).await {
                Ok(granted) => {
                    if std::mem::take(&mut is_down) {
                        tracing::info!(opco = self.opco, "Redis is back");
                    }
                    if granted.has_more && !tickets.is_empty() {
                        self.shared.hints.send_to_peers(topic);
                    }
                    wait = wait.min(granted.wait);
                    slots_are_wanted |= granted.has_more;
                    Ok(self.hand_out(granted, runner))
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_down, true) {
                        tracing::warn!(opco = self.opco, %error, "the lane cannot reach Redis");
                    }
                    // Tickets that came meanwhile fail too, rather than wait for another timeout.
                    self.take_tickets(usize::MAX, &mut tickets, &mut acks);
                    self.outbox.lock().extra_slots.clear();
                    wait = RECONNECT_PAUSE;
                    Err(error)
                }
            };
            for ack in acks {
                ack.send(status.clone()).ok();
            }

            let released = async {
                self.released.notified().await;
                if !slots_are_wanted {
                    tokio::time::sleep(RELEASE_DELAY).await;
                }
            };
            tokio::select! {
                biased;
                () = self.wake.notified() => {}
                () = hinted.changed() => {}
                () = released => {}
                () = tokio::time::sleep(wait) => {}
            }
        }
    }

    /// Takes up to `most` tickets from the outbox. Returns how long the next exchange may wait: zero if any
    /// remain.
    fn take_tickets(&self, most: usize, tickets: &mut Vec<(Ticket, When)>, acks: &mut Vec<Ack>) -> Duration {
        let waiting = &mut self.outbox.lock().tickets;
        for (ticket, when, ack) in waiting.drain(..most.min(waiting.len())) {
            tickets.push((ticket, when));
            acks.extend(ack);
        }
        if waiting.is_empty() { Duration::MAX } else { Duration::ZERO }
    }

    async fn exchange(
        &self,
        exchange: &Exchange<'_>,
        kept: &mut Option<MultiplexedConnection>,
    ) -> Result<Granted, RedisError> {
        loop {
            let was_open = kept.is_some();
            let granted = async {
                let connection = match kept {
                    Some(connection) => connection,
                    None => kept.insert(self.shared.redis.dedicated_connection().await?),
                };
                exchange.run(connection).await
            };
            let error = match granted.await {
                Ok(granted) => return Ok(granted),
                Err(error) => error,
            };
            // The lost reply may have held job ids, and the next server may be empty or out of date.
            self.shared.sweep_wanted.store(true, Ordering::Relaxed);
            *kept = None;
            if !was_open || error.timed_out {
                return Err(error);
            }
        }
    }

    fn hand_out(self: &Arc<Self>, granted: Granted, runner: Option<&impl JobRunner>) -> LaneStatus {
        let Granted { extra_slots, jobs, probes, quiet_for, holds, status, .. } = granted;
        if let Some(holds) = holds {
            *self.holds.lock() = holds;
        }
        let before = std::mem::replace(&mut *self.status.lock(), status);
        match status.pause {
            pause if pause == before.pause => {}
            Some(pause) => tracing::error!(opco = self.opco, cause = ?pause.reason, "the lane is paused"),
            None => tracing::info!(opco = self.opco, "the lane runs again"),
        }

        let waiters = Vec::from_iter(self.outbox.lock().extra_slots.drain(..extra_slots));
        for waiter in waiters {
            waiter.send(Slot::new(self, true)).ok();
        }
        if let Some(runner) = runner {
            for job in jobs {
                let mut slot = Slot::new(self, false);
                (slot.is_lane_probe, slot.quiet_for) = (status.pause.is_some(), quiet_for);
                slot.probe = probes.iter().find(|(id, _)| *id == job).map(|&(_, part)| part);
                runner.start(Some(job).filter(|job| !job.is_nil()), slot);
            }
        }
        status
    }
}

async fn receive(ack: oneshot::Receiver<Result<LaneStatus, RedisError>>) -> Result<LaneStatus, RedisError> {
    match ack.await {
        Ok(status) => status,
        // The loop is aborted only as the process ends.
        Err(_) => std::future::pending().await,
    }
}
