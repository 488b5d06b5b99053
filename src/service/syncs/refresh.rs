//! How often a poll reads a dossier whole although its row in the list is the same. It has to, since a
//! payment may change neither the state nor `dateModification`.

use chrono::TimeDelta;

use crate::{
    job::Time,
    opco::{DossierNumbers, DossierState},
    paperwork::Standing,
    service::store::Record,
};

pub const OPEN_PERIOD: TimeDelta = TimeDelta::days(1);
/// For a dossier that is refused, cancelled or settled.
const CLOSED_PERIOD: TimeDelta = TimeDelta::days(30);
/// A batch with room left takes dossiers this much before their time. They cost no read, and come due
/// together from then on.
pub const EARLY_BY: TimeDelta = TimeDelta::hours(12);
/// The times, evenly spaced over a period, among which batches are spread.
const STEPS: u32 = 24;

/// When a dossier that a sync begun at `synced_at` has read is next due. `etat` is None if the OPCO
/// withheld it. One that has just closed gets one more daily read, for the payment that may follow.
///
/// Batches with different values of `spread` come due at different times. Zero gives a whole period.
pub fn next_refresh(synced_at: Time, etat: Option<&str>, has_changed: bool, spread: u32) -> Time {
    let is_open = has_changed || Standing::of(etat) == Standing::Live;
    let period = if is_open { OPEN_PERIOD } else { CLOSED_PERIOD };
    synced_at + period - period / STEPS as i32 * (spread % STEPS) as i32
}

/// The row that a list would show for a dossier, going by the last read of it.
pub fn as_listed(record: Record) -> DossierState {
    let numero_externe = record.numero_externe();
    let numbers = DossierNumbers { numero_externe, numero_deca: record.numero_deca, etat: record.etat };
    DossierState { numero_interne: record.number, numbers }
}
