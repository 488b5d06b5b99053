//! Jobs that were just written, kept sealed in memory so that a worker of this replica need not
//! read them back. It is only a cache: the claim still goes to PostgreSQL, under the fence.

use std::collections::HashMap;

use parking_lot::Mutex;
use uuid::Uuid;

use super::Payload;
use crate::job::Job;

const MAX_BYTES: usize = 8 << 20;
const BYTES_PER_JOB: usize = 512;

struct Entry {
    job: Job,
    payloads: Vec<Payload>,
    bytes: usize,
    is_old: bool,
}

#[derive(Default)]
struct Entries {
    by_id: HashMap<Uuid, Box<Entry>>,
    bytes: usize,
}

#[derive(Default)]
pub struct RecentJobs(Mutex<Entries>);

impl RecentJobs {
    /// When full it drops the newcomer, since the older jobs are the next to be asked for.
    pub fn put(&self, job: Job, payloads: Vec<Payload>) {
        let bytes = BYTES_PER_JOB + payloads.iter().map(|payload| payload.bytes).sum::<usize>();
        let mut entries = self.0.lock();
        if entries.bytes + bytes <= MAX_BYTES {
            entries.bytes += bytes;
            if let Some(stale) =
                entries.by_id.insert(job.id(), Entry { job, payloads, bytes, is_old: false }.into())
            {
                entries.bytes -= stale.bytes;
            }
        }
    }

    pub fn take(&self, id: Uuid) -> Option<(Job, Vec<Payload>)> {
        let mut entries = self.0.lock();
        let entry = entries.by_id.remove(&id)?;
        entries.bytes -= entry.bytes;
        Some((entry.job, entry.payloads))
    }

    /// Drops what was already here at the last call: another replica took it, or it has a long wait.
    pub fn age(&self) {
        let mut entries = self.0.lock();
        entries.by_id.retain(|_, entry| !std::mem::replace(&mut entry.is_old, true));
        entries.bytes = entries.by_id.values().map(|entry| entry.bytes).sum();
    }

    pub fn clear(&self) {
        *self.0.lock() = Entries::default();
    }
}
