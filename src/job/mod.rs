//! What a job is and how it may change. Nothing here touches the outside world.

mod failure;
mod kind;
mod parcel;

pub use failure::{Detail, Failure, FailureCode};
pub use kind::{Call, Kind};
pub use parcel::{MediaType, Parcel};
