//! Jobs that were just written, kept sealed in memory so that a worker of this replica need not
//! read them back. A stale copy does no harm: the claim is still a fenced write to PostgreSQL.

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
    /// A full cache refuses the new job, since the older ones will be asked for first.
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

    /// Drops the jobs that were already here at the previous call: another replica ran them, or they have a
    /// long wait.
    pub fn evict_old(&self) {
        let mut entries = self.0.lock();
        entries.by_id.retain(|_, entry| !std::mem::replace(&mut entry.is_old, true));
        entries.bytes = entries.by_id.values().map(|entry| entry.bytes).sum();
    }

    pub fn clear(&self) {
        *self.0.lock() = Entries::default();
    }
}
