//! `TenantService`.

use tonic::{Request, Response};

use super::{Api, Reply, api_key_in};
use crate::{
    proto::{self, erase_contract_request::Contract, tenant_service_server::TenantService},
    refusal::Refusal,
    service::{ContractName, Erased, Tenant},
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
        request: Request<proto::EraseContractRequest>,
    ) -> Reply<proto::EraseContractResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::EraseContractRequest { contract, opco_id } = request.into_inner();
        let name = match contract {
            Some(Contract::Reference(reference)) => ContractName::Reference(reference),
            Some(Contract::NumeroInterne(number)) => ContractName::NumeroInterne(number),
            None => return Err(Refusal::invalid("", "Give either reference or numeroInterne.").into()),
        };
        let erasure = self.service.tenants.erase_contract(&tenant, name, &opco_id).await?;
        Ok(Response::new(proto::EraseContractResponse {
            erased: Some(erased_message(erasure.erased)),
            shared_entries: erasure.shared_entries as u32,
        }))
    }

    async fn delete_tenant(
        &self,
        request: Request<proto::DeleteTenantRequest>,
    ) -> Reply<proto::DeleteTenantResponse> {
        let erased = self.service.tenants.delete(&api_key_in(request.metadata())?).await?;
        Ok(Response::new(proto::DeleteTenantResponse { erased: Some(erased_message(erased)) }))
    }
}

impl Api {
    async fn tenant_message(&self, tenant: &Tenant) -> Result<proto::Tenant, Refusal> {
        let name = self.service.tenants.name(tenant).await?.unwrap_or_default();
        Ok(proto::Tenant { tenant_id: tenant.id().simple().to_string(), name })
    }
}

fn erased_message(Erased { jobs, entries, receipts, events }: Erased) -> proto::Erased {
    proto::Erased {
        jobs: jobs as u32,
        register_entries: entries as u32,
        receipts: receipts as u32,
        events: events as u32,
    }
}
