//! A CFA's requests to the relay. Each tries the next replica until one answers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use reqwest::RequestBuilder;
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::timeout;
use tonic::Code;
use tonic_types::StatusExt;

use super::fleet::{Fleet, REPLICAS};
use super::story::Route;
use crate::support::proto::{Priority, SubmitJobRequest};
use crate::support::*;

/// Shorter than a freeze, so that a request can reach two replicas.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const SUBMITS_AT_ONCE: u32 = 8;
const OTHER_REQUESTS_AT_ONCE: usize = 16;
/// Only jobs without an idempotency key have this priority, which is how a list shows them.
pub const KEYLESS_PRIORITY: &str = "normal";

/// Bounds the requests of all accounts together.
pub struct Permits {
    submits: Semaphore,
    others: Semaphore,
}

impl Permits {
    pub fn new() -> Self {
        let submits = Semaphore::new(SUBMITS_AT_ONCE as usize);
        Self { submits, others: Semaphore::new(OTHER_REQUESTS_AT_ONCE) }
    }

    /// Waits until the submits that have begun are accepted.
    pub async fn wait_for_submits(&self) {
        drop(self.submits.acquire_many(SUBMITS_AT_ONCE).await);
    }
}

/// What the relay knows as one tenant.
pub struct Account {
    /// A client of each replica, under the first API key and under the one that may replace it.
    clients: [[Cfa; REPLICAS]; 2],
    replaced: OnceCell<()>,
    keyless_jobs: Mutex<HashSet<String>>,
    permits: Arc<Permits>,
}

impl Account {
    pub async fn open(fleet: &Fleet, permits: &Arc<Permits>, hook_url: &str) -> Self {
        let clients = [fleet.app.cfa(), fleet.app.cfa()].map(|cfa| fleet.replicas().map(|one| cfa.via(one)));
        let hook = json!({ "url": hook_url, "events": ["job.completed", "job.failed"] });
        clients[0][0].post("/webhooks").json(&hook).reply().await.expect(201);
        Self { clients, replaced: OnceCell::new(), keyless_jobs: Mutex::default(), permits: permits.clone() }
    }

    pub fn api_keys(&self) -> [String; 2] {
        self.clients.each_ref().map(|clients| clients[0].key.clone())
    }

    /// Moves the tenant to its second API key, unless that is done.
    pub async fn replace_api_key(&self) {
        let body = json!({ "newApiKey": self.api_keys()[1] });
        let replace = async || {
            let (status, body) = self.ask(|cfa| cfa.post("/tenant/key").json(&body)).await;
            assert!((200..300).contains(&status), "{status}: {body}");
        };
        self.replaced.get_or_init(replace).await;
    }

    pub fn has_replaced_api_key(&self) -> bool {
        self.replaced.initialized()
    }

    /// Submits under a new idempotency key, and returns the job's id.
    pub async fn submit(&self, opco: &'static str, sample: &Sample, route: Route) -> String {
        let key = format!("{:x}", rand::random::<u128>());
        self.submit_until_accepted(opco, sample, route, Some(&key)).await.0
    }

    /// Returns the ids of all the jobs that this made, since a try that got no answer may have made one too.
    pub async fn submit_without_key(&self, opco: &'static str, sample: &Sample, route: Route) -> Vec<String> {
        // One at a time, so that any keyless job which is not known yet is this sample's.
        let mut known = self.keyless_jobs.lock().await;
        let (id, tries) = self.submit_until_accepted(opco, sample, route, None).await;
        let mut ids = vec![id];
        if tries > 1 {
            let (_, page) = self.ask(|cfa| cfa.at(opco).get("jobs?pageSize=500")).await;
            let keyless =
                page["jobs"].as_array().unwrap().iter().filter(|job| job["priority"] == KEYLESS_PRIORITY);
            ids.extend(keyless.map(|job| job["jobId"].as_str().unwrap().to_owned()));
        }
        ids.retain(|id| known.insert(id.clone()));
        ids
    }

