//! Wake-up hints: "look at PostgreSQL again". They reach this replica at once, and the others
//! through a short Redis stream. A hint may be lost, so every listener also polls.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use deadpool_redis::redis;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use uuid::Uuid;

use super::{Redis, RedisError, connection::TIMEOUT};
use crate::job::random_id;

/// Under load, one message then carries many hints.
const SEND_GAP: Duration = Duration::from_millis(4);
const BLOCK: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// The prefix that tells a named topic from a job's id.
const NAMED: &[u8] = b"\0named\0\0";

/// What a hint is about: a job, by its id, or anything else, by the digest of a name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Topic(pub Uuid);

impl Topic {
    pub fn named(name: &str) -> Self {
        Self(Uuid::from_slice(&[NAMED, &Sha256::digest(name)[..8]].concat()).expect("16 bytes"))
    }
}

pub struct Hints {
    redis: Redis,
    stream: String,
    origin: Uuid,
    listeners: Mutex<HashMap<Topic, watch::Sender<()>>>,
    has_peers: AtomicBool,
    outbox: Mutex<Vec<u8>>,
    posted: Notify,
}

pub struct Subscription {
    hints: Arc<Hints>,
    topic: Topic,
    receiver: Option<watch::Receiver<()>>,
}

impl Subscription {
    /// Waits for a hint. Returns at once if one came since the last call.
    pub async fn changed(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            receiver.changed().await.ok();
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut listeners = self.hints.listeners.lock();
        self.receiver = None;
        if let Entry::Occupied(entry) = listeners.entry(self.topic)
            && entry.get().is_closed()
        {
            entry.remove();
        }
    }
}

type Messages = Option<Vec<(String, Vec<(String, (Vec<u8>, Vec<u8>))>)>>;

impl Hints {
    pub(super) fn new(redis: Redis, stream: String) -> Self {
        Self {
            redis,
            stream,
            origin: random_id(),
            listeners: Mutex::default(),
            has_peers: AtomicBool::new(true),
            outbox: Mutex::default(),
            posted: Notify::new(),
        }
    }

    pub fn subscribe(self: &Arc<Self>, topic: Topic) -> Subscription {
        let receiver = self.listeners.lock().entry(topic).or_default().subscribe();
        Subscription { hints: self.clone(), topic, receiver: Some(receiver) }
    }

    /// The jobs that have a subscriber on this replica.
    pub fn watched_jobs(&self) -> Vec<Uuid> {
        self.listeners
            .lock()
            .keys()
            .map(|topic| topic.0)
            .filter(|id| !id.as_bytes().starts_with(NAMED))
            .collect()
    }

    /// A replica with no peers writes nothing to the Redis stream.
    pub fn set_has_peers(&self, has_peers: bool) {
        self.has_peers.store(has_peers, Ordering::Relaxed);
    }

    pub fn send(&self, topic: Topic) {
        self.send_here(topic);
        self.send_to_peers(topic);
    }

    pub fn send_here(&self, topic: Topic) {
        if let Some(listener) = self.listeners.lock().get(&topic) {
            listener.send_replace(());
        }
    }

    pub fn send_to_peers(&self, topic: Topic) {
        if self.has_peers.load(Ordering::Relaxed) {
            self.outbox.lock().extend(topic.0.as_bytes());
            self.posted.notify_one();
        }
    }

    /// Empties the stream, which holds the ids of the jobs that changed last.
    pub async fn clear(&self) -> Result<(), RedisError> {
        self.redis.query(redis::pipe().cmd("XTRIM").arg(&self.stream).arg("MAXLEN").arg(0).ignore()).await
    }

    /// Carries hints to and from Redis until it is aborted. Errors are not logged, since the lanes log
    /// them.
    pub async fn run(self: Arc<Self>) {
        let send = async {
            loop {
                self.forward().await.ok();
                self.outbox.lock().clear();
                sleep(RECONNECT_PAUSE).await;
            }
        };
        let receive = async {
            loop {
                self.listen().await.ok();
                sleep(RECONNECT_PAUSE).await;
            }
        };
        tokio::join!(send, receive);
    }

    async fn forward(&self) -> Result<(), RedisError> {
        let mut connection = self.redis.dedicated_connection().await?;
        loop {
            self.posted.notified().await;
            let topics = std::mem::take(&mut *self.outbox.lock());
            let mut add = redis::cmd("XADD");
            add.arg(&self.stream)
                .arg(&["MAXLEN", "~", "200", "*"])
                .arg(&self.origin.as_bytes()[..])
                .arg(topics);
            add.exec_async(&mut connection).await?;
            sleep(SEND_GAP).await;
        }
    }

    async fn listen(&self) -> Result<(), RedisError> {
        let mut connection = self.redis.dedicated_connection().await?;
        connection.set_response_timeout(BLOCK + TIMEOUT);
        let mut last = "$".to_owned();
        loop {
            let mut read = redis::cmd("XREAD");
            read.arg("BLOCK").arg(BLOCK.as_millis() as u64).arg("STREAMS").arg(&self.stream).arg(&last);
            let messages: Messages = read.query_async(&mut connection).await?;
            for (id, (origin, topics)) in messages.into_iter().flatten().flat_map(|(_, messages)| messages) {
                last = id;
                if origin != self.origin.as_bytes() {
                    for &topic in topics.as_chunks().0 {
                        self.send_here(Topic(Uuid::from_bytes(topic)));
                    }
                }
            }
        }
    }
}
