//! The gRPC services. They only convert messages to and from `service`'s types. `rest`
//! and `console` call these same methods, so all three behave alike.

mod admin;
mod health;
mod jobs;
mod listing;
mod opcos;
mod status;
mod submit;
mod syncs;
mod tenants;
mod webhooks;

use std::sync::Arc;

use axum::Router;
pub use health::HealthCheck;
pub use status::{refusal_in, refusal_response};
use tonic::{Request, metadata::MetadataMap, service::Routes};
use uuid::Uuid;

use crate::{
    proto::{
        self, admin_service_server::AdminServiceServer, job_service_server::JobServiceServer,
        opco_service_server::OpcoServiceServer, sync_service_server::SyncServiceServer,
        tenant_service_server::TenantServiceServer, webhook_service_server::WebhookServiceServer,
    },
    refusal::{Code, Refusal},
    secret::Secret,
    service::{Service, Tenant, parse_api_key},
};

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

/// Implements every service of the `opcorelay.v1` package.
pub struct Api {
    pub service: Arc<Service>,
}

impl Api {
    pub fn new(service: Arc<Service>) -> Arc<Self> {
        Arc::new(Self { service })
    }

    /// tonic's size limit is lifted for jobs, since the request guard has already applied ours.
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
        self.service.tenants.identify(api_key_in(request.metadata())?).await
    }
}

/// Serves v1 and v1alpha of gRPC reflection, since tools differ in which they ask for. It needs no
/// token, because it shows only the API's schema.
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
    parse_api_key(key.as_bytes()).map_err(refusal)
}

/// Text that is not a UUID gets the same answer as an unknown id.
fn job_id(text: &str) -> Result<Uuid, Refusal> {
    Uuid::try_parse(text.trim()).map_err(|_| Refusal::job_not_found())
}
