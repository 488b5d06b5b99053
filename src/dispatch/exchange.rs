//! The arguments and the reply of `lane.lua`.

use std::{sync::LazyLock, time::Duration};

use deadpool_redis::redis::{Script, ScriptInvocation, aio::MultiplexedConnection};
use uuid::Uuid;

use super::{LaneLimits, RedisError};
use crate::job::{PauseReason, Priority, Time};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lane.lua")));

/// A job's entry in a lane: its id, and what decides its order.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub id: Uuid,
    pub tenant: Uuid,
    pub priority: Priority,
    /// A tenant's oldest job goes first, so a retry or a later step stays ahead of newer jobs.
    pub created_at: Time,
}

impl Ticket {
    /// The name of the ticket's queue: a priority digit, then the tenant's id in hex.
    fn queue(&self) -> [u8; 33] {
        let mut name = [0; 33];
        name[0] = match self.priority {
            Priority::High => b'1',
            Priority::Normal => b'2',
            Priority::Low => b'3',
        };
        self.tenant.simple().encode_lower(&mut name[1..]);
        name
    }

    /// The ticket as the sets `delayed` and `parked` hold it.
    fn entry(&self) -> Vec<u8> {
        [&self.queue()[..], self.id.as_bytes(), self.created_at.timestamp_micros().to_string().as_bytes()]
            .concat()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    After(Duration),
    /// Once the lane is no longer paused, or as a probe when there is no other job.
    Parked,
    /// For the sweep: now, unless the job is parked.
    Restored,
}

/// What a call says about the OPCO as a whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// The OPCO is up, whether or not it accepted the paperwork.
    Answered,
    /// An operator resumed the lane. Unlike `Answered`, this does not show that our token works.
    Resumed,
    /// A 5xx, a timeout or no connection. Holds the job's id, or for a read the tenant's.
    Failed(Uuid),
    /// A fresh token was refused, for this tenant.
    TokenRefused(Uuid),
    /// No token can be had, so the lane pauses at once.
    Down(PauseReason),
    /// A 429, which halves the lane's rate for a while.
    Throttled,
}

impl Signal {
    fn encode(self) -> Vec<u8> {
        let (letter, id) = match self {
            Self::Answered => (b'A', None),
            Self::Resumed => (b'U', None),
            Self::Failed(job) => (b'F', Some(job)),
            Self::TokenRefused(tenant) => (b'R', Some(tenant)),
            Self::Down(PauseReason::Outage) => (b'O', None),
            Self::Down(PauseReason::Credentials) => (b'C', None),
            Self::Throttled => (b'T', None),
        };
        [letter].into_iter().chain(id.into_iter().flat_map(Uuid::into_bytes)).collect()
    }
}

/// One run of `lane.lua`: what this replica reports, and what it asks for.
pub struct Exchange<'a> {
    pub prefix: &'a str,
    pub replica: Uuid,
    pub limits: LaneLimits,
    pub in_flight: u32,
    /// Rate permits that were granted and led to no call.
    pub unspent: u32,
    pub extra_slots_wanted: usize,
    pub jobs_wanted: u32,
    pub signals: &'a [Signal],
    pub tickets: &'a [(Ticket, When)],
}

/// What one exchange gave this replica.
pub struct Granted {
    pub extra_slots: usize,
    pub jobs: Vec<Uuid>,
    /// How long until the next exchange is due, if nothing happens on this replica before.
    pub wait: Duration,
    /// More jobs may be waiting in the lane.
    pub has_more: bool,
    pub status: LaneStatus,
}

#[derive(Clone, Copy, Default)]
pub struct LaneStatus {
    pub pause: Option<PauseReason>,
    /// The part of the configured rate that is allowed now.
    pub rate_share: f64,
    /// The present minute by Redis's clock, which names the key that counts calls.
    pub minute: u64,
}

impl Exchange<'_> {
    pub async fn run(&self, connection: &mut MultiplexedConnection) -> Result<Granted, RedisError> {
        let (extra_slots, ids, wait_ms, down, has_more, share, minute): (
            usize,
            Vec<u8>,
            u64,
            u8,
            bool,
            f64,
            u64,
        ) = self.invocation().invoke_async(connection).await?;
        let pause = [None, Some(PauseReason::Outage), Some(PauseReason::Credentials)]
            .get(usize::from(down))
            .copied()
            .flatten();
        Ok(Granted {
            extra_slots,
            jobs: ids.as_chunks().0.iter().copied().map(Uuid::from_bytes).collect(),
            wait: Duration::from_millis(wait_ms),
            has_more,
            status: LaneStatus { pause, rate_share: share / 1000.0, minute },
        })
    }

    fn invocation(&self) -> ScriptInvocation<'static> {
        let LaneLimits { concurrency, rate_per_second, lease } = self.limits;
        let mut call = SCRIPT.key(self.prefix);
        call.arg(&self.replica.as_bytes()[..])
            .arg(concurrency)
            .arg(rate_per_second)
            .arg(lease.as_millis() as u64);
        call.arg(self.in_flight).arg(self.extra_slots_wanted).arg(self.jobs_wanted).arg(self.unspent);
        call.arg(self.signals.len());
        for signal in self.signals {
            call.arg(signal.encode());
        }

        let (mut ready, waiting): (Vec<&(Ticket, When)>, Vec<_>) =
            self.tickets.iter().partition(|(_, when)| *when == When::Now);
        call.arg(waiting.len());
        for (ticket, when) in waiting {
            match when {
                When::After(delay) => call.arg(delay.as_millis() as u64 + 1),
                When::Parked => call.arg("P"),
                When::Now | When::Restored => call.arg("S"),
            };
            call.arg(ticket.entry());
        }

        let queue = |(ticket, _): &&(Ticket, When)| (ticket.priority, ticket.tenant);
        ready.sort_by_key(queue);
        for same_queue in ready.chunk_by(|a, b| queue(a) == queue(b)) {
            call.arg(&same_queue[0].0.queue()[..]).arg(same_queue.len());
            for (ticket, _) in same_queue {
                call.arg(ticket.created_at.timestamp_micros()).arg(&ticket.id.as_bytes()[..]);
            }
        }
        call
    }
}
