//! Webhooks, syncs and polls.

mod deliveries;
mod hooks;
pub mod receiver;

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

/// Receivers are on loopback.
fn setup() -> Setup {
    Setup::new().set("webhooks.allow_private_targets", true)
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
        let created = create_hook(cfa, &receiver.url(), events).await.expect(201);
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
