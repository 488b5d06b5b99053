//! The pages of a caller's list.
//!
//! The first page makes a listing or shares one. All pages then come from the register, so any replica serves
//! them without listing again. A token is signed, since it opens the register with no word from the OPCO.

use std::time::Duration;

use base64_simd::URL_SAFE_NO_PAD;
use chrono::DateTime;
use futures_util::stream::BoxStream;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use super::{Opcos, request::Request};
use crate::{
    job::Time,
    refusal::Refusal,
    service::{
        paging::unknown_token,
        store::{Entry, ListedEntry, Position, TenantList},
    },
};

/// Counted from the start of the listing.
pub const TOKEN_LIFETIME: Duration = Duration::from_hours(1);
/// A page ends once it has this much of the OPCO's JSON, to stay under the 4 MiB that a gRPC client accepts.
pub const FULL_PAGE_BYTES: usize = 2 << 20;
/// For a filter that the first query did not find enough entries for.
const ENTRIES_PER_QUERY: usize = 1_000;

#[derive(Clone)]
pub struct PageQuery {
    pub opco_id: String,
    pub page_size: i32,
    pub page_token: String,
    pub no_cache: bool,
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// Empty on the last page.
    pub next_page_token: String,
    /// How many records the OPCO listed.
    pub total_size: u32,
}

/// Where a page starts: what a token holds.
#[derive(Clone, Copy)]
pub struct PageStart {
    pub listed_at: Time,
    pub total_size: u32,
    pub after: Position,
}

impl PageStart {
    fn to_bytes(self) -> Vec<u8> {
        let [listed_at, entered_at] =
            [self.listed_at, self.after.entered_at].map(|time| time.timestamp_micros().to_be_bytes());
        [&listed_at[..], &entered_at, &self.total_size.to_be_bytes(), self.after.id.as_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let time = |micros: &[u8; 8]| DateTime::from_timestamp_micros(i64::from_be_bytes(*micros));
        let (listed_at, rest) = bytes.split_first_chunk()?;
        let (entered_at, rest) = rest.split_first_chunk()?;
        let (total_size, id) = rest.split_first_chunk()?;
        let after = Position { entered_at: time(entered_at)?, id: Uuid::from_slice(id).ok()? };
        Some(Self { listed_at: time(listed_at)?, total_size: u32::from_be_bytes(*total_size), after })
    }
}

/// The job that delivered a record, and its reference.
#[derive(Default)]
pub struct Sender {
    pub job_id: Option<String>,
    pub reference: Option<String>,
}

impl Sender {
    /// That of the first of `entries` which has this number and was delivered.
    pub fn among<'e>(entries: impl IntoIterator<Item = &'e Entry>, number: &str) -> Self {
        let has_number = |entry: &&Entry| entry.number().is_some_and(|own| own.eq_ignore_ascii_case(number));
        let receipt = entries.into_iter().filter(has_number).find_map(|entry| entry.receipt.as_ref());
        receipt.map_or_else(Self::default, |receipt| Self {
            job_id: receipt.job_id().map(|id| id.to_string()),
            reference: receipt.reference.clone(),
        })
    }
}

impl Request<'_> {
    /// Where the token's page starts. Without a token, that is the start of a listing that is fresh enough.
    pub async fn page_start(&self, token: &str, filters: &[&str]) -> Result<PageStart, Refusal> {
        if let Some(start) = self.open_token(token, filters)? {
            return Ok(start);
        }
        let listing = self.listing().await?;
        Ok(PageStart {
            listed_at: listing.began_at,
            total_size: listing.size as u32,
            after: Position::default(),
        })
    }

    /// The token of the page that starts at `start`, for this key and these filters.
    pub fn token(&self, start: PageStart, filters: &[&str]) -> String {
        let content = URL_SAFE_NO_PAD.encode_to_string(start.to_bytes());
        let signature = self.digest(&[&["token", &content], filters].concat());
        format!("{content}.{}", URL_SAFE_NO_PAD.encode_to_string(signature))
    }

    /// None for an empty token.
    pub fn open_token(&self, token: &str, filters: &[&str]) -> Result<Option<PageStart>, Refusal> {
        if token.is_empty() {
            return Ok(None);
        }
        let content =
            token.split_once('.').and_then(|(content, _)| URL_SAFE_NO_PAD.decode_to_vec(content).ok());
        let start = content.and_then(|content| PageStart::from_bytes(&content));
        let is_ours =
            |start: &PageStart| self.token(*start, filters).as_bytes().ct_eq(token.as_bytes()).into();
        let start = start.filter(is_ours).ok_or_else(unknown_token)?;
        if start.listed_at + TOKEN_LIFETIME < self.relay.store.now() {
            return Err(Refusal::invalid("pageToken", "has expired; list again from the first page"));
        }
        Ok(Some(start))
    }

    /// The first `count` entries from `start` that `is_wanted` accepts.
    pub async fn listed_entries(
        &self,
        start: PageStart,
        count: usize,
        is_wanted: impl Fn(&ListedEntry) -> bool,
    ) -> Result<Vec<ListedEntry>, Refusal> {
        let (mut wanted, mut after, mut limit) = (Vec::new(), start.after, count);
        loop {
            let found =
                self.relay.store.listed_entries(self.tenant_list(), start.listed_at, after, limit).await?;
            let next = found.last().map(|last| last.position).filter(|_| found.len() == limit);
            wanted.extend(found.into_iter().filter(&is_wanted).take(count - wanted.len()));
            match next {
                Some(next) if wanted.len() < count => (after, limit) = (next, ENTRIES_PER_QUERY),
                _ => return Ok(wanted),
            }
        }
    }

    /// The entries that the keys merged with the tenant have for these numbers. Nearly always there is none.
    pub async fn merged_entries(&self, numbers: &[&str]) -> Result<Vec<Entry>, Refusal> {
        let (store, of, mut entries) = (&self.relay.store, self.tenant_list(), Vec::new());
        for tenant in store.cached_settings().merged_with(of.tenant) {
            entries.extend(store.entries(TenantList { tenant, ..of }, numbers).await?);
        }
        Ok(entries)
    }
}

impl Opcos {
    /// Each page from `query` on. One is read only when the caller is ready for it, and then in a task of its
    /// own, so that a caller who disconnects cannot stop it while it holds the listing's lock.
    pub fn stream_pages<T, F>(
        &self,
        mut query: PageQuery,
        page: impl Fn(PageQuery) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<Page<T>, Refusal>>
    where
        T: Send + 'static,
        F: Future<Output = Result<Page<T>, Refusal>> + Send + 'static,
    {
        let tasks = self.relay.tasks.clone();
        Box::pin(async_stream::try_stream! {
            loop {
                let reading = tasks.spawn(page(query.clone()));
                let page = reading.await.unwrap_or_else(|_| Err(Refusal::internal()))?;
                query.page_token = page.next_page_token.clone();
                yield page;
                if query.page_token.is_empty() {
                    break;
                }
            }
        })
    }
}