    /// None once retention has deleted the job.
    pub async fn job(&self, opco: &'static str, id: &str) -> Option<Value> {
        match self.ask(|cfa| cfa.at(opco).get(&format!("jobs/{id}"))).await {
            (200, job) => Some(job),
            (404, _) => None,
            (status, body) => panic!("{status}: {body}"),
        }
    }

    /// The relay refuses a decision that an unanswered try has applied, so only the job shows what came of it.
    pub async fn resolve(&self, opco: &'static str, id: &str, decision: &Value) {
        let (status, body) =
            self.ask(|cfa| cfa.at(opco).post(&format!("jobs/{id}/resolve")).json(decision)).await;
        assert!([200, 404, 409].contains(&status), "{status}: {body}");
    }

    fn client(&self, replica: usize) -> &Cfa {
        &self.clients[usize::from(self.has_replaced_api_key())][replica % REPLICAS]
    }

    async fn ask(&self, request: impl Fn(&Cfa) -> RequestBuilder) -> (u16, Value) {
        let _permit = self.permits.others.acquire().await;
        let mut replica = rand::random_range(0..REPLICAS);
        let once = async || {
            replica += 1;
            timeout(REQUEST_TIMEOUT, answer(request(self.client(replica)))).await.ok()?
        };
        eventually("a replica to answer", once).await
    }

    /// Returns the job's id and the number of tries.
    async fn submit_until_accepted(
        &self,
        opco: &'static str,
        sample: &Sample,
        route: Route,
        key: Option<&str>,
    ) -> (String, usize) {
        let _permit = self.permits.submits.acquire().await;
        let mut tries = 0;
        let once = async || {
            let cfa = self.client(route.first_replica + tries).at(opco);
            tries += 1;
            let submit = async {
                if route.through_grpc { grpc(&cfa, sample, key).await } else { rest(&cfa, sample, key).await }
            };
            // A keyless try is not abandoned, or a frozen replica could make its job after the list is read.
            if key.is_some() { timeout(REQUEST_TIMEOUT, submit).await.ok()? } else { submit.await }
        };
        (eventually("a replica to accept the job", once).await, tries)
    }
}

/// None when another try may do better. A 403 means that the API key is being replaced.
async fn answer(request: RequestBuilder) -> Option<(u16, Value)> {
    let response = request.send().await.ok()?;
    let (status, body) = (response.status().as_u16(), response.bytes().await.ok()?);
    (![403, 503].contains(&status)).then(|| (status, serde_json::from_slice(&body).unwrap_or_default()))
}

async fn rest(cfa: &Cfa, sample: &Sample, key: Option<&str>) -> Option<String> {
    let request = match key {
        Some(key) => cfa.posting(sample).header("idempotency-key", key),
        None => cfa.post(&format!("{}?priority={KEYLESS_PRIORITY}", sample.kind.route())).json(&sample.body),
    };
    let (status, body) = answer(request).await?;
    assert!([200, 202].contains(&status), "{status}: {body}");
    Some(body["jobId"].as_str().unwrap().to_owned())
}

async fn grpc(cfa: &Cfa, sample: &Sample, key: Option<&str>) -> Option<String> {
    let request = match key {
        Some(key) => SubmitJobRequest { idempotency_key: key.into(), ..cfa.grpc_request(sample) },
        None => SubmitJobRequest { priority: Priority::Normal.into(), ..cfa.grpc_request(sample) },
    };
    match cfa.grpc().submit_job(request).await {
        Ok(reply) => Some(reply.into_inner().job_id),
        Err(status) => {
            let is_a_cut_connection = status.get_details_error_info().is_none();
            let may_pass = matches!(status.code(), Code::Unavailable | Code::Unauthenticated);
            assert!(is_a_cut_connection || may_pass, "{status}");
            None
        }
    }
}
