//! `TenantService`.

use tonic::{Request, Response};

use super::{Api, Reply, api_key_in};
use crate::proto::{ReplaceApiKeyRequest, ReplaceApiKeyResponse, tenant_service_server::TenantService};

#[tonic::async_trait]
impl TenantService for Api {
    async fn replace_api_key(&self, request: Request<ReplaceApiKeyRequest>) -> Reply<ReplaceApiKeyResponse> {
        let old = api_key_in(request.metadata())?;
        self.service.tenants.replace_api_key(&old, &request.get_ref().new_api_key).await?;
        Ok(Response::new(ReplaceApiKeyResponse {}))
    }
}
