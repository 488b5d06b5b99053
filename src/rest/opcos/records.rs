//! The routes that read dossiers and invoices.

use axum::{Json, response::IntoResponse};
use http::header::CACHE_CONTROL;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{
    proto::{self, opco_service_server::OpcoService},
    rest::{
        Route,
        error::Refused,
        extract::{Caller, Path, Query, Service, enum_number},
    },
    view::{DossierView, FactureView},
};

pub fn routes() -> [Route; 3] {
    [routes!(dossiers), routes!(dossier), routes!(factures)]
}

fn has_no_cache(caller: &Caller) -> bool {
    let values = caller.0.get_all(CACHE_CONTROL).into_iter().filter_map(|value| value.to_str().ok());
    let mut directives = values.flat_map(|value| value.split(',')).map(str::trim);
    directives.any(|given| ["no-cache", "max-age=0"].iter().any(|known| given.eq_ignore_ascii_case(known)))
}

/// A proxy does not know that `X-API-KEY` tells tenants apart, and must not give one the reply to another.
fn uncached(reply: impl Serialize) -> impl IntoResponse {
    ([(CACHE_CONTROL, "no-store")], Json(reply))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DossierFilter {
    /// Only the dossiers in this state, such as `ENGAGE`.
    etat: Option<String>,
    /// `basic`, or `full` for each whole dossier.
    view: Option<String>,
    /// 50 by default, and 500 at most. In the full view, a size over 30 is rounded down to a multiple of 30.
    #[param(minimum = 0)]
    page_size: Option<i32>,
    /// The `nextPageToken` of the page before.
    page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DossierList {
    dossiers: Vec<DossierView>,
    /// Null on the last page.
    #[schema(required)]
    next_page_token: Option<String>,
    /// How many dossiers the OPCO listed, in all states.
    total_size: u32,
}

/// List the dossiers that the OPCO holds
#[utoipa::path(
    get, path = "/{opcoId}/dossiers", operation_id = "listDossiers",
    params(DossierFilter, ("Cache-Control" = Option<String>, Header, description = "`no-cache` for a fresh read.")),
    responses((status = 200, body = DossierList, description = "One page, of a listing up to 30 s old."))
)]
async fn dossiers(
    api: Service,
    Path(opco_id): Path<String>,
    Query(filter): Query<DossierFilter>,
    caller: Caller,
) -> Result<impl IntoResponse, Refused> {
    let request = proto::ListDossiersRequest {
        opco_id,
        etat: filter.etat.unwrap_or_default(),
        view: enum_number("view", filter.view.as_deref(), proto::DossierView::as_str_name)?,
        page_size: filter.page_size.unwrap_or_default(),
        page_token: filter.page_token.unwrap_or_default(),
        no_cache: has_no_cache(&caller),
    };
    let page = api.list_dossiers(caller.request(request)).await?.into_inner();
    Ok(uncached(DossierList {
        dossiers: page.dossiers.into_iter().map(Into::into).collect(),
        next_page_token: Some(page.next_page_token).filter(|token| !token.is_empty()),
        total_size: page.total_size,
    }))
}

/// Read one dossier, by its numeroInterne, its numeroExterne or its DECA number
#[utoipa::path(
    get, path = "/{opcoId}/dossiers/{numero}", operation_id = "getDossier",
    params(("Cache-Control" = Option<String>, Header, description = "`no-cache` for a fresh read.")),
    responses((status = 200, body = DossierView, description = "The whole dossier, up to 30 s old."))
)]
async fn dossier(
    api: Service,
    Path((opco_id, numero)): Path<(String, String)>,
    caller: Caller,
) -> Result<impl IntoResponse, Refused> {
    let request = proto::GetDossierRequest { opco_id, numero, no_cache: has_no_cache(&caller) };
    let dossier = api.get_dossier(caller.request(request)).await?.into_inner().dossier;
    Ok(uncached(DossierView::from(dossier.unwrap_or_default())))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct FactureFilter {
    /// Only the invoices that bill this dossier.
    numero_interne_dossier: Option<String>,
    /// Only the invoices to which the CFA gave this number.
    numero: Option<String>,
    /// 50 by default, and 500 at most.
    #[param(minimum = 0)]
    page_size: Option<i32>,
    /// The `nextPageToken` of the page before.
    page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FactureList {
    factures: Vec<FactureView>,
    /// Null on the last page.
    #[schema(required)]
    next_page_token: Option<String>,
    /// How many invoices the OPCO listed, whatever their `numero`.
    total_size: u32,
}

/// List the invoices that the OPCO holds
#[utoipa::path(
    get, path = "/{opcoId}/factures", operation_id = "listFactures",
    params(FactureFilter, ("Cache-Control" = Option<String>, Header, description = "`no-cache` for a fresh read.")),
    responses((status = 200, body = FactureList, description = "One page, of a listing up to 30 s old."))
)]
async fn factures(
    api: Service,
    Path(opco_id): Path<String>,
    Query(filter): Query<FactureFilter>,
    caller: Caller,
) -> Result<impl IntoResponse, Refused> {
    let request = proto::ListFacturesRequest {
        opco_id,
        numero_interne_dossier: filter.numero_interne_dossier.unwrap_or_default(),
        numero: filter.numero.unwrap_or_default(),
        page_size: filter.page_size.unwrap_or_default(),
        page_token: filter.page_token.unwrap_or_default(),
        no_cache: has_no_cache(&caller),
    };
    let page = api.list_factures(caller.request(request)).await?.into_inner();
    Ok(uncached(FactureList {
        factures: page.factures.into_iter().map(Into::into).collect(),
        next_page_token: Some(page.next_page_token).filter(|token| !token.is_empty()),
        total_size: page.total_size,
    }))
}
