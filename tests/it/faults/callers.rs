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
use super::fleet::{Fleet, REPLICAS};
use crate::support::proto::{Job, ListJobsRequest, SubmitJobRequest};
use crate::support::*;

const REQUESTS_AT_ONCE: usize = 8;
/// About as long as one fault takes.
const ROUND: Duration = Duration::from_millis(1_500);
/// Shorter than a freeze, so that a request can reach two replicas.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const KINDS: [Kind; 4] = [Kind::Dossier, Kind::Dossier, Kind::Facture, Kind::Composite];

/// For each tenant, a client of each replica.
pub struct Callers(Vec<[Cfa; REPLICAS]>);

pub struct Request {
    tenant: usize,
    replica: usize,
    opco: &'static str,
    kind: Kind,
    through_grpc: bool,
}

/// A request that was answered with a job id.
pub struct AcceptedJob {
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
        for clients in &self.0 {
            clients[0].post("/webhooks").json(&hook).reply().await.expect(201);
        }
    }

    pub fn draw(&self, count: usize, rng: &mut StdRng) -> Vec<Request> {
        let request = |_| Request {
            tenant: rng.random_range(0..self.0.len()),
            replica: rng.random_range(0..REPLICAS),
            opco: OPCOS.choose(rng).unwrap(),
            kind: *KINDS.choose(rng).unwrap(),
            through_grpc: rng.random(),
        };
        (0..count).map(request).collect()
    }

    /// Sends half of the requests at once, to fill the lanes, and spreads the rest over a round.
    pub async fn submit(&self, requests: Vec<Request>) -> Vec<AcceptedJob> {
        let (start, half) = (Instant::now(), requests.len().div_ceil(2));
        let submits = stream::iter(requests).enumerate().map(async |(index, request)| {
            sleep_until(start + ROUND * index.saturating_sub(half) as u32 / half as u32).await;
            self.submit_until_accepted(request).await
        });
        submits.buffer_unordered(REQUESTS_AT_ONCE).collect().await
    }

    async fn submit_until_accepted(
        &self,
        Request { tenant, mut replica, opco, kind, through_grpc }: Request,
    ) -> AcceptedJob {
        let (clients, sample) = (&self.0[tenant], Sample::of(kind));
        let once = async || {
            replica = (replica + 1) % REPLICAS;
            let cfa = clients[replica].at(opco);
            let submit =
                async { if through_grpc { grpc(&cfa, &sample).await } else { rest(&cfa, &sample).await } };
            timeout(REQUEST_TIMEOUT, submit).await.ok()?
        };
        let job_id = eventually("a replica to accept the job", once).await;
        AcceptedJob { job_id, api_key: clients[0].key.clone(), opco, marker: sample.marker }
    }

    /// Every job by its id, as `ListJobs` gives it.
    pub async fn all_jobs(&self) -> HashMap<String, Job> {
        let mut jobs = HashMap::new();
        for clients in &self.0 {
            let mut request = ListJobsRequest::default();
            loop {
                let list = async || clients[0].grpc().list_jobs(request.clone()).await.ok();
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
