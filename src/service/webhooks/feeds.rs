//! Reading a feed: a page, or a stream. A reader has no queue: on a hint it reads PostgreSQL again.

use std::{sync::Arc, time::Duration};

use futures_util::Stream;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until, timeout},
};
use uuid::Uuid;

use super::{HookKind, Owner, Webhooks};
use crate::{
    refusal::{Code, Refusal},
    secret::Secret,
    service::{
        Relay,
        dispatch::Topic,
        paging::page_size,
        store::{FeedCursor, FeedEvent, FeedObstacle, FeedPage, FeedPageSize, MAX_PAGE_BYTES, NextEvent},
    },
};

/// Streams and waiting requests.
pub(super) const MAX_READERS: usize = 1_000;
/// One event can wake every reader, and they must not take all the pooled connections.
pub(super) const READS_AT_ONCE: usize = 2;
const LONGEST_WAIT_TO_READ: Duration = Duration::from_secs(10);
const MAX_WAIT_SECONDS: u32 = 60;
/// Small, since a stream whose client has stalled keeps its page in memory.
const STREAM_PAGE: FeedPageSize = FeedPageSize { events: 150, bytes: 256 << 10 };
/// The longest that a lost hint delays an event.
const POLL_PERIOD: Duration = Duration::from_secs(2);
/// The same while an event is past the horizon. No hint tells when that moves, since the write that holds it
/// back may be for another feed.
const HELD_POLL_PERIOD: Duration = Duration::from_millis(100);
/// A read costs far more than an event in it, so a busy feed is read in batches. A lone event does not wait.
const SHORTEST_READ_GAP: Duration = Duration::from_millis(100);

/// A hint on this topic says that the feed has a new event, or is deleted.
pub(super) fn topic(feed: Uuid) -> Topic {
    Topic::named(feed.simple().encode_lower(&mut Uuid::encode_buffer()))
}

impl Webhooks {
    /// The next events after the cursor `after`, or from the oldest if that is empty.
    pub async fn read_feed(
        &self,
        owner: Owner,
        feed_id: &str,
        after: &str,
        size: i32,
        wait_seconds: u32,
    ) -> Result<FeedPage, Refusal> {
        if wait_seconds > MAX_WAIT_SECONDS {
            return Err(Refusal::invalid("wait", format!("must be at most {MAX_WAIT_SECONDS} seconds")));
        }
        let deadline = Instant::now() + Duration::from_secs(wait_seconds.into());
        let size = FeedPageSize { events: page_size(size)?, bytes: MAX_PAGE_BYTES };
        let mut reader = self.reader(owner, feed_id, after, size)?;
        let _permit = (wait_seconds > 0).then(|| self.permit_to_wait()).transpose()?;
        // Subscribes before the first read, so that no event falls between the two.
        let mut hinted = self.relay.dispatch.hints().subscribe(topic(reader.feed));
        loop {
            let page = reader.read().await?;
            if !page.events.is_empty() || wait_seconds == 0 {
                return Ok(page);
            }
            tokio::select! {
                biased;
                () = self.relay.stopping.cancelled() => return Ok(page),
                () = sleep_until(deadline) => return Ok(page),
                () = reader.wait(page.next, hinted.changed()) => {}
            }
        }
    }

    /// Streams the events after the cursor `after`. The stream ends only with a refusal.
    pub async fn watch_feed(
        &self,
        owner: Owner,
        feed_id: &str,
        after: &str,
    ) -> Result<impl Stream<Item = Result<FeedEvent, Refusal>> + use<>, Refusal> {
        let mut reader = self.reader(owner, feed_id, after, STREAM_PAGE)?;
        let permit = self.permit_to_wait()?;
        let mut hinted = self.relay.dispatch.hints().subscribe(topic(reader.feed));
        // The first read comes before the reply, so that an expired cursor gets a status of its own.
        let mut page = reader.read().await?;
        let stopping = self.relay.stopping.clone();
        Ok(async_stream::try_stream! {
            let _permit = permit;
            loop {
                for event in page.events {
                    yield event;
                }
                let next = stopping.run_until_cancelled(async {
                    reader.wait(page.next, hinted.changed()).await;
                    reader.read().await
                });
                let stopped = || Refusal::unavailable("This replica is shutting down. Resume the stream.");
                page = next.await.ok_or_else(stopped)??;
            }
        })
    }

    fn permit_to_wait(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let full =
            |_| Refusal::unavailable(format!("This replica is at its limit of {MAX_READERS} feed readers."));
        self.feed_readers.clone().try_acquire_owned().map_err(full)
    }

    fn reader(
        &self,
        owner: Owner,
        feed_id: &str,
        after: &str,
        size: FeedPageSize,
    ) -> Result<Reader, Refusal> {
        let feed = self.find(&owner, HookKind::Feed, feed_id)?.id;
        let unknown = || Refusal::invalid("after", "is not a cursor of this feed");
        let cursor = match after.trim() {
            "" => None,
            text => Some(FeedCursor::parse(feed, text).ok_or_else(unknown)?),
        };
        let api_key = match owner {
            Owner::Tenant(tenant) => Some(tenant.api_key.clone()),
            Owner::AllTenants => None,
        };
        Ok(Reader {
            relay: self.relay.clone(),
            reads: self.feed_reads.clone(),
            read_at: Instant::now(),
            api_key,
            feed,
            cursor,
            size,
        })
    }
}

struct Reader {
    relay: Arc<Relay>,
    reads: Arc<Semaphore>,
    /// None for a feed of all tenants.
    api_key: Option<Secret>,
    feed: Uuid,
    cursor: Option<FeedCursor>,
    size: FeedPageSize,
    read_at: Instant,
}

impl Reader {
    async fn read(&mut self) -> Result<FeedPage, Refusal> {
        // A key may be replaced because it has leaked, so its streams must not go on.
        if self
            .api_key
            .as_ref()
            .is_some_and(|key| self.relay.store.cached_settings().tenant_of(key).is_none())
        {
            return Err(Refusal::new(
                Code::NoApiKey,
                "This X-API-KEY has been replaced. Resume with the new one.",
            ));
        }
        let busy =
            |_| Refusal::unavailable("The database does not keep up with the feeds' readers. Try again.");
        let _permit = timeout(LONGEST_WAIT_TO_READ, self.reads.acquire()).await.map_err(busy)?;
        self.read_at = Instant::now();
        let page = match self.relay.store.read_feed(self.feed, self.cursor, self.size).await? {
            Ok(page) => page,
            Err(FeedObstacle::Deleted) => return Err(HookKind::Feed.not_found()),
            Err(FeedObstacle::CursorExpired) => {
                let message = "Events after this cursor are no longer kept. Catch up from the lists of jobs and \
                               dossiers, then read the feed with no cursor.";
                return Err(Refusal::new(Code::CursorExpired, message));
            }
        };
        self.cursor = Some(page.cursor);
        Ok(page)
    }

    /// Waits until another read is worth making.
    async fn wait(&self, next: NextEvent, hint: impl Future) {
        let poll_period = match next {
            NextEvent::Ready => return,
            NextEvent::Held => HELD_POLL_PERIOD,
            NextEvent::NotYet => POLL_PERIOD,
        };
        // The hint is not awaited during the gap, so the events that come meanwhile wake nothing.
        sleep_until(self.read_at + SHORTEST_READ_GAP).await;
        timeout(poll_period, hint).await.ok();
    }
}
