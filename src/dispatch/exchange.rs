//! The arguments and the reply of `lane.lua`.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use deadpool_redis::redis::{Script, ScriptInvocation, aio::MultiplexedConnection};
use uuid::Uuid;

use super::{Hold, LaneLimits, Part, RedisError, Signal};
use crate::job::{Call, PauseReason, Priority, Time};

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
    /// Once neither the lane nor the route of this call is held, or as a probe. Jobs that have not failed
    /// probe first, so that a few bad ones cannot keep a route held.
    Parked {
        call: Call,
        has_failed: bool,
    },
    /// For the sweep: now, unless the job is parked.
    Restored,
}

/// One run of `lane.lua`: what this replica reports, and what it asks for.
pub struct Exchange<'a> {
    pub prefix: &'a str,
    pub replica: Uuid,
    pub limits: LaneLimits,
    pub in_flight: u32,
    /// Rate permits that were granted and led to no call, less the calls that were made on credit.
    pub unspent: i32,
    /// The version of the holds that this replica has.
    pub holds_version: u64,
    pub extra_slots_wanted: usize,
    pub jobs_wanted: u32,
    pub signals: &'a [Signal],
    pub tickets: &'a [(Ticket, When)],
}

/// What one exchange gave this replica.
pub struct Granted {
    pub extra_slots: usize,
    /// The nil id stands for a probe of a paused lane that has no job.
    pub jobs: Vec<Uuid>,
    /// Those of the jobs that probe a held part of the lane.
    pub probes: Vec<(Uuid, Part)>,
    /// How long ago the API last answered.
    pub quiet_for: Duration,
    /// The held parts and their version, if they have changed.
    pub holds: Option<(u64, HashMap<Part, Hold>)>,
    /// How long until the next exchange is due, if nothing happens on this replica before.
    pub wait: Duration,
    /// More jobs may be waiting in the lane.
    pub has_more: bool,
    pub status: LaneStatus,
}

#[derive(Clone, Copy, Default)]
pub struct LaneStatus {
    pub pause: Option<Hold>,
    /// The part of the configured rate that is allowed now.
    pub rate_share: f64,
    /// The present minute by Redis's clock, which names the key that counts calls.
    pub minute: u64,
}

/// The script's numbers for what is wrong, and when it began.
fn hold(reason: u8, since_ms: i64) -> Option<Hold> {
    let reasons =
        [PauseReason::Outage, PauseReason::Credentials, PauseReason::ApiKey, PauseReason::Throttled];
    Some(Hold {
        reason: *reasons.get(usize::from(reason).checked_sub(1)?)?,
        since: Time::from_timestamp_millis(since_ms)?,
    })
}

/// As the last line of the script has it.
type ScriptReply = (
    usize,
    Vec<u8>,
    u64,
    bool,
    (u8, i64, f64, u64, u64),
    Vec<(Vec<u8>, Vec<u8>)>,
    u64,
    Vec<(Vec<u8>, u8, i64)>,
);

impl Exchange<'_> {
    pub async fn run(&self, connection: &mut MultiplexedConnection) -> Result<Granted, RedisError> {
        let (extra_slots, ids, wait_ms, has_more, status, probes, holds_version, holds): ScriptReply =
            self.invocation().invoke_async(connection).await?;
        let (down, down_since, share, minute, quiet_ms) = status;
        let probe = |(id, name): (Vec<u8>, Vec<u8>)| Some((Uuid::from_slice(&id).ok()?, Part::named(&name)?));
        let held =
            |(name, reason, since): (Vec<u8>, u8, i64)| Some((Part::named(&name)?, hold(reason, since)?));
        Ok(Granted {
            extra_slots,
            jobs: ids.as_chunks().0.iter().copied().map(Uuid::from_bytes).collect(),
            probes: probes.into_iter().filter_map(probe).collect(),
            quiet_for: Duration::from_millis(quiet_ms),
            holds: (holds_version != self.holds_version)
                .then(|| (holds_version, holds.into_iter().filter_map(held).collect())),
            wait: Duration::from_millis(wait_ms),
            has_more,
            status: LaneStatus { pause: hold(down, down_since), rate_share: share / 1000.0, minute },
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
        call.arg(self.holds_version).arg(self.signals.len());
        for signal in self.signals {
            call.arg(signal.encode());
        }

        let (mut ready, waiting): (Vec<&(Ticket, When)>, Vec<_>) =
            self.tickets.iter().partition(|(_, when)| *when == When::Now);
        call.arg(waiting.len());
        for (ticket, when) in waiting {
            match when {
                When::After(delay) => call.arg(delay.as_millis() as u64 + 1),
                When::Parked { call: held, has_failed } => call
                    .arg([&b"P"[..], &Part::Route(*held).name(), &[b'0' + u8::from(*has_failed)]].concat()),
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
