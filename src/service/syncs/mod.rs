//! Syncs: finding out what an OPCO has decided, and raising an event for each change.
//!
//! A `sync-discovery` job pages through the dossiers' states, and queues a `sync-batch` job for every
//! 30 dossiers that it is to read whole: all of them, or for a poll those whose row has changed or that
//! are due for a `refresh`. Once the batches have ended, it pages through the invoices. A worker makes one
//! read at a time, and `record` stores what it found in one transaction, so a crash loses and repeats
//! nothing.

mod compare;
#[cfg(test)]
mod golden;
mod key_expiry;
mod poll;
mod progress;
mod record;
mod refresh;
mod start;

use std::sync::Arc;

pub(super) use self::{
    progress::{Phase, SyncProgress},
    record::Finding,
};
use super::Relay;

#[derive(Clone)]
pub struct Syncs {
    relay: Arc<Relay>,
}

impl Syncs {
    pub(super) fn new(relay: Arc<Relay>) -> Self {
        Self { relay }
    }
}
