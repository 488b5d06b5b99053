//! Webhooks, syncs and polls.

mod deliveries;
mod hooks;
mod key_expiry;
mod odd_replies;
mod paging;
mod polls;
pub mod receiver;
mod secrets;
mod syncs;
mod tls;
mod waiting;

use receiver::Receiver;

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
    cfa.request(reqwest::Method::PUT, "poll").json(&json!({"interval": seconds})).reply().await
}
