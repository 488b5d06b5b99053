//! Connections to the service under test. REST goes through bare hyper, which costs the least CPU.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use opco_relay::proto::job_service_client::JobServiceClient;
use opco_relay::proto::{self, Job, ListJobsRequest, SubmitJobRequest, submit_job_request::Work};
use tokio::net::TcpStream;
use tonic::Code;
use tonic::transport::Channel;

pub fn api_key(tenant: usize) -> String {
    format!("bench-tenant-{tenant}")
}

/// Whether the service took a request, or asked for it again later.
#[derive(PartialEq)]
pub enum Answer {
    Accepted,
    Busy,
}

pub struct Rest {
    address: SocketAddr,
    sender: Option<SendRequest<Full<Bytes>>>,
}

impl Rest {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, sender: None }
    }

    pub async fn post(
        &mut self,
        path: &str,
        tenant: usize,
        idempotency_key: &str,
        json: String,
    ) -> Result<Answer> {
        let mut sender = match self.sender.take() {
            Some(sender) if !sender.is_closed() => sender,
            _ => self.connect().await?,
        };
        sender.ready().await?;
        let request = Request::post(path)
            .header("host", "localhost")
            .header("content-type", "application/json")
            .header("x-api-key", api_key(tenant))
            .header("idempotency-key", idempotency_key);
        let (head, body) = sender.send_request(request.body(json.into())?).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        if [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&head.status) {
            return Ok(Answer::Busy);
        }
        ensure!(head.status.is_success(), "{path}: {} {}", head.status, String::from_utf8_lossy(&body));
        self.sender = Some(sender);
        Ok(Answer::Accepted)
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// Sends a request whose own cost does not matter, and returns its successful reply.
pub async fn json_of(request: reqwest::RequestBuilder) -> Result<serde_json::Value> {
    let reply = request.send().await?;
    let (path, status) = (reply.url().path().to_owned(), reply.status());
    let body = reply.bytes().await?;
    ensure!(status.is_success(), "{path}: {status} {}", String::from_utf8_lossy(&body));
    Ok(serde_json::from_slice(&body)?)
}

#[derive(Clone)]
pub struct Grpc(pub JobServiceClient<Channel>);

impl Grpc {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self(JobServiceClient::connect(format!("http://{address}")).await?))
    }

    pub async fn submit_dossier(
        &mut self,
        opco: &str,
        tenant: usize,
        idempotency_key: &str,
        json: String,
    ) -> Result<Answer> {
        let request = SubmitJobRequest {
            opco_id: opco.to_owned(),
            idempotency_key: idempotency_key.to_owned(),
            work: Some(Work::Dossier(proto::Paperwork { json, file: None })),
            ..Default::default()
        };
        match self.0.submit_job(as_tenant(tenant, request)?).await {
            Ok(_) => Ok(Answer::Accepted),
            Err(status) if matches!(status.code(), Code::ResourceExhausted | Code::Unavailable) => {
                Ok(Answer::Busy)
            }
            Err(status) => Err(status.into()),
        }
    }

    pub async fn all_jobs(&mut self, tenant: usize) -> Result<Vec<Job>> {
        let (mut jobs, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = ListJobsRequest { page_size: 500, page_token, ..Default::default() };
            let page = self.0.list_jobs(as_tenant(tenant, request)?).await?.into_inner();
            jobs.extend(page.jobs);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(jobs);
            }
        }
    }
}

pub fn as_tenant<T>(tenant: usize, message: T) -> Result<tonic::Request<T>> {
    with_header("x-api-key", &api_key(tenant), message)
}

pub fn with_header<T>(name: &'static str, value: &str, message: T) -> Result<tonic::Request<T>> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert(name, value.parse()?);
    Ok(request)
}
