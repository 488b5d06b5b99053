//! Converts a `ListJobsRequest` to the service's filter.

use std::ops::RangeInclusive;

use strum::IntoEnumIterator;
use uuid::Uuid;

use super::Api;
use crate::{
    job::{FailureCode, Time},
    proto,
    refusal::Refusal,
    service::{JobFilter, parse_reference},
    view,
};

const MAX_IDS: usize = 500;
/// Fewer digits would match too many jobs to sort quickly.
const MIN_PREFIX_DIGITS: usize = 4;

impl Api {
    /// One page of the tenant's jobs, or of all tenants', with their counts if the request asks for them.
    pub(super) async fn list(
        &self,
        tenant: Option<Uuid>,
        request: &proto::ListJobsRequest,
    ) -> Result<proto::ListJobsResponse, Refusal> {
        let (jobs, filter) = (&self.service.jobs, self.job_filter(tenant, request)?);
        let page = jobs.list(&filter, request.page_size, &request.page_token).await?;
        let counts = if request.count { Some(jobs.count(&filter).await?) } else { None };
        Ok(proto::ListJobsResponse { counts, ..page })
    }

    /// `tenant` is the caller, or None for the operator.
    pub(super) fn job_filter(
        &self,
        tenant: Option<Uuid>,
        request: &proto::ListJobsRequest,
    ) -> Result<JobFilter, Refusal> {
        if request.job_ids.len() > MAX_IDS {
            return Err(Refusal::invalid("jobIds", format!("has more than the limit of {MAX_IDS} ids")));
        }
        let named = Some(request.tenant_id.trim()).filter(|id| !id.is_empty());
        Ok(JobFilter {
            tenant,
            tenants: named.into_iter().map(|text| id("tenantId", text)).collect::<Result<_, _>>()?,
            ids: request.job_ids.iter().map(|text| id("jobIds", text)).collect::<Result<_, _>>()?,
            id_range: id_range(request.id_prefix.trim())?,
            reference: parse_reference(&request.reference)?,
            state: optional_enum("state", request.state)?,
            job_type: optional_enum("type", request.r#type)?,
            opco: match request.opco_id.trim() {
                "" => None,
                id => Some(self.service.opcos.id(id)?.to_owned()),
            },
            error_code: error_code(request.error_code.trim())?,
            created_from: time("createdAfter", request.created_after)?,
            created_before: time("createdBefore", request.created_before)?,
        })
    }
}

fn id(path: &str, text: &str) -> Result<Uuid, Refusal> {
    Uuid::try_parse(text.trim()).map_err(|_| Refusal::invalid(path, "must be a whole id"))
}

/// The ids that begin with `prefix`. None if that is empty.
pub(super) fn id_range(prefix: &str) -> Result<Option<RangeInclusive<Uuid>>, Refusal> {
    let digits = prefix.replace('-', "");
    let padded = |text: String| {
        Uuid::try_parse(&text).ok().filter(|_| (MIN_PREFIX_DIGITS..=32).contains(&digits.len()))
    };
    match padded(format!("{digits:0<32}")).zip(padded(format!("{digits:f<32}"))) {
        Some((first, last)) => Ok(Some(first..=last)),
        None if prefix.is_empty() => Ok(None),
        None => Err(Refusal::invalid(
            "idPrefix",
            format!("must be the first {MIN_PREFIX_DIGITS} or more hex digits of a job's id"),
        )),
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
