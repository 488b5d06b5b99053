//! Upkeep of the stores. Any replica may do it, and Redis picks one at a time.

mod rekey;
mod retention;
mod sweep;

pub use rekey::rekey;
pub use retention::delete_expired_jobs;
pub use sweep::run_sweeps;
