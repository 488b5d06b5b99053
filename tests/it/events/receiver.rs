//! A tenant's server, on loopback, that keeps what it is sent.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use axum::serve::ListenerExt;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Value, eventually};

#[derive(Clone)]
pub struct Post {
    pub at: Instant,
    pub headers: HeaderMap,
    pub raw: Bytes,
    pub body: Value,
}

impl Post {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

pub struct Receiver {
    pub address: SocketAddr,
    posts: Arc<Mutex<Vec<Post>>>,
    connections: Arc<AtomicUsize>,
    /// The status to answer with. `None` holds every reply back.
    status: watch::Sender<Option<u16>>,
    /// The headers of each reply.
    headers: Arc<Mutex<HeaderMap>>,
    _server: AbortOnDropHandle<()>,
}

impl Receiver {
    /// Answers 200 until told otherwise. A redirect leads to another of its paths.
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (posts, connections) = (Arc::<Mutex<Vec<Post>>>::default(), Arc::<AtomicUsize>::default());
        let (status, mut wanted) = watch::channel(Some(200));
        let headers =
            Arc::new(Mutex::new(HeaderMap::from_iter([(header::LOCATION, "/elsewhere".parse().unwrap())])));
        let (kept, counted, reply_headers) = (posts.clone(), connections.clone(), headers.clone());
        let receive = async move |headers: HeaderMap, raw: Bytes| {
            let (body, before) = (serde_json::from_slice(&raw).unwrap_or_default(), *wanted.borrow());
            kept.lock().push(Post { at: Instant::now(), headers, raw, body });
            let status = match before {
                Some(status) => Some(status),
                None => wanted.wait_for(Option::is_some).await.ok().and_then(|status| *status),
            };
            let status = StatusCode::from_u16(status.unwrap_or(503)).unwrap();
            (status, reply_headers.lock().clone(), "a reply that must not be kept")
        };
        let listener = listener.tap_io(move |_| _ = counted.fetch_add(1, Ordering::Relaxed));
        let serve = async { axum::serve(listener, axum::Router::new().fallback(receive)).await.unwrap() };
        Self {
            address,
            posts,
            connections,
            status,
            headers,
            _server: AbortOnDropHandle::new(tokio::spawn(serve)),
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook-of-the-cfa", self.address)
    }

    pub fn answer(&self, status: u16) {
        self.status.send_replace(Some(status));
    }

    pub fn ask_to_wait(&self, status: u16, seconds: u64) {
        self.headers.lock().insert(header::RETRY_AFTER, seconds.into());
        self.answer(status);
    }

    pub fn hold(&self) {
        self.status.send_replace(None);
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().clone()
    }

    pub async fn wait_for(&self, count: usize) -> Vec<Post> {
        let enough = async || Some(self.posts()).filter(|posts| posts.len() >= count);
        eventually(&format!("{count} webhooks"), enough).await
    }

    /// The `data` of each such event. Repeats of one delivery are dropped, as a receiver should.
    pub fn data_of(&self, event: &str) -> Vec<Value> {
        let (posts, mut seen) = (self.posts.lock(), std::collections::HashSet::new());
        let posts =
            posts.iter().filter(|post| post.body["event"] == event && seen.insert(post.header("webhook-id")));
        posts.map(|post| post.body["data"].clone()).collect()
    }
}
