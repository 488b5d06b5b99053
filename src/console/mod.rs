//! What the admin listener shows an operator: metrics and the console.

mod data;
mod metrics;
mod pages;

pub use self::{data::data_routes, metrics::Metrics, pages::page_routes};
use crate::{grpc::Api, proto, view};

/// 0 when no job waits. It uses the database's clock, as the job's own timestamp did.
fn longest_wait_seconds(api: &Api, lane: &proto::Lane) -> f64 {
    let oldest = lane.oldest_create_time.and_then(view::time_from);
    oldest.map_or(0.0, |time| (api.service.now() - time).as_seconds_f64().max(0.0))
}
