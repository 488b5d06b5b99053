//! Subscribes each tenant to `job.completed`. Either way, the events are counted in the stub's ledger.

use anyhow::{Context, Result, ensure};
use opco_relay::proto::webhook_service_client::WebhookServiceClient;
use opco_relay::proto::{CreateFeedRequest, WatchFeedRequest};
use serde_json::json;
use tokio::task::JoinSet;

use crate::callers::{Answer, Rest, as_tenant};
use crate::rig::Rig;
use crate::stub::HOOK_PATH;

const EVENT: &str = "job.completed";

pub async fn add_hooks(rig: &Rig, tenants: usize) -> Result<()> {
    let mut rest = Rest::new(rig.setup.listeners.http);
    let hook = json!({ "url": format!("{}{HOOK_PATH}", rig.stub.url), "events": [EVENT] });
    for tenant in 0..tenants {
        let answer = rest.post("/webhooks", tenant, "hook", hook.to_string()).await?;
        ensure!(answer == Answer::Accepted, "the service was too busy to register a webhook");
    }
    Ok(())
}

/// Each feed is read as a gRPC stream, until the result is dropped.
pub async fn watch_feeds(rig: &Rig, tenants: usize) -> Result<JoinSet<()>> {
    let mut readers = JoinSet::new();
    for tenant in 0..tenants {
        let mut client =
            WebhookServiceClient::connect(format!("http://{}", rig.setup.listeners.grpc)).await?;
        let create = CreateFeedRequest { events: vec![EVENT.into()], ..Default::default() };
        let feed = client.create_feed(as_tenant(tenant, create)?).await?.into_inner().feed;
        let watch = WatchFeedRequest { feed_id: feed.context("no feed")?.feed_id, ..Default::default() };
        let mut events = client.watch_feed(as_tenant(tenant, watch)?).await?.into_inner();
        let ledger = rig.stub.ledger.clone();
        readers.spawn(async move {
            let end = loop {
                match events.message().await {
                    Ok(Some(_)) => ledger.lock().count_event(),
                    end => break end,
                }
            };
            ledger.lock().fault.get_or_insert(format!("a feed's stream ended: {end:?}"));
        });
    }
    Ok(readers)
}
