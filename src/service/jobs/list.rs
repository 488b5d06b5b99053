//! Pages of jobs: their filters, their size and their tokens.

use base64_simd::URL_SAFE_NO_PAD;
use chrono::DateTime;
use prost::Message;
use uuid::Uuid;

use super::{Jobs, Scope};
pub use crate::service::store::JobFilter;
use crate::{
    job::Job,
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

impl Jobs {
    /// One page, newest first, and the next page's token, which is empty after the last.
    pub async fn list(
        &self,
        filter: &JobFilter,
        size: i32,
        token: &str,
    ) -> Result<(Vec<proto::TenantJob>, String), Refusal> {
        let size = page_size(size)?;
        let after = (!token.is_empty()).then(|| cursor(token).ok_or_else(unknown_token)).transpose()?;
        let found = self.relay.store.list(filter, after, size + 1).await?;

        let (mut page, mut bytes) = (Vec::new(), 0);
        for job in found.iter().take(size) {
            let message = self.show_with_tenant(job, Scope { tenant: filter.tenant, opco_id: "" });
            bytes += message.encoded_len();
            if bytes > MAX_PAGE_BYTES && !page.is_empty() {
                break;
            }
            page.push(message);
        }
        let last = found[..page.len()].last().filter(|_| found.len() > page.len());
        Ok((page, last.map(token_after).unwrap_or_default()))
    }
}

fn token_after(job: &Job) -> String {
    let micros = job.created_at().timestamp_micros().to_be_bytes();
    URL_SAFE_NO_PAD.encode_to_string([&micros[..], job.id().as_bytes()].concat())
}

fn cursor(token: &str) -> Option<Cursor> {
    let bytes = URL_SAFE_NO_PAD.decode_to_vec(token).ok()?;
    let (micros, id) = bytes.split_first_chunk()?;
    let created_at = DateTime::from_timestamp_micros(i64::from_be_bytes(*micros))?;
    // The conversion to a timestamp and back refuses years that PostgreSQL cannot store.
    Some(Cursor { created_at: view::time_from(view::timestamp(created_at))?, id: Uuid::from_slice(id).ok()? })
}
