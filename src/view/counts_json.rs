//! The JSON of a list's counts.

use serde::Serialize;
use utoipa::ToSchema;

use super::json::filled;
use crate::proto;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = JobCounts)]
pub struct CountsView {
    total: u32,
    /// There were too many jobs to look at, so each count is a lower bound, taken from the newest.
    capped: bool,
    /// Largest first.
    groups: Vec<CountView>,
}

/// The jobs of one OPCO with one status and, if they failed, one cause.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = JobCount)]
struct CountView {
    opco_id: String,
    status: String,
    #[schema(required)]
    error_code: Option<String>,
    count: u32,
}

impl From<proto::JobCounts> for CountsView {
    fn from(proto::JobCounts { total, capped, groups }: proto::JobCounts) -> Self {
        let groups = groups.into_iter().map(|group| CountView {
            status: group.state().to_string(),
            opco_id: group.opco_id,
            error_code: filled(group.error_code),
            count: group.count,
        });
        Self { total, capped, groups: groups.collect() }
    }
}
