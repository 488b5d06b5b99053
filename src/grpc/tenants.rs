//! `TenantService`.

use tonic::{Request, Response};

use super::{Api, Reply, api_key, api_key_in};
use crate::{
    proto::{ReplaceApiKeyRequest, ReplaceApiKeyResponse, tenant_service_server::TenantService},
    refusal::Refusal,
};

#[tonic::async_trait]
impl TenantService for Api {
    async fn replace_api_key(&self, request: Request<ReplaceApiKeyRequest>) -> Reply<ReplaceApiKeyResponse> {
        let old = api_key_in(request.metadata())?;
        let new = api_key(request.get_ref().new_api_key.as_bytes());
        self.intake
            .replace_api_key(&old, &new.map_err(|fault| Refusal::invalid("newApiKey", fault))?)
            .await?;
        Ok(Response::new(ReplaceApiKeyResponse {}))
    }
}
