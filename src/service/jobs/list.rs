//! Pages and counts of jobs: their size, their tokens and how far they search.

use std::cmp::Reverse;

use base64_simd::URL_SAFE_NO_PAD;
use chrono::DateTime;
use prost::Message;
use uuid::Uuid;

use super::{Jobs, Scope};
pub use crate::service::store::JobFilter;
use crate::{
    proto,
    refusal::Refusal,
    service::{
        paging::{page_size, unknown_token},
        store::Cursor,
    },
    view,
};

/// Keeps a page under the 4 MiB that a gRPC client accepts by default. One job always fits.
const MAX_PAGE_BYTES: usize = 3 << 20;
/// How many jobs one of the operator's searches tests. Each may be in a page of its own that PostgreSQL has
/// not cached, and 2,000 such took over 50 ms.
const OPERATOR_CANDIDATES: i64 = 1_000;
/// How many of its own jobs a caller's count tests. A caller's page has no such bound, and is always filled.
const CALLER_COUNT_CANDIDATES: i64 = 50_000;

impl Jobs {
    /// One page, newest first.
    pub async fn list(
        &self,
        filter: &JobFilter,
        size: i32,
        token: &str,
    ) -> Result<proto::ListJobsResponse, Refusal> {
        let size = page_size(size)?;
        let after = (!token.is_empty()).then(|| cursor(token).ok_or_else(unknown_token)).transpose()?;
        let candidates = filter.tenant.is_none().then_some(OPERATOR_CANDIDATES);
        let found = self.relay.store.list(filter, after, size + 1, candidates).await?;

        let (mut jobs, mut bytes) = (Vec::new(), 0);
        for job in found.jobs.iter().take(size) {
            let message = self.show(job, Scope { tenant: filter.tenant, opco_id: "" });
            bytes += message.encoded_len();
            if bytes > MAX_PAGE_BYTES && !jobs.is_empty() {
                break;
            }
            jobs.push(message);
        }
        let last = found.jobs[..jobs.len()].last().filter(|_| found.jobs.len() > jobs.len()).map(Cursor::of);
        Ok(proto::ListJobsResponse {
            jobs,
            next_page_token: last.or(found.stopped_at).map(token_after).unwrap_or_default(),
            searched_to_time: found
                .stopped_at
                .filter(|_| last.is_none())
                .map(|cursor| view::timestamp(cursor.created_at)),
            counts: None,
        })
    }

    pub async fn count(&self, filter: &JobFilter) -> Result<proto::JobCounts, Refusal> {
        let candidates = if filter.tenant.is_some() { CALLER_COUNT_CANDIDATES } else { OPERATOR_CANDIDATES };
        let counts = self.relay.store.count(filter, candidates).await?;
        let mut groups = Vec::from_iter(counts.groups.into_iter().map(|((opco_id, state, code), count)| {
            proto::JobCount {
                opco_id,
                state: state.into(),
                error_code: code.unwrap_or_default(),
                count: count as u32,
            }
        }));
        groups.sort_by_key(|group| Reverse(group.count));
        Ok(proto::JobCounts {
            total: groups.iter().map(|group| group.count).sum(),
            capped: counts.is_capped,
            groups,
        })
    }
}

fn token_after(Cursor { created_at, id }: Cursor) -> String {
    let micros = created_at.timestamp_micros().to_be_bytes();
    URL_SAFE_NO_PAD.encode_to_string([&micros[..], id.as_bytes()].concat())
}

fn cursor(token: &str) -> Option<Cursor> {
    let bytes = URL_SAFE_NO_PAD.decode_to_vec(token).ok()?;
    let (micros, id) = bytes.split_first_chunk()?;
    let created_at = DateTime::from_timestamp_micros(i64::from_be_bytes(*micros))?;
    // The conversion to a timestamp and back refuses years that PostgreSQL cannot store.
    Some(Cursor { created_at: view::time_from(view::timestamp(created_at))?, id: Uuid::from_slice(id).ok()? })
}
