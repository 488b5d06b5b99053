//! The `[jobs]` settings: how long things wait and how often they are tried.

use std::time::Duration;

use serde::Deserialize;

const DAY: Duration = Duration::from_hours(24);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// A replica that does not renew its lease for this long loses the jobs that it has claimed.
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    /// The wait before, and between, look-ups of a call whose outcome is unknown.
    #[serde(with = "humantime_serde")]
    pub settle: Duration,
    /// How long a call must be missing from the OPCO's lists to count as absent with no witness.
    #[serde(with = "humantime_serde")]
    pub absent_after: Duration,
    /// How many attempts each step gets.
    pub attempts: u32,
    /// How long an ended job, and so its idempotency key, is kept.
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    /// The most jobs that one tenant may have open.
    pub max_waiting: u32,
    /// The longest gap between two looks for a DECA number.
    #[serde(with = "humantime_serde")]
    pub deca_poll: Duration,
    /// How long a step waits for a DECA number before it fails.
    #[serde(with = "humantime_serde")]
    pub deca_patience: Duration,
    /// How long a step waits out an outage before its failed calls spend attempts again.
    #[serde(with = "humantime_serde")]
    pub outage_patience: Duration,
    /// How long a job waits before `job.waiting` is raised.
    #[serde(with = "humantime_serde")]
    pub announce_wait_after: Duration,
    /// The shortest interval at which a tenant may have an OPCO synced.
    #[serde(with = "humantime_serde")]
    pub min_poll_interval: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(15),
            settle: Duration::from_secs(30),
            absent_after: DAY,
            attempts: 3,
            retention: 30 * DAY,
            max_waiting: 100_000,
            deca_poll: Duration::from_hours(1),
            deca_patience: 30 * DAY,
            outage_patience: 3 * DAY,
            announce_wait_after: Duration::from_mins(1),
            min_poll_interval: Duration::from_mins(1),
        }
    }
}

impl Policy {
    pub const LONGEST_POLL_INTERVAL: Duration = DAY.saturating_mul(365);

    /// 1, 2, 4… seconds, and up to a tenth more, so that jobs that failed together spread out.
    pub fn backoff(failures: u32) -> Duration {
        let doubled = Duration::from_secs(1 << failures.saturating_sub(1).min(16));
        doubled.min(LONGEST_BACKOFF).mul_f64(rand::random_range(1.0..1.1))
    }

    /// The wait before the next look for a DECA number: twice the time waited so far. So a number that comes
    /// in seconds is seen in seconds, and the first hour costs nine listings at most.
    pub fn deca_gap(&self, waited: Duration) -> Duration {
        (waited * 2).min(self.deca_poll)
    }
}
