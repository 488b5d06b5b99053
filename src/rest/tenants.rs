//! The routes about a tenant as a whole, and erasure.

use axum::Json;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    error::Refused,
    extract::{Body, Caller, Service},
};
use crate::proto::{self, ReplaceApiKeyRequest, tenant_service_server::TenantService};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    vec![
        (routes!(get), &[]),
        (routes!(update), &[]),
        (routes!(replace_key), &[NotFound, Conflict, OpcoForbidden]),
    ]
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// As in jobs and events. It stays the same when the key is replaced.
    #[schema(format = Uuid)]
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
