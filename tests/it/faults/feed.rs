//! The reader of one feed for all tenants. It keeps hanging up, and resumes on the next replica.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use proto::webhook_service_client::WebhookServiceClient;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::fleet::{ALL_TENANTS_TOKEN, Fleet, REPLICAS};
use super::inbox::{Webhook, WebhooksByJob};
use crate::support::*;

/// Shorter than a freeze.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
const MOST_EVENTS_PER_STREAM: usize = 40;
const PAUSE_AFTER_A_CUT: Duration = Duration::from_millis(50);

pub struct FeedReader {
    id: String,
    clients: [WebhookServiceClient<tonic::transport::Channel>; REPLICAS],
    /// Each job's events, as they were read.
    pub by_job: RefCell<WebhooksByJob>,
    pub events: Cell<usize>,
    pub streams: Cell<usize>,
}

fn with_token<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("x-all-tenants-token", ALL_TENANTS_TOKEN.parse().unwrap());
    request
}

impl FeedReader {
    pub async fn create(fleet: &Fleet) -> Self {
        let mut clients = fleet.replicas().map(|replica| WebhookServiceClient::new(replica.anonymous()));
        let events = vec!["job.completed".into(), "job.failed".into()];
        let created =
            clients[0].create_feed(with_token(proto::CreateFeedRequest { events, omit_cerfa: false }));
        let id = created.await.unwrap().into_inner().feed.unwrap().feed_id;
        Self { id, clients, by_job: RefCell::default(), events: 0.into(), streams: 0.into() }
    }

    /// Reads until it is dropped.
    pub async fn run(&self, seed: u64) -> ! {
        let (mut cursor, mut rng) = (String::new(), StdRng::seed_from_u64(seed));
        for client in self.clients.iter().cycle() {
            let count = rng.random_range(1..=MOST_EVENTS_PER_STREAM);
            if let Err(status) = self.read(client.clone(), &mut cursor, count).await {
                let is_final =
                    [Code::NotFound, Code::OutOfRange, Code::InvalidArgument, Code::Unauthenticated];
                assert!(!is_final.contains(&status.code()), "{status}");
                sleep(PAUSE_AFTER_A_CUT).await;
            }
        }
        unreachable!("there is a replica")
    }

    /// Takes `count` events from one stream, and drops any that follow them.
    async fn read(
        &self,
        mut client: WebhookServiceClient<tonic::transport::Channel>,
        cursor: &mut String,
        count: usize,
    ) -> tonic::Result<()> {
        let silent = |_| tonic::Status::deadline_exceeded("no event");
        let request = with_token(proto::WatchFeedRequest { feed_id: self.id.clone(), after: cursor.clone() });
        let mut stream =
            timeout(LONGEST_SILENCE, client.watch_feed(request)).await.map_err(silent)??.into_inner();
        self.streams.update(|streams| streams + 1);
        for _ in 0..count {
            let Some(message) = timeout(LONGEST_SILENCE, stream.message()).await.map_err(silent)?? else {
                break;
            };
            let event = message.event.unwrap();
            let body: Value = serde_json::from_str(&event.body_json).unwrap();
            let job = body["data"]["jobId"].as_str().unwrap().to_owned();
            self.by_job.borrow_mut().entry(job).or_default().push(Webhook { id: event.event_id, body });
            self.events.update(|events| events + 1);
            *cursor = event.cursor;
        }
        Ok(())
    }
}
