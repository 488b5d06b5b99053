//! Converts a `ListJobsRequest` to the service's filter.

use strum::IntoEnumIterator;
use uuid::Uuid;

use super::Api;
use crate::{
    job::{FailureCode, Time},
    proto,
    refusal::Refusal,
    service::JobFilter,
    view,
};

impl Api {
    /// One page of the tenant's jobs, or of all tenants', and the next page's token.
    pub(super) async fn page(
        &self,
        tenant: Option<Uuid>,
        request: proto::ListJobsRequest,
    ) -> Result<(Vec<proto::TenantJob>, String), Refusal> {
        let filter = JobFilter {
            tenant,
            state: optional_enum("state", request.state)?,
            job_type: optional_enum("type", request.r#type)?,
            opco: match request.opco_id.trim() {
                "" => None,
                id => Some(self.service.opcos.id(id)?.to_owned()),
            },
            error_code: error_code(request.error_code.trim())?,
            created_from: time("createdAfter", request.created_after)?,
            created_before: time("createdBefore", request.created_before)?,
        };
        self.service.jobs.list(&filter, request.page_size, &request.page_token).await
    }
}

/// None for protobuf's "unspecified", which is 0.
pub fn optional_enum<E: TryFrom<i32>>(path: &str, number: i32) -> Result<Option<E>, Refusal> {
    (number != 0)
        .then(|| number.try_into().map_err(|_| Refusal::invalid(path, "is not a known value")))
        .transpose()
}

fn time(path: &str, timestamp: Option<prost_types::Timestamp>) -> Result<Option<Time>, Refusal> {
    timestamp
        .map(|time| view::time_from(time).ok_or_else(|| Refusal::invalid(path, "is out of range")))
        .transpose()
}

fn error_code(name: &str) -> Result<Option<FailureCode>, Refusal> {
    let found = FailureCode::iter().find(|code| code.name().eq_ignore_ascii_case(name));
    if found.is_none() && !name.is_empty() {
        let names = Vec::from_iter(FailureCode::iter().map(FailureCode::name)).join(", ");
        return Err(Refusal::invalid("errorCode", format!("must be one of {names}")));
    }
    Ok(found)
}
