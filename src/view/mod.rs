//! Converts between the service's types, the API's protobuf messages and their JSON.

mod json;
mod message;
pub(crate) mod work;

pub use json::{ChangeView, DetailView, ErrorView, JobView, WaitView, enum_values, time_text};
pub use message::{change_message, job_message, time_from, timestamp, wait, wait_in};
