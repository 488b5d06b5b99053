//! `TenantService`.

use tonic::{Request, Response};

use super::{Api, Reply, api_key_in};
use crate::{
    proto::{self, tenant_service_server::TenantService},
    refusal::Refusal,
    service::Tenant,
};

#[tonic::async_trait]
impl TenantService for Api {
    async fn get_tenant(&self, request: Request<proto::GetTenantRequest>) -> Reply<proto::GetTenantResponse> {
        let tenant = self.tenant(&request).await?;
        Ok(Response::new(proto::GetTenantResponse { tenant: Some(self.tenant_message(&tenant).await?) }))
    }

    async fn update_tenant(
        &self,
        request: Request<proto::UpdateTenantRequest>,
    ) -> Reply<proto::UpdateTenantResponse> {
        let tenant = self.tenant(&request).await?;
        if let Some(name) = &request.get_ref().name {
            self.service.tenants.rename(&tenant, name).await?;
        }
        Ok(Response::new(proto::UpdateTenantResponse { tenant: Some(self.tenant_message(&tenant).await?) }))
    }

    async fn replace_api_key(
        &self,
        request: Request<proto::ReplaceApiKeyRequest>,
    ) -> Reply<proto::ReplaceApiKeyResponse> {
        let old = api_key_in(request.metadata())?;
        self.service.tenants.replace_api_key(&old, &request.get_ref().new_api_key).await?;
        Ok(Response::new(proto::ReplaceApiKeyResponse {}))
    }

    async fn erase_contract(
        &self,
        _: Request<proto::EraseContractRequest>,
    ) -> Reply<proto::EraseContractResponse> {
        Err(tonic::Status::unimplemented("Erasure is not available yet."))
    }

    async fn delete_tenant(
        &self,
        _: Request<proto::DeleteTenantRequest>,
    ) -> Reply<proto::DeleteTenantResponse> {
        Err(tonic::Status::unimplemented("Erasure is not available yet."))
    }
}

impl Api {
    async fn tenant_message(&self, tenant: &Tenant) -> Result<proto::Tenant, Refusal> {
        let name = self.service.tenants.name(tenant).await?.unwrap_or_default();
        Ok(proto::Tenant { tenant_id: tenant.id().to_string(), name })
    }
}
