//! Upkeep of the stores: the loops that any replica may run, and the operator's commands.

mod check;
mod rekey;
mod retention;
mod sweep;

pub use self::{
    check::StoreCheck,
    rekey::{Rekeyed, rekey},
};
pub(super) use self::{retention::run_retention, sweep::run_sweeps};
