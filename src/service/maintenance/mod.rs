//! Upkeep of the stores: the loops that any replica may run, and the operator's commands.

mod check;
mod deca;
mod rekey;
mod restore;
mod retention;
mod sweep;
mod waits;

pub use self::{
    check::StoreCheck,
    rekey::{Rekeyed, rekey},
    restore::after_restore,
};
pub(super) use self::{
    deca::run_deca_wake_ups,
    retention::{run_register_retention, run_retention},
    sweep::run_sweeps,
    waits::run_wait_announcements,
};
