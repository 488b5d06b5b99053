//! How far a sync has got. It is sealed in the sync's job, and does not grow with the OPCO's lists.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::service::register::PageScan;
use crate::{
    job::{IllegalMove, Job, Time},
    opco::DossierState,
    service::store::SyncCheckpoint,
};

/// Allows for any OPCO's time zone and clock error. A dossier that is read again raises no second event.
const WINDOW_MARGIN: TimeDelta = TimeDelta::days(1);

/// What a sync is doing. The phases come in this order.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Pages through the dossiers' states, and queues batches.
    Dossiers,
    /// Waits for the batches. The last one to end moves the sync on.
    Batches,
    /// Pages through the invoices. They come last, so that dossiers are followed even if this list fails.
    Factures,
    Done,
}

/// The sync's result.
#[derive(Default, Serialize, Deserialize)]
pub struct SyncStats {
    /// No earlier sync saw one of the lists whole, so records first seen in that list raise no event.
    pub baseline: bool,
    pub dossiers: u64,
    pub factures: u64,
    pub changes: u64,
    /// Some records may have been missed, and the next sync looks for them again.
    pub partial: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SyncProgress {
    pub phase: Phase,
    #[serde(rename = "walk")]
    pub scan: PageScan,
    /// Counts pages, so that a page that two workers read is recorded only once.
    pub(super) pages_read: u32,
    #[serde(rename = "bookmark")]
    pub(super) checkpoint: SyncCheckpoint,
    pub(super) has_factures: bool,
    /// Listed dossiers that do not fill a batch yet.
    pub(super) unbatched: Vec<DossierState>,
    pub(super) batches_failed: u32,
    /// The code and message of the first batch that failed.
    pub(super) first_failure: Option<(i32, String)>,
    #[serde(rename = "tally")]
    pub(super) stats: SyncStats,
    /// False for a sync that version 0.1.0 began, which entered nothing in the register.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) fills_register: bool,
}

impl SyncProgress {
    pub(super) fn new(checkpoint: SyncCheckpoint, has_dossiers: bool, has_factures: bool) -> Self {
        let baseline =
            (has_dossiers && !checkpoint.knows_dossiers) || (has_factures && !checkpoint.knows_factures);
        Self {
            phase: if has_dossiers { Phase::Dossiers } else { Phase::Factures },
            scan: PageScan::new(),
            pages_read: 0,
            checkpoint,
            has_factures,
            unbatched: Vec::new(),
            batches_failed: 0,
            first_failure: None,
            stats: SyncStats { baseline, ..SyncStats::default() },
            fills_register: true,
        }
    }

    /// The progress stored in a sync's job. None if the sync has ended, or its outcome was unreadable.
    pub fn of(sync: &Job) -> Option<Self> {
        serde_json::from_str(sync.outcome().sync_progress.as_deref()?).ok()
    }

    /// Stores this progress in the sync's job, unless the sync has ended.
    pub(super) fn keep_in(&self, sync: &mut Job) -> Result<(), IllegalMove> {
        if sync.state().is_final() {
            return Ok(());
        }
        sync.note_progress(serde_json::to_string(self).expect("it holds no map"))
    }

    /// What this sync leaves for the next, which reads every dossier unless the register has them.
    pub(super) fn next_checkpoint(&self) -> SyncCheckpoint {
        SyncCheckpoint {
            dossiers_as_of: self.checkpoint.dossiers_as_of.filter(|_| self.fills_register),
            ..self.checkpoint
        }
    }

    /// The sync asks only for dossiers modified since this time. None asks for them all.
    pub fn modified_since(&self) -> Option<Time> {
        self.checkpoint.dossiers_as_of.map(|as_of| as_of - WINDOW_MARGIN)
    }
}
