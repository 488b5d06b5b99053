//! What can go wrong.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tokio::time::{sleep, timeout};

use super::fleet::{Fleet, LEASE, REPLICAS, SETTLE};
use super::opcos::GATEWAYS;
use super::passing;
use crate::support::*;

/// A fault is injected while calls are in flight. The wait for them is bounded, since the previous fault
/// may have paused the lanes.
const LONGEST_WAIT_FOR_CALLS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Freeze,
    Terminate,
    RollingRestart,
    KeyRotation,
    RedisFlush,
    RedisRestart,
    RedisFailover,
    PostgresRestart,
    PostgresCrash,
    Timeouts,
    DroppedReplies,
    ServerErrors,
    GatewayErrors,
    MaintenancePages,
    BrokenRoute,
    KeyQuotas,
    ExpiredKeys,
}

impl Fault {
    pub const ALL: [Self; 18] = [
        Self::Kill,
        Self::Freeze,
        Self::Terminate,
        Self::RollingRestart,
        Self::KeyRotation,
        Self::RedisFlush,
        Self::RedisRestart,
        Self::RedisFailover,
        Self::PostgresRestart,
        Self::PostgresCrash,
        Self::Timeouts,
        Self::DroppedReplies,
        Self::ServerErrors,
        Self::GatewayErrors,
        Self::MaintenancePages,
        Self::BrokenRoute,
        Self::KeyQuotas,
        Self::ExpiredKeys,
    ];

    /// Each kind equally often, in any order.
    pub fn draw(count: usize, rng: &mut StdRng) -> Vec<Self> {
        let mut faults = Vec::from_iter(Self::ALL.into_iter().cycle().take(count));
        faults.shuffle(rng);
        faults
    }

    pub async fn inject(self, fleet: &mut Fleet, rng: &mut StdRng) {
        let (index, sim) = (rng.random_range(0..REPLICAS), fleet.app.sim.clone());
        let calls = sim.writes().len() + rng.random_range(3..15);
        timeout(LONGEST_WAIT_FOR_CALLS, fleet.app.wait_for_writes(calls)).await.ok();
        let with_and_without_storing = |rule: Rule| {
            sim.add_rule(rule.clone().store_first().times(4));
            sim.add_rule(rule.times(2));
        };
        match self {
            Self::Kill => fleet.restart(index, Signal::SIGKILL).await,
            Self::Freeze => {
                fleet.replica(index).signal(Signal::SIGSTOP);
                // The freeze outlasts the lease, but ends before the look-up's second listing. A write
                // that was frozen on its way to the socket and left later than that could be a duplicate,
                // which docs/guarantees.md allows.
                sleep(LEASE + SETTLE).await;
                fleet.replica(index).signal(Signal::SIGCONT);
            }
            Self::Terminate => fleet.restart(index, Signal::SIGTERM).await,
            Self::RollingRestart => fleet.rolling_restart().await,
            Self::KeyRotation => fleet.rotate_key().await,
            Self::RedisFlush => fleet.redis.flush().await,
            Self::RedisRestart => fleet.redis.restart_master().await,
            Self::RedisFailover => fleet.redis.fail_over().await,
            Self::PostgresRestart => fleet.app.postgres().restart().await.unwrap(),
            Self::PostgresCrash => {
                fleet.app.postgres().crash().await.unwrap();
                // The outage lasts until every lease has run out.
                sleep(LEASE).await;
                fleet.app.postgres().restart().await.unwrap();
            }
            Self::MaintenancePages => passing::show_maintenance_pages(&sim, rng).await,
            Self::BrokenRoute => passing::break_the_factures_route(&sim).await,
            Self::KeyQuotas => passing::impose_key_quotas(&sim).await,
            Self::ExpiredKeys => passing::expire_keys(&sim, rng).await,
            Self::Timeouts => with_and_without_storing(Rule::writes().hang()),
            Self::DroppedReplies => with_and_without_storing(Rule::writes().drop_connection()),
            Self::ServerErrors => with_and_without_storing(Rule::writes().fail(500)),
            Self::GatewayErrors => {
                GATEWAYS.into_iter().for_each(|one| with_and_without_storing(Rule::writes().gateway(one)));
            }
        }
        fleet.wait_until_healthy().await;
    }
}
