//! Reading a feed from a cursor.
//!
//! An event draws its position from a sequence when it is inserted, so a lower position can commit after a
//! higher one. A reader therefore stops at the *horizon*, below which nothing is still uncommitted (see the
//! SQL function `feed_horizon`). Writers wait for nobody, and a transaction that queues no event for a feed
//! holds nothing back. Transaction ids would not do: any long transaction holds back the oldest one, and
//! they mean nothing in a restored database.

use std::time::Duration;

use base64_simd::URL_SAFE_NO_PAD;
use bytes::Bytes;
use chrono::DateTime;
use uuid::Uuid;

use crate::{
    job::{Event, Time},
    secret::OpenError,
    service::store::{Result, Store, sealed::DELIVERY_BODY},
};

/// A feed waits for its reader as long as a hook's tries last, however short `jobs.retention` is.
const SHORTEST_RETENTION: Duration = Duration::from_hours(5 * 24);

/// How far a reader is in one feed.
#[derive(Clone, Copy)]
pub struct FeedCursor {
    feed: Uuid,
    position: i64,
    /// The latest time at which an event up to `position` was queued. A database that has lost commits
    /// draws positions again, and this tells those events from the ones that were read.
    time: Time,
}

impl FeedCursor {
    /// None if `text` is not a cursor of this feed.
    pub fn parse(feed: Uuid, text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode_to_vec(text).ok()?;
        let (&[tag, position, micros], []) = bytes.as_chunks::<8>() else { return None };
        let (position, micros) = (i64::from_be_bytes(position), i64::from_be_bytes(micros));
        let time = DateTime::from_timestamp_micros(micros)?;
        (feed.as_bytes().starts_with(&tag) && position >= 0 && micros >= 0).then_some(Self {
            feed,
            position,
            time,
        })
    }

    pub fn text(&self) -> String {
        let (position, micros) = (self.position.to_be_bytes(), self.time.timestamp_micros().to_be_bytes());
        URL_SAFE_NO_PAD.encode_to_string([&self.feed.as_bytes()[..8], &position, &micros].concat())
    }
}

pub struct FeedEvent {
    pub id: Uuid,
    pub tenant: Uuid,
    pub event: Event,
    /// Where a reader is once it has this event.
    pub cursor: FeedCursor,
    /// Empty if the stored event was altered.
    pub body: Bytes,
}

pub struct FeedPage {
    pub events: Vec<FeedEvent>,
    pub cursor: FeedCursor,
    pub next: NextEvent,
}

/// What follows a page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextEvent {
    NotYet,
    /// It did not fit in the page.
    Ready,
    /// It is committed, but past the horizon.
    Held,
}

/// A page ends at either limit, but always holds its first event whole.
#[derive(Clone, Copy)]
pub struct FeedPageSize {
    pub events: usize,
    pub bytes: i64,
}

/// Why a feed gives no page.
pub enum FeedObstacle {
    Deleted,
    /// Retention has deleted an event that the reader has not seen.
    CursorExpired,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: Option<Uuid>,
    tenant: Option<Uuid>,
    event: i16,
    position: i64,
    queued_at: Time,
    is_held: bool,
    body: Option<Vec<u8>>,
}

impl Store {
    /// The events after a cursor, or else from the oldest that is kept.
    pub async fn read_feed(
        &self,
        feed: Uuid,
        after: Option<FeedCursor>,
        size: FeedPageSize,
    ) -> Result<Result<FeedPage, FeedObstacle>> {
        let read =
            sqlx::query_as("SELECT * FROM read_feed($1, $2, $3, $4, $5) ORDER BY id IS NOT NULL, position")
                .bind(feed)
                .bind(after.map(|cursor| cursor.position))
                .bind(after.map(|cursor| cursor.time))
                .bind(size.events as i32 + 1)
                .bind(size.bytes);
        let mut rows = read.fetch_all(&self.pool).await?.into_iter();
        let Some(Row { id: None, position, queued_at: time, .. }) = rows.next() else {
            return Ok(Err(FeedObstacle::Deleted));
        };
        let mut cursor = after.unwrap_or(FeedCursor { feed, position, time });
        if cursor.position < position || cursor.time < time {
            return Ok(Err(FeedObstacle::CursorExpired));
        }

        let (mut events, mut next) = (Vec::with_capacity(rows.len()), NextEvent::NotYet);
        for Row { id, tenant, event, position, queued_at, is_held, body } in rows {
            let Some((id, body)) = id.zip(body).filter(|_| events.len() < size.events) else {
                next = if is_held { NextEvent::Held } else { NextEvent::Ready };
                break;
            };
            let body = match self.ring.open(DELIVERY_BODY.at(id, 0), body) {
                Err(OpenError::Damaged) => {
                    tracing::error!(delivery_id = %id, "the stored event is unreadable");
                    Bytes::new()
                }
                opened => opened?,
            };
            cursor = FeedCursor { feed, position, time: cursor.time.max(queued_at) };
            let (tenant, event) =
                (tenant.unwrap_or_default(), i32::from(event).try_into().unwrap_or_default());
            events.push(FeedEvent { id, tenant, event, cursor, body });
        }
        Ok(Ok(FeedPage { events, cursor, next }))
    }

    /// Deletes up to `limit` events of each feed that have been kept long enough. Returns how many.
    pub(in crate::service::store) async fn trim_feeds(&self, retention: Duration, limit: i64) -> Result<u64> {
        let cutoff = self.now() - retention.max(SHORTEST_RETENTION);
        let trim = sqlx::query_scalar("SELECT trim_feeds($1, $2)").bind(cutoff).bind(limit);
        let deleted: i64 = trim.fetch_one(&self.pool).await?;
        Ok(deleted as u64)
    }
}
