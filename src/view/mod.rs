//! Converts between the service's types, the API's protobuf messages and their JSON.

mod counts_json;
mod history;
mod history_json;
mod json;
mod message;
mod numbers;
mod reads;
mod subject_json;
pub(crate) mod work;

pub use counts_json::CountsView;
pub use history::{history_message, receipt_message};
pub use history_json::{HistoryView, PlannedCallView, ReceiptView};
pub use json::{ChangeView, DetailView, ErrorView, JobView, WaitView, enum_values, time_text};
pub use message::{change_message, job_message, time_from, timestamp, wait, wait_in};
pub use reads::{DossierView, FactureView, OpcoView};
