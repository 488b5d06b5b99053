//! How a job is shown: as a protobuf message, and from that as JSON.

mod json;
mod message;

pub use json::{ChangeView, DetailView, ErrorView, JobView, WaitView, enum_name, time_text};
pub use message::{change_message, job_message, time_from, timestamp, wait};
