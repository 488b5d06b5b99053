//! Tenants that submit through either API, and try the next replica with the same key until one answers.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Code;
use tonic_types::StatusExt;

use super::OPCOS;
use super::fleet::{Fleet, SEATS};
use crate::support::proto::{Job, ListJobsRequest, SubmitJobRequest};
use crate::support::*;

const REQUESTS_AT_ONCE: usize = 8;
const ROUND: Duration = Duration::from_millis(1_500);
/// Shorter than a freeze, so that a request can reach two replicas.
const PATIENCE: Duration = Duration::from_secs(2);
const KINDS: [Kind; 4] = [Kind::Dossier, Kind::Dossier, Kind::Facture, Kind::Composite];

/// Each tenant, as it calls each seat.
pub struct Callers(Vec<[Cfa; SEATS]>);

pub struct Request {
    tenant: usize,
    seat: usize,
    opco: &'static str,
    kind: Kind,
    through_grpc: bool,
}

pub struct Receipt {
    pub job_id: String,
    pub api_key: String,
    pub opco: &'static str,
    pub marker: String,
}

impl Callers {
    pub fn new(fleet: &Fleet, tenants: usize) -> Self {
        let tenant = |_| {
            let cfa = fleet.app.cfa();
            fleet.replicas().map(|replica| cfa.via(replica))
        };
        Self((0..tenants).map(tenant).collect())
    }

    pub async fn subscribe(&self, url: &str) {
        let hook = json!({ "url": url, "events": ["job.completed", "job.failed"] });
        for doors in &self.0 {
            doors[0].post("/webhooks").json(&hook).reply().await.expect(201);
        }
    }

    pub fn draw(&self, count: usize, dice: &mut StdRng) -> Vec<Request> {
        let request = |_| Request {
            tenant: dice.random_range(0..self.0.len()),
            seat: dice.random_range(0..SEATS),
            opco: OPCOS.choose(dice).unwrap(),
            kind: *KINDS.choose(dice).unwrap(),
            through_grpc: dice.random(),
        };
        (0..count).map(request).collect()
    }

    /// Half at once, to fill the lanes, and the rest over the time that a fault takes.
    pub async fn submit(&self, requests: Vec<Request>) -> Vec<Receipt> {
        let (start, half) = (Instant::now(), requests.len().div_ceil(2));
        let submits = stream::iter(requests).enumerate().map(async |(turn, request)| {
            sleep_until(start + ROUND * turn.saturating_sub(half) as u32 / half as u32).await;
            self.insist(request).await
        });
        submits.buffer_unordered(REQUESTS_AT_ONCE).collect().await
    }

    async fn insist(&self, Request { tenant, mut seat, opco, kind, through_grpc }: Request) -> Receipt {
        let (doors, sample) = (&self.0[tenant], Sample::of(kind));
        let once = async || {
            seat = (seat + 1) % SEATS;
            let cfa = doors[seat].at(opco);
            let submit =
                async { if through_grpc { grpc(&cfa, &sample).await } else { rest(&cfa, &sample).await } };
            timeout(PATIENCE, submit).await.ok()?
        };
        let job_id = eventually("a receipt", once).await;
        Receipt { job_id, api_key: doors[0].key.clone(), opco, marker: sample.marker }
    }

    /// By id, as their tenants see them.
    pub async fn all_jobs(&self) -> HashMap<String, Job> {
        let mut jobs = HashMap::new();
        for doors in &self.0 {
            let mut request = ListJobsRequest::default();
            loop {
                let list = async || doors[0].grpc().list_jobs(request.clone()).await.ok();
                let page = eventually("a page of jobs", list).await.into_inner();
                jobs.extend(page.jobs.into_iter().map(|job| (job.job_id.clone(), job)));
                request.page_token = page.next_page_token;
                if request.page_token.is_empty() {
                    break;
                }
            }
        }
        jobs
    }
}

async fn rest(cfa: &Cfa, sample: &Sample) -> Option<String> {
    let response = cfa.posting(sample).header("idempotency-key", &sample.marker).send().await.ok()?;
    let (status, body) = (response.status().as_u16(), response.json::<Value>().await.ok()?);
    assert!([200, 202, 503].contains(&status), "{status}: {body}");
    body["jobId"].as_str().map(str::to_owned)
}

async fn grpc(cfa: &Cfa, sample: &Sample) -> Option<String> {
    let request = SubmitJobRequest { idempotency_key: sample.marker.clone(), ..cfa.grpc_request(sample) };
    match cfa.grpc().submit_job(request).await {
        Ok(reply) => Some(reply.into_inner().job_id),
        Err(status) => {
            let is_a_cut_connection = status.get_details_error_info().is_none();
            assert!(is_a_cut_connection || status.code() == Code::Unavailable, "{status}");
            None
        }
    }
}
