//! What concerns a tenant as a whole: its name, and removing it or one of its contracts.

mod activity;
mod deletion;
mod erasure;
mod names;
mod traces;

pub use activity::{Activity, WorkGuard};
pub use erasure::Erased;
pub use traces::{Link, Row, Trace};
