//! The CFAs' webhook endpoint, on loopback. It files events by job, since a long run has tens of thousands.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::Value;

pub struct Webhook {
    pub id: String,
    pub body: Value,
}

pub type WebhooksByJob = HashMap<String, Vec<Webhook>>;

pub struct Inbox {
    pub url: String,
    pub by_job: Arc<Mutex<WebhooksByJob>>,
    _server: AbortOnDropHandle<()>,
}

impl Inbox {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let by_job = Arc::<Mutex<WebhooksByJob>>::default();
        let filed = by_job.clone();
        let receive = async move |headers: HeaderMap, raw: Bytes| {
            let body: Value = serde_json::from_slice(&raw).unwrap();
            let (id, job) =
                (headers["webhook-id"].to_str().unwrap(), body["data"]["jobId"].as_str().unwrap());
            filed.lock().entry(job.into()).or_default().push(Webhook { id: id.into(), body });
        };
        let serve = async { axum::serve(listener, axum::Router::new().fallback(receive)).await.unwrap() };
        Self { url, by_job, _server: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }
}
