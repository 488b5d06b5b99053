//! The routes about a tenant as a whole, and erasure.

use axum::Json;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    error::Refused,
    extract::{Body, Caller, Service},
};
use crate::{
    proto::{
        self, ReplaceApiKeyRequest, erase_contract_request::Contract, tenant_service_server::TenantService,
    },
    refusal::Refusal,
};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    vec![
        (routes!(get), &[]),
        (routes!(update), &[]),
        (routes!(replace_key), &[NotFound, Conflict, OpcoForbidden]),
        (routes!(delete), &[]),
        (routes!(erase), &[UnknownOpco, Conflict]),
    ]
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// As in jobs and events. It stays the same when the key is replaced.
    tenant_id: String,
    name: Option<String>,
}

impl From<proto::Tenant> for Tenant {
    fn from(proto::Tenant { tenant_id, name }: proto::Tenant) -> Self {
        Self { tenant_id, name: Some(name).filter(|name| !name.is_empty()) }
    }
}

/// Get the tenant of this key
#[utoipa::path(
    get, path = "/tenant", operation_id = "getTenant",
    responses((status = 200, body = Tenant, description = "The tenant."))
)]
pub async fn get(api: Service, caller: Caller) -> Result<Json<Tenant>, Refused> {
    let reply = api.get_tenant(caller.request(proto::GetTenantRequest {})).await?.into_inner();
    Ok(Json(reply.tenant.unwrap_or_default().into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantUpdate {
    /// One line of up to 255 bytes. Null or an empty string removes the name.
    // With a `deserialize_with`, serde requires the field: an empty body must not remove the name.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required = true, max_length = 255, example = "CFA des Compagnons")]
    name: Option<String>,
}

/// Name the tenant
#[utoipa::path(
    patch, path = "/tenant", operation_id = "updateTenant", request_body = TenantUpdate,
    responses((status = 200, body = Tenant, description = "The tenant, as it now is."))
)]
pub async fn update(
    api: Service,
    caller: Caller,
    Body(body): Body<TenantUpdate>,
) -> Result<Json<Tenant>, Refused> {
    let request = proto::UpdateTenantRequest { name: Some(body.name.unwrap_or_default()) };
    let reply = api.update_tenant(caller.request(request)).await?.into_inner();
    Ok(Json(reply.tenant.unwrap_or_default().into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewKey {
    #[schema(pattern = "^[ -~]+$", max_length = 4096, example = "the-new-key")]
    new_api_key: String,
}

/// Move the tenant to a new key
#[utoipa::path(
    post, path = "/tenant/key", operation_id = "replaceApiKey", request_body = NewKey,
    responses((status = 204, description = "The old key is refused from now on."))
)]
pub async fn replace_key(
    api: Service,
    caller: Caller,
    Body(body): Body<NewKey>,
) -> Result<StatusCode, Refused> {
    api.replace_api_key(caller.request(ReplaceApiKeyRequest { new_api_key: body.new_api_key })).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// How much this request removed.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Erased {
    jobs: u32,
    register_entries: u32,
    receipts: u32,
    /// Queued or logged, counted once for each hook or feed.
    events: u32,
}

impl From<proto::Erased> for Erased {
    fn from(proto::Erased { jobs, register_entries, receipts, events }: proto::Erased) -> Self {
        Self { jobs, register_entries, receipts, events }
    }
}

#[derive(Serialize, ToSchema)]
pub struct TenantDeletion {
    erased: Erased,
}

/// Remove all that is kept of the tenant
///
/// Its open jobs go too. After an error, repeat the request.
#[utoipa::path(
    delete, path = "/tenant", operation_id = "deleteTenant",
    responses((status = 200, body = TenantDeletion, description = "Nothing of the tenant is left."))
)]
pub async fn delete(api: Service, caller: Caller) -> Result<Json<TenantDeletion>, Refused> {
    let reply = api.delete_tenant(caller.request(proto::DeleteTenantRequest {})).await?.into_inner();
    Ok(Json(TenantDeletion { erased: reply.erased.unwrap_or_default().into() }))
}

/// Takes either `reference` or `numeroInterne`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({ "reference": "contract-2026-0042" }))]
pub struct NewErasure {
    /// The `reference` that the contract's jobs were submitted with.
    reference: Option<String>,
    /// The OPCO's number for its dossier.
    numero_interne: Option<String>,
    /// Looks at this OPCO only. Needed only if two of the tenant's OPCOs have given the same number.
    opco_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Erasure {
    erased: Erased,
    /// Entries of the register that stay because they also concern another contract, such as an invoice for a
    /// whole class. Each goes with the last of its contracts.
    shared_entries: u32,
}

/// Remove what is kept of one contract
///
/// This ends its protection against a repeat. It is refused while a job of the contract is open.
#[utoipa::path(
    post, path = "/erasures", operation_id = "eraseContract", request_body = NewErasure,
    responses((status = 200, body = Erasure, description = "All counts are 0 if nothing was kept of it."))
)]
pub async fn erase(
    api: Service,
    caller: Caller,
    Body(body): Body<NewErasure>,
) -> Result<Json<Erasure>, Refused> {
    let contract = match (body.reference, body.numero_interne) {
        (Some(_), Some(_)) => {
            return Err(Refusal::invalid("numeroInterne", "cannot be given with reference").into());
        }
        (reference, number) => reference.map(Contract::Reference).or(number.map(Contract::NumeroInterne)),
    };
    let request = proto::EraseContractRequest { contract, opco_id: body.opco_id.unwrap_or_default() };
    let reply = api.erase_contract(caller.request(request)).await?.into_inner();
    Ok(Json(Erasure {
        erased: reply.erased.unwrap_or_default().into(),
        shared_entries: reply.shared_entries,
    }))
}
