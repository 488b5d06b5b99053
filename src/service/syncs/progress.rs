//! How far a sync has got. It is kept sealed in its job, and its size does not depend on the lists'.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::scan::PageScan;
use crate::{
    job::{IllegalMove, Job, Time},
    opco::DossierState,
    service::store::SyncCheckpoint,
};

/// Covers any OPCO's time zone and clock. A dossier that is read twice raises nothing twice.
const WINDOW_MARGIN: TimeDelta = TimeDelta::days(1);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Dossiers,
    /// The last batch to end moves the sync on.
    Batches,
    /// These come last, so that an OPCO that fails to list them still has its dossiers followed.
    Factures,
    Done,
}

/// The sync's result.
#[derive(Default, Serialize, Deserialize)]
pub struct SyncStats {
    /// No earlier sync saw the whole lists, so what this one sees first raises no event.
    pub baseline: bool,
    pub dossiers: u64,
    pub factures: u64,
    pub changes: u64,
    /// Something may have gone unseen, and the next sync looks for it again.
    pub partial: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SyncProgress {
    pub phase: Phase,
    #[serde(rename = "walk")]
    pub scan: PageScan,
    /// Tells a page that another worker has already recorded.
    pub(super) pages_read: u32,
    #[serde(rename = "bookmark")]
    pub(super) checkpoint: SyncCheckpoint,
    pub(super) has_factures: bool,
    /// Too few for a batch so far.
    pub(super) unbatched: Vec<DossierState>,
    pub(super) batches_failed: u32,
    /// The code and message of the first batch that failed.
    pub(super) first_failure: Option<(i32, String)>,
    #[serde(rename = "tally")]
    pub(super) stats: SyncStats,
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
        }
    }

    /// None if the sync has ended, or its outcome did not open.
    pub fn of(sync: &Job) -> Option<Self> {
        serde_json::from_str(sync.outcome().sync_progress.as_deref()?).ok()
    }

    /// Puts this in the job, unless the sync has ended.
    pub(super) fn keep_in(&self, sync: &mut Job) -> Result<(), IllegalMove> {
        if sync.state().is_final() {
            return Ok(());
        }
        sync.note_progress(serde_json::to_string(self).expect("it holds no map"))
    }

    /// Dossiers that the OPCO has not changed since this need no reading.
    pub fn modified_since(&self) -> Option<Time> {
        self.checkpoint.dossiers_as_of.map(|as_of| as_of - WINDOW_MARGIN)
    }
}
