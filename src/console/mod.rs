//! What the admin listener shows an operator: metrics and the console.

mod data;
mod metrics;
mod pages;

use prost_types::Timestamp;

pub use self::{data::data_routes, metrics::Metrics, pages::page_routes};
use crate::{grpc::Api, view};

/// 0 for no time. It uses the database's clock, as the jobs' timestamps do.
fn seconds_since(api: &Api, time: Option<Timestamp>) -> f64 {
    time.and_then(view::time_from).map_or(0.0, |time| (api.service.now() - time).as_seconds_f64().max(0.0))
}
