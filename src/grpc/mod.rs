//! The gRPC services. Every rule that callers meet is reached from here; `rest` and `console`
//! call these same methods.

mod admin;
mod health;
mod jobs;
mod listing;
mod opcos;
mod status;
mod submit;
mod syncs;
mod tenants;
mod watch;
mod webhooks;

use std::sync::Arc;

use axum::Router;
pub use health::HealthCheck;
pub use status::{refusal_in, refusal_response};
use tokio::sync::Semaphore;
use tonic::{Request, metadata::MetadataMap, service::Routes};
use uuid::Uuid;

use crate::{
    intake::Intake,
    proto::{
        self, admin_service_server::AdminServiceServer, job_service_server::JobServiceServer,
        opco_service_server::OpcoServiceServer, sync_service_server::SyncServiceServer,
        tenant_service_server::TenantServiceServer, webhook_service_server::WebhookServiceServer,
    },
    refusal::{Code, Refusal},
    relay::{Relay, Tenant},
    secret::Secret,
};

const MAX_API_KEY_BYTES: usize = 4_096;

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

/// Implements every service of the `opcorelay.v1` package.
pub struct Api {
    pub relay: Arc<Relay>,
    intake: Arc<Intake>,
    streams: Arc<Semaphore>,
}

impl Api {
    pub fn new(relay: Arc<Relay>, intake: Arc<Intake>) -> Arc<Self> {
        Arc::new(Self { relay, intake, streams: Semaphore::new(watch::MAX_STREAMS).into() })
    }

    /// The size of a request is checked before it gets here.
    pub fn caller_routes(self: &Arc<Self>) -> Router {
        Routes::new(JobServiceServer::from_arc(self.clone()).max_decoding_message_size(usize::MAX))
            .add_service(OpcoServiceServer::from_arc(self.clone()))
            .add_service(SyncServiceServer::from_arc(self.clone()))
            .add_service(TenantServiceServer::from_arc(self.clone()))
            .add_service(WebhookServiceServer::from_arc(self.clone()))
            .into_axum_router()
    }

    pub fn admin_routes(self: &Arc<Self>) -> Router {
        Router::new()
            .route_service("/opcorelay.v1.AdminService/{method}", AdminServiceServer::from_arc(self.clone()))
    }

    async fn tenant<T>(&self, request: &Request<T>) -> Result<Tenant, Refusal> {
        self.relay.identify(api_key_in(request.metadata())?).await
    }
}

/// Both versions, since tools differ in which they ask for. They tell nothing but the API's shape.
pub fn reflection_routes() -> anyhow::Result<Router> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Router::new()
        .route_service("/grpc.reflection.v1.ServerReflection/{method}", reflection().build_v1()?)
        .route_service("/grpc.reflection.v1alpha.ServerReflection/{method}", reflection().build_v1alpha()?))
}

fn api_key_in(metadata: &MetadataMap) -> Result<Secret, Refusal> {
    let refusal = |fault| Refusal::new(Code::NoApiKey, format!("The X-API-KEY header {fault}."));
    let mut given = metadata.get_all("x-api-key").into_iter();
    let key = given.next().ok_or_else(|| refusal("is missing"))?;
    if given.any(|other| other != key) {
        return Err(refusal("is given twice, with different values"));
    }
    api_key(key.as_bytes()).map_err(refusal)
}

/// A key goes on to the OPCO as a header, so it must be one.
fn api_key(text: &[u8]) -> Result<Secret, &'static str> {
    match str::from_utf8(text.trim_ascii()) {
        Ok("") => Err("is empty"),
        Ok(key) if key.len() > MAX_API_KEY_BYTES => Err("is longer than the limit of 4096 bytes"),
        Ok(key) if key.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => Ok(key.into()),
        _ => Err("must be printable ASCII"),
    }
}

/// What is not an id names no job.
fn job_id(text: &str) -> Result<Uuid, Refusal> {
    Uuid::try_parse(text.trim()).map_err(|_| Refusal::job_not_found())
}
