//! One `opco-relay serve` process.

use std::net::SocketAddr;
use std::process::ExitStatus;

use opco_relay::devstack::Process;
use serde_json::Value;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;

use super::{ADMIN_TOKEN, Signal};

pub struct Replica {
    pub process: Process,
    /// The fields of the `ready` line.
    ready: Value,
}

impl Replica {
    /// Waits until the process says that it is ready.
    pub async fn ready(mut process: Process) -> Self {
        let line = |process: &Process| {
            std::future::ready(log_lines(process).into_iter().find(|line| line["message"] == "ready"))
        };
        Self { ready: process.ready(line).await.unwrap(), process }
    }

    /// The address of the listener `grpc`, `http` or `admin`.
    pub fn address(&self, listener: &str) -> SocketAddr {
        let address = self.ready[listener].as_str().and_then(|address| address.parse().ok());
        address.unwrap_or_else(|| panic!("no {listener} listener in {}", self.ready))
    }

    pub fn url(&self, listener: &str) -> String {
        format!("http://{}", self.address(listener))
    }

    /// For `AdminServiceClient::new`.
    pub fn admin(&self) -> Channel {
        channel(&self.url("admin"), "authorization", &format!("Bearer {ADMIN_TOKEN}"))
    }

    /// A gRPC connection with no credential.
    pub fn anonymous(&self) -> tonic::transport::Channel {
        connect(&self.url("grpc"))
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal).unwrap();
    }

    /// Sends `signal` and waits for the process to end.
    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.process.stop(signal).await.unwrap()
    }

    /// A figure of `/proc/<pid>/status`, such as `VmRSS:`.
    pub fn memory_kib(&self, field: &str) -> i64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap().parse().unwrap()
    }

    /// All that the process has written.
    pub fn log(&self) -> String {
        self.process.output().unwrap()
    }

    pub fn log_lines(&self) -> Vec<Value> {
        log_lines(&self.process)
    }
}

fn log_lines(process: &Process) -> Vec<Value> {
    process.output().unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// A gRPC connection that adds one credential to every call.
pub type Channel = InterceptedService<tonic::transport::Channel, Credential>;

#[derive(Clone)]
pub struct Credential(&'static str, MetadataValue<Ascii>);

impl Interceptor for Credential {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        request.metadata_mut().insert(self.0, self.1.clone());
        Ok(request)
    }
}

pub(super) fn channel(url: &str, name: &'static str, value: &str) -> Channel {
    InterceptedService::new(connect(url), Credential(name, value.parse().unwrap()))
}

fn connect(url: &str) -> tonic::transport::Channel {
    Endpoint::from_shared(url.to_owned()).unwrap().connect_lazy()
}
