//! The route that moves a tenant to a new key.

use http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    error::Refused,
    extract::{Body, Caller, Service},
};
use crate::proto::{ReplaceApiKeyRequest, tenant_service_server::TenantService};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    vec![(routes!(replace_key), &[NotFound, Conflict, OpcoForbidden])]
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
