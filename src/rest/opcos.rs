//! The routes that ask an OPCO directly.

mod records;

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    error::Refused,
    extract::{Caller, Path, Query, Service},
};
use crate::{
    proto::{self, opco_service_server::OpcoService},
    view::OpcoView,
};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    let on_asking = &[UnknownOpco, NotSupported, OpcoForbidden, OpcoError];
    let mut rows: Vec<super::Row> =
        vec![(routes!(list), &[]), (routes!(status), on_asking), (routes!(cfa_key_info), on_asking)];
    rows.extend(records::routes().map(|route| (route, &on_asking[..])));
    rows
}

#[derive(Serialize, ToSchema)]
pub struct OpcoList {
    opcos: Vec<OpcoView>,
}

/// List the configured OPCOs, and what each offers
#[utoipa::path(
    get, path = "/opcos", operation_id = "listOpcos",
    responses((status = 200, body = OpcoList, description = "In order of id."))
)]
pub async fn list(api: Service, caller: Caller) -> Result<Json<OpcoList>, Refused> {
    let opcos = api.list_opcos(caller.request(proto::ListOpcosRequest {})).await?.into_inner().opcos;
    Ok(Json(OpcoList { opcos: opcos.into_iter().map(Into::into).collect() }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpcoStatus {
    /// `healthy`, `degraded` or `unhealthy`.
    status: String,
    supported_versions: Vec<String>,
    /// In seconds.
    uptime: f64,
}

/// Ask the OPCO how it is
#[utoipa::path(
    get, path = "/{opcoId}/status", operation_id = "getOpcoStatus",
    responses((status = 200, body = OpcoStatus, description = "Its answer."))
)]
pub async fn status(
    api: Service,
    Path(opco_id): Path<String>,
    caller: Caller,
) -> Result<Json<OpcoStatus>, Refused> {
    let proto::GetOpcoStatusResponse { status, supported_versions, uptime } =
        api.get_opco_status(caller.request(proto::GetOpcoStatusRequest { opco_id })).await?.into_inner();
    Ok(Json(OpcoStatus { status, supported_versions, uptime }))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct KeyInfoQuery {
    #[param(required = true, min_length = 9)]
    siren: String,
    /// The key to ask about.
    #[serde(rename = "XAPIKEY")]
    #[param(required = true, min_length = 1)]
    api_key: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyInfo {
    /// `success` or `error`.
    status: String,
    date_fin_validite: Option<String>,
    comment: Option<String>,
}

/// Ask until when a CFA's key is valid
#[utoipa::path(
    get, path = "/{opcoId}/cfakeyinfo", operation_id = "getCfaKeyInfo", params(KeyInfoQuery),
    responses((status = 200, body = KeyInfo, description = "The OPCO's answer."))
)]
pub async fn cfa_key_info(
    api: Service,
    Path(opco_id): Path<String>,
    Query(KeyInfoQuery { siren, api_key }): Query<KeyInfoQuery>,
    caller: Caller,
) -> Result<Json<KeyInfo>, Refused> {
    let proto::GetCfaKeyInfoResponse { status, date_fin_validite, comment } = api
        .get_cfa_key_info(caller.request(proto::GetCfaKeyInfoRequest { opco_id, siren, api_key }))
        .await?
        .into_inner();
    Ok(Json(KeyInfo { status, date_fin_validite, comment }))
}
