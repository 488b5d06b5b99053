//! The database's clock, advanced between lease renewals by this machine's monotonic clock.

use std::time::Instant;

use chrono::SubsecRound;
use parking_lot::Mutex;

use crate::job::Time;

pub struct Clock(Mutex<(Time, Instant)>);

impl Clock {
    pub fn new(now: Time) -> Self {
        Self(Mutex::new((now, Instant::now())))
    }

    /// The database's time was `reading` at some point since `asked`. The clock is corrected only if that
    /// proves it wrong, so that a slow reply does not make time jump.
    pub fn correct(&self, reading: Time, asked: Instant) {
        let mut anchor = self.0.lock();
        let estimate = anchor.0 + anchor.1.elapsed();
        let bounded = estimate.clamp(reading, reading + asked.elapsed());
        if bounded != estimate {
            *anchor = (bounded, Instant::now());
        }
    }

    /// The time, truncated to the microseconds that PostgreSQL stores.
    pub fn now(&self) -> Time {
        let (time, instant) = *self.0.lock();
        (time + instant.elapsed()).trunc_subsecs(6)
    }
}
