//! Counts each CFA key's calls in windows of one second.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Quotas {
    /// For each key, when its window began and the calls that it has made since.
    windows: HashMap<String, (Instant, u32)>,
}

impl Quotas {
    /// Counts a call, and says whether it is within the quota.
    pub fn admit(&mut self, key: &str, quota: u32) -> bool {
        let now = Instant::now();
        let (began, calls) = self.windows.entry(key.into()).or_insert((now, 0));
        if now - *began >= WINDOW {
            (*began, *calls) = (now, 0);
        }
        *calls += 1;
        *calls <= quota
    }
}
