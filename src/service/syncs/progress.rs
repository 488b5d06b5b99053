//! How far a sync has got. It is sealed in the sync's job, and does not grow with the OPCO's lists.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::refresh::OPEN_PERIOD;
use crate::{
    job::{IllegalMove, Job, List, Time},
    opco::{DossierState, Opco},
    service::{register::PageScan, store::SyncCheckpoint},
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

/// Which dossiers a sync reads whole.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// A caller asked for the sync.
    #[default]
    All,
    /// A poll started it: those whose row in the list has changed, and those that are due for a refresh.
    Changes,
    /// A poll started it, and a caller was then given it as the sync that they asked for.
    ChangesThenAll,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The sync's result.
#[derive(Default, Serialize, Deserialize)]
pub struct SyncStats {
    /// No earlier sync saw one of the lists whole, so records first seen in that list raise no event.
    pub baseline: bool,
    pub dossiers: u64,
    pub factures: u64,
    pub changes: u64,
    /// Some records may have been missed, and a later sync looks for them again.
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) fills_register: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) scope: Scope,
    /// Every dossier is being read at once, so their next refreshes must be spread out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) spreads_refreshes: bool,
    /// When the first read of the present scan began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) scan_began_at: Option<Time>,
    /// When the latest delivery that the present scan has shown was sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) last_sent_at: Option<Time>,
}

impl SyncProgress {
    pub(super) fn new(mut checkpoint: SyncCheckpoint, opco: &Opco, scope: Scope, now: Time) -> Self {
        let (has_dossiers, has_factures) = (opco.can_list(List::Dossiers), opco.can_list(List::Factures));
        let is_stale = |time: Option<Time>| time.is_none_or(|time| time + OPEN_PERIOD < now);
        let spreads_refreshes = scope == Scope::All || is_stale(checkpoint.dossiers_as_of);
        // A filtered list cannot show that a dossier has left, nor one that came with an old date.
        checkpoint.dossiers_as_of.take_if(|_| scope == Scope::All || is_stale(checkpoint.listed_whole_at));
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
            scope,
            spreads_refreshes,
            scan_began_at: None,
            last_sent_at: None,
        }
    }

    pub(super) fn begin_scan(&mut self, phase: Phase) {
        (self.phase, self.scan) = (phase, PageScan::new());
        (self.scan_began_at, self.last_sent_at) = (None, None);
    }

    /// Goes back to the list of dossiers, to read them all.
    pub(super) fn widen_to_all(&mut self) {
        (self.scope, self.spreads_refreshes) = (Scope::All, true);
        (self.checkpoint.dossiers_as_of, self.stats.dossiers, self.stats.factures) = (None, 0, 0);
        // A page of invoices that another worker is reading must not be recorded.
        self.pages_read += 1;
        self.begin_scan(Phase::Dossiers);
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

    /// What this sync leaves for the next, which lists every dossier unless the register has them.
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
