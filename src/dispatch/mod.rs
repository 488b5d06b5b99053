//! Redis, which says what runs next and holds nothing but ids and counters. All of it can be
//! rebuilt from PostgreSQL, so nothing here is trusted: an id may be missing, stale or doubled.
//!
//! Keys start with `opco-relay:<deployment>:`. `lane.lua` lists those of a lane; besides them there
//! are `hints`, and `duty:<name>` for each maintenance task.

mod connection;
mod exchange;
mod hints;
mod lane;
mod signal;
mod slot;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use connection::{Redis, RedisError, Sentinel};
use deadpool_redis::redis;
pub use exchange::{Ticket, When};
pub use hints::{Hints, Topic};
pub use lane::{JobRunner, Lane, LaneLimits, LaneReading};
pub use signal::{Hold, Loss, Part, Signal};
pub use slot::{OnCredit, ReadSlots, Slot};
use uuid::Uuid;

/// How often the lanes are checked against PostgreSQL when nothing is known to be wrong.
const SWEEP_PERIOD: Duration = Duration::from_mins(1);

/// What the lanes of one replica share.
struct Shared {
    redis: Redis,
    prefix: String,
    hints: Arc<Hints>,
    sweep_wanted: AtomicBool,
}

pub struct Dispatch {
    shared: Arc<Shared>,
    lanes: BTreeMap<String, Arc<Lane>>,
}

impl Dispatch {
    pub fn new<'a>(
        redis: Redis,
        deployment: Uuid,
        lanes: impl Iterator<Item = (&'a str, LaneLimits)>,
    ) -> Self {
        let prefix = format!("opco-relay:{}:", &deployment.simple().to_string()[..12]);
        let hints = Arc::new(Hints::new(redis.clone(), format!("{prefix}hints")));
        let shared = Arc::new(Shared { redis, prefix, hints, sweep_wanted: AtomicBool::new(false) });
        let lanes = lanes.map(|(opco, limits)| (opco.to_owned(), Lane::new(shared.clone(), opco, limits)));
        Self { lanes: lanes.collect(), shared }
    }

    pub fn hints(&self) -> &Arc<Hints> {
        &self.shared.hints
    }

    pub fn lane(&self, opco: &str) -> Option<&Arc<Lane>> {
        self.lanes.get(opco)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.lanes.values()
    }

    pub async fn ping(&self) -> Result<(), RedisError> {
        self.shared.redis.ping().await
    }

    /// Notes that a lane may lack a job that PostgreSQL has.
    pub fn want_sweep(&self) {
        self.shared.sweep_wanted.store(true, Ordering::Relaxed);
    }

    /// Whether this replica should sweep now. Flushing Redis removes the duty's key, and so causes a sweep.
    pub async fn take_sweep(&self) -> Result<bool, RedisError> {
        let elected = self.take_duty("sweep", SWEEP_PERIOD).await?;
        Ok(self.shared.sweep_wanted.swap(false, Ordering::Relaxed) || elected)
    }

    /// Elects this replica to run the task `name`. True for one replica in each `period`.
    pub async fn take_duty(&self, name: &str, period: Duration) -> Result<bool, RedisError> {
        let mut take = redis::pipe();
        take.cmd("SET").arg(format!("{}duty:{name}", self.shared.prefix)).arg(1).arg("NX");
        take.arg("PX").arg(period.as_millis().max(1) as u64);
        let (taken,): (bool,) = self.shared.redis.query(&take).await?;
        Ok(taken)
    }
}
