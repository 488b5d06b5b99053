//! Filters and page tokens of `ListJobs`.

use base64_simd::URL_SAFE_NO_PAD;
use chrono::DateTime;
use prost::Message;
use uuid::Uuid;

use super::{Api, jobs::present};
use crate::{
    job::{FailureCode, Time},
    proto,
    refusal::Refusal,
    store::{Cursor, Filter},
    view,
};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 500;
/// A stock client reads 4 MiB. A page holds one job at least, which always fits.
const MAX_PAGE_BYTES: usize = 3 << 20;

impl Api {
    /// Each job with its tenant, and the next page's token.
    pub(super) async fn page(
        &self,
        tenant: Option<Uuid>,
        request: proto::ListJobsRequest,
    ) -> Result<(Vec<(Uuid, proto::Job)>, String), Refusal> {
        let size = page_size(request.page_size)?;
        let filter = Filter {
            tenant,
            state: known("state", request.state)?,
            job_type: known("type", request.r#type)?,
            opco: match request.opco_id.trim() {
                "" => None,
                id => Some(self.relay.opco(id)?.0.id().to_owned()),
            },
            error_code: error_code(request.error_code.trim())?,
            created_from: time("createdAfter", request.created_after)?,
            created_before: time("createdBefore", request.created_before)?,
        };
        let found = self.relay.store.list(&filter, cursor(&request.page_token)?, size + 1).await?;

        let (mut page, mut bytes) = (Vec::new(), 0);
        for job in found.iter().take(size) {
            let message = present(&self.relay, job);
            bytes += message.encoded_len();
            if bytes > MAX_PAGE_BYTES && !page.is_empty() {
                break;
            }
            page.push((job.tenant, message));
        }
        let last = found[..page.len()].last().filter(|_| found.len() > page.len());
        Ok((page, last.map(|job| page_token(job.created_at, job.id)).unwrap_or_default()))
    }
}

pub fn page_size(asked: i32) -> Result<usize, Refusal> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(size) => Ok(size.min(MAX_PAGE_SIZE)),
        Err(_) => Err(Refusal::invalid("pageSize", "must not be negative")),
    }
}

pub fn page_token(created_at: Time, id: Uuid) -> String {
    URL_SAFE_NO_PAD
        .encode_to_string([&created_at.timestamp_micros().to_be_bytes()[..], id.as_bytes()].concat())
}

pub fn cursor(token: &str) -> Result<Option<Cursor>, Refusal> {
    let read = || {
        let bytes = URL_SAFE_NO_PAD.decode_to_vec(token).ok()?;
        let (micros, id) = bytes.split_first_chunk()?;
        let created_at = DateTime::from_timestamp_micros(i64::from_be_bytes(*micros))?;
        Some(Cursor {
            created_at: view::time_from(view::timestamp(created_at))?,
            id: Uuid::from_slice(id).ok()?,
        })
    };
    let unknown = || Refusal::invalid("pageToken", "is not a token that a list gave");
    (!token.is_empty()).then(|| read().ok_or_else(unknown)).transpose()
}

pub fn known<E: TryFrom<i32>>(path: &str, number: i32) -> Result<Option<E>, Refusal> {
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
    let found = FailureCode::ALL.into_iter().find(|code| code.name().eq_ignore_ascii_case(name));
    if found.is_none() && !name.is_empty() {
        let names = FailureCode::ALL.map(FailureCode::name).join(", ");
        return Err(Refusal::invalid("errorCode", format!("must be one of {names}")));
    }
    Ok(found)
}
