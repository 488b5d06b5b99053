//! Webhooks, syncs and polls.

mod all_tenants;
mod cursors;
mod deliveries;
mod feeds;
mod hooks;
mod key_expiry;
mod odd_replies;
mod paging;
mod polls;
pub mod receiver;
mod recovery;
mod secrets;
mod syncs;
mod tls;
mod waiting;

use futures_util::future::join_all;
use proto::webhook_service_client::WebhookServiceClient;
use receiver::Receiver;
use reqwest::{Method, RequestBuilder};

use crate::support::*;

const ALL_EVENTS: [&str; 9] = [
    "dossier.etat_changed",
    "dossier.updated",
    "facture.etat_changed",
    "job.completed",
    "job.failed",
    "job.progress",
    "sync.started",
    "sync.batch",
    "sync.completed",
];

const CHANGES: [&str; 3] = ["dossier.etat_changed", "dossier.updated", "facture.etat_changed"];
/// An OPCO that pages and filters its states, and lists invoices.
const V2: &str = "akto";
const BATCH_READ: &str = "/v1/dossiers/liste";
const STATES_READ: &str = "/v2/dossiers/etats";

/// Allows private webhook targets, since the receivers are on loopback.
fn setup() -> Setup {
    Setup::new().set("webhooks.allow_private_targets", true).set("jobs.min_poll_interval", "1s")
}

async fn create_hook(cfa: &Cfa, url: &str, events: &[&str]) -> Reply {
    cfa.post("/webhooks").json(&json!({"url": url, "events": events})).reply().await
}

/// A hook, with a receiver of its own.
struct Hook {
    id: String,
    secret: String,
    receiver: Receiver,
}

impl Hook {
    async fn new(cfa: &Cfa, events: &[&str]) -> Self {
        let receiver = Receiver::start().await;
        Self::created(&create_hook(cfa, &receiver.url(), events).await.expect(201), receiver)
    }

    fn created(created: &Value, receiver: Receiver) -> Self {
        let text = |field: &str| created[field].as_str().unwrap().to_owned();
        Self { id: text("id"), secret: text("secret"), receiver }
    }

    fn path(&self, rest: &str) -> String {
        format!("/webhooks/{}{rest}", self.id)
    }

    async fn patch(&self, cfa: &Cfa, change: Value) -> Reply {
        cfa.request(Method::PATCH, &self.path("")).json(&change).reply().await
    }

    async fn deliveries(&self, cfa: &Cfa, query: &str) -> Vec<Value> {
        let page = cfa.get(&self.path(&format!("/deliveries?{query}"))).reply().await.expect(200);
        page["deliveries"].as_array().unwrap().clone()
    }

    /// Waits until the receiver has all that is queued.
    async fn settled(&self, cfa: &Cfa) {
        until("the deliveries to end", async || self.deliveries(cfa, "status=pending").await.is_empty())
            .await;
    }
}

/// A feed, and how far this reader is in it.
#[derive(Clone)]
struct Feed {
    id: String,
    cursor: String,
}

impl Feed {
    async fn new(cfa: &Cfa, events: &[&str]) -> Self {
        Self::created(cfa.post("/feeds").json(&json!({"events": events}))).await
    }

    async fn created(request: RequestBuilder) -> Self {
        let id = request.reply().await.expect(201)["id"].as_str().unwrap().to_owned();
        Self { id, cursor: String::new() }
    }

    fn path(&self) -> String {
        format!("/feeds/{}", self.id)
    }

    fn next_page(&self) -> String {
        format!("{}/events?after={}", self.path(), self.cursor)
    }

    /// The events of the page that `request` gives. The cursor moves past them.
    async fn take(&mut self, request: RequestBuilder) -> Vec<Value> {
        let page = request.reply().await.expect(200);
        self.cursor = page["cursor"].as_str().unwrap().to_owned();
        page["events"].as_array().unwrap().clone()
    }

    async fn read(&mut self, cfa: &Cfa) -> Vec<Value> {
        self.take(cfa.get(&self.next_page())).await
    }

    async fn stream(&self, cfa: &Cfa) -> Events {
        cfa.get(&self.next_page()).header("accept", "text/event-stream").events().await
    }
}

fn data_in(events: &[Value]) -> Vec<Value> {
    events.iter().map(|event| event["data"].clone()).collect()
}

async fn deliver_many(cfa: &Cfa, count: usize) {
    let samples = Vec::from_iter((0..count).map(|_| Sample::dossier()));
    for samples in samples.chunks(20) {
        join_all(samples.iter().map(|sample| cfa.deliver(sample))).await;
    }
}

async fn tenant_id(cfa: &Cfa) -> Value {
    cfa.get("/tenant").reply().await.expect(200)["tenantId"].take()
}

async fn start_sync(cfa: &Cfa) -> String {
    cfa.post("sync").reply().await.accepted()
}

/// Syncs, and returns the result.
async fn sync(cfa: &Cfa) -> Value {
    cfa.completed(&start_sync(cfa).await).await["result"].take()
}

fn engage(app: &App, cfa: &Cfa, number: &str) {
    app.sim.change_dossier(cfa.opco, number, json!({"etat": "ENGAGE"})).unwrap();
}

/// The numbers in the hook's `dossier.etat_changed` events, sorted, once it has them all.
async fn changed_numbers(hook: &Hook, cfa: &Cfa) -> Vec<String> {
    hook.settled(cfa).await;
    let changes = hook.receiver.data_of("dossier.etat_changed");
    let mut numbers =
        Vec::from_iter(changes.iter().map(|data| data["numeroInterne"].as_str().unwrap().to_owned()));
    numbers.sort();
    numbers
}

fn reads(app: &App, path: &str) -> usize {
    app.sim.calls(|call| call.path == path).len()
}

async fn set_poll(cfa: &Cfa, seconds: i64) -> Reply {
    cfa.request(Method::PUT, "poll").json(&json!({"interval": seconds})).reply().await
}
