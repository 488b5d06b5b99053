//! A tenant, calling one replica through either API.

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tonic::Streaming;

use super::proto::job_service_client::JobServiceClient;
use super::proto::{Job, StreamJobStatusRequest, StreamJobStatusResponse, SubmitJobRequest};
use super::replica::channel;
use super::{Channel, Replica, Sample, Sending, eventually, http, in_time};

#[derive(Clone)]
pub struct Cfa {
    pub key: String,
    pub opco: &'static str,
    /// For any generated client, as in `OpcoServiceClient::new(cfa.channel.clone())`.
    pub channel: Channel,
    http: reqwest::Client,
    http_url: String,
}

impl Cfa {
    pub fn new(replica: &Replica, opco: &'static str, key: &str) -> Self {
        let channel = channel(&replica.url("grpc"), "x-api-key", key);
        Self { key: key.into(), opco, channel, http: http(), http_url: replica.url("http") }
    }

    /// The same tenant, calling another replica.
    pub fn via(&self, replica: &Replica) -> Self {
        Self::new(replica, self.opco, &self.key)
    }

    /// The same key, at another OPCO.
    pub fn at(&self, opco: &'static str) -> Self {
        Self { opco, ..self.clone() }
    }

    /// `/webhooks` starts from the root, and `jobs/…` from `/<opco>/`. [`Sending`] sends it.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let prefix = if path.starts_with('/') { String::new() } else { format!("/{}/", self.opco) };
        self.http.request(method, format!("{}{prefix}{path}", self.http_url)).header("x-api-key", &self.key)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    /// The sample's POST, to which a header or a query can be added.
    pub fn posting(&self, sample: &Sample) -> RequestBuilder {
        self.post(sample.kind.route()).json(&sample.body)
    }

    /// Submits through REST. Returns the job's id.
    pub async fn submit(&self, sample: &Sample) -> String {
        self.posting(sample).reply().await.accepted()
    }

    /// Submits, and returns the job once it is completed.
    pub async fn deliver(&self, sample: &Sample) -> Value {
        self.completed(&self.submit(sample).await).await
    }

    pub async fn job(&self, id: &str) -> Value {
        self.get(&format!("jobs/{id}")).reply().await.expect(200)
    }

    /// Returns the job once it passes `test`. Panics if the job ends without passing.
    pub async fn wait_for(&self, id: &str, test: impl Fn(&Value) -> bool) -> Value {
        let probe = async || {
            let job = self.job(id).await;
            let passes = test(&job);
            assert!(passes || !has_ended(&job), "the job ended otherwise: {job}");
            passes.then_some(job)
        };
        eventually(&format!("job {id}"), probe).await
    }

    pub async fn ended(&self, id: &str) -> Value {
        self.wait_for(id, has_ended).await
    }

    pub async fn completed(&self, id: &str) -> Value {
        self.wait_for(id, |job| job["status"] == "completed").await
    }

    pub async fn failed(&self, id: &str) -> Value {
        self.wait_for(id, |job| job["status"] == "failed").await
    }

    pub fn grpc(&self) -> JobServiceClient<Channel> {
        JobServiceClient::new(self.channel.clone())
    }

    /// The sample as a gRPC request, to be changed at will.
    pub fn grpc_request(&self, sample: &Sample) -> SubmitJobRequest {
        SubmitJobRequest { opco_id: self.opco.into(), work: Some(sample.work()), ..Default::default() }
    }

    pub async fn submit_grpc(&self, sample: &Sample) -> String {
        in_time("a reply", self.grpc().submit_job(self.grpc_request(sample)))
            .await
            .unwrap()
            .into_inner()
            .job_id
    }

    /// Opens the gRPC status stream.
    pub async fn watch(&self, id: &str, after_revision: Option<u32>) -> Watch {
        let request = StreamJobStatusRequest { job_id: id.into(), after_revision, ..Default::default() };
        Watch(in_time("a stream to open", self.grpc().stream_job_status(request)).await.unwrap().into_inner())
    }
}

fn has_ended(job: &Value) -> bool {
    job["status"] != "pending" && job["status"] != "processing"
}

pub struct Watch(pub Streaming<StreamJobStatusResponse>);

impl Watch {
    /// `None` once the server has closed the stream.
    pub async fn next(&mut self) -> Option<Job> {
        in_time("a change", self.0.message()).await.unwrap().map(|change| change.job.unwrap())
    }

    pub async fn rest(mut self) -> Vec<Job> {
        let mut jobs = Vec::new();
        while let Some(job) = self.next().await {
            jobs.push(job);
        }
        jobs
    }
}
