//! Syncs: finding out what an OPCO has decided, and raising an event for each change.
//!
//! A `sync-discovery` job pages through the dossiers' states and queues a `sync-batch` job for each
//! 30. Once those have ended, it pages through the invoices. Each turn makes one read (`worker`),
//! then records what it found in one transaction (`step`), so a crash loses and repeats nothing.

mod compare;
#[cfg(test)]
mod golden;
mod poll;
mod progress;
mod scan;
mod start;
mod step;

pub use progress::{Phase, SyncProgress};
pub use start::check_support;
pub use step::Finding;
