//! The control API under `/_sim/`, which offers the methods of [`Simulator`] over HTTP.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, patch, post, put};
use axum::{Json, Router};
use chrono::NaiveDate;
use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::dialect;
use super::handle::{Simulator, merged};
use super::rules::{Rule, RuleId};

const MAX_SEEDED: usize = 100_000;

type Sim = State<Simulator>;
type JsonResult = Result<Json<Value>, BadRequest>;

pub fn router(simulator: Simulator) -> Router {
    Router::new()
        .route("/_sim/calls", get(calls))
        .route("/_sim/rules", post(add_rule).delete(async |State(sim): Sim| sim.release_all()))
        .route("/_sim/rules/{id}", delete(async |State(sim): Sim, Path(id): Path<RuleId>| sim.release(id)))
        .route("/_sim/connections", put(set_idle_timeout))
        .route("/_sim/{opco}/settings", get(settings).patch(change_settings))
        .route("/_sim/{opco}/load", get(load))
        .route("/_sim/{opco}/reads", get(read_counts))
        .route("/_sim/{opco}/date", put(set_date))
        .route("/_sim/{opco}/tokens", delete(revoke_tokens))
        .route("/_sim/{opco}/keys", post(renew_key))
        .route("/_sim/{opco}/history", post(add_past_record))
        .route("/_sim/{opco}/deca", post(assign_deca_numbers))
        .route("/_sim/{opco}/{kind}", get(records).post(seed))
        .route("/_sim/{opco}/{kind}/{numero}", patch(change_record))
        .route("/_sim/{opco}/{kind}/{numero}/{decision}", post(decide))
        .with_state(simulator)
}

struct BadRequest(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for BadRequest {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for BadRequest {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, Json(json!({ "error": format!("{:#}", self.0) }))).into_response()
    }
}

/// Parses JSON whatever the `Content-Type`, so that a bare `curl -d` works.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, BadRequest> {
    Ok(serde_json::from_slice(body)?)
}

fn opco_id(opco: &str) -> Result<&'static str, BadRequest> {
    Ok(dialect::find(opco)?.id)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CallFilter {
    opco: Option<String>,
    method: Option<String>,
    path: Option<String>,
    api_key: Option<String>,
}

async fn calls(State(sim): Sim, Query(filter): Query<CallFilter>) -> Response {
    let passes = |wanted: &Option<String>, value: &str| wanted.as_ref().is_none_or(|wanted| wanted == value);
    let calls = sim.calls(|call| {
        passes(&filter.opco, call.opco)
            && passes(&filter.method, &call.method)
            && passes(&filter.path, &call.path)
            && passes(&filter.api_key, &call.api_key)
    });
    Json(calls.iter().map(AsRef::as_ref).collect::<Vec<_>>()).into_response()
}

async fn add_rule(State(sim): Sim, body: Bytes) -> JsonResult {
    let rule: Rule = parse(&body)?;
    rule.check()?;
    Ok(Json(json!({ "id": sim.add_rule(rule) })))
}

async fn set_idle_timeout(State(sim): Sim, body: Bytes) -> Result<(), BadRequest> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Connections {
        #[serde(with = "humantime_serde")]
        idle_timeout: Option<Duration>,
    }
    sim.close_idle_connections_after(parse::<Connections>(&body)?.idle_timeout);
    Ok(())
}

async fn settings(State(sim): Sim, Path(opco): Path<String>) -> JsonResult {
    Ok(Json(sim.configure(opco_id(&opco)?, |settings| json!(settings))))
}

async fn change_settings(State(sim): Sim, Path(opco): Path<String>, body: Bytes) -> JsonResult {
    sim.configure(opco_id(&opco)?, |settings| {
        let changed = merged(settings, parse(&body)?)?;
        changed.check()?;
        *settings = changed;
        Ok(Json(json!(settings)))
    })
}

async fn load(State(sim): Sim, Path(opco): Path<String>) -> JsonResult {
    let opco = opco_id(&opco)?;
    Ok(Json(json!({ "inFlight": sim.in_flight(opco), "peakInFlight": sim.peak_in_flight(opco) })))
}

async fn read_counts(State(sim): Sim, Path(opco): Path<String>) -> JsonResult {
    Ok(Json(json!(sim.read_counts(opco_id(&opco)?))))
}

async fn set_date(State(sim): Sim, Path(opco): Path<String>, body: Bytes) -> Result<(), BadRequest> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Today {
        date: NaiveDate,
    }
    Ok(sim.set_date(opco_id(&opco)?, parse::<Today>(&body)?.date)?)
}

async fn revoke_tokens(State(sim): Sim, Path(opco): Path<String>) -> Result<(), BadRequest> {
    opco_id(&opco).map(|opco| sim.revoke_tokens(opco))
}

async fn renew_key(State(sim): Sim, Path(opco): Path<String>, body: Bytes) -> Result<(), BadRequest> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Renewal {
        old_key: String,
        new_key: String,
    }
    let Renewal { old_key, new_key } = parse(&body)?;
    opco_id(&opco).map(|opco| sim.renew_key(opco, &old_key, &new_key))
}

async fn add_past_record(State(sim): Sim, Path(opco): Path<String>, body: Bytes) -> JsonResult {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct PastRecord {
        api_key: String,
        etat: String,
        #[serde(with = "humantime_serde")]
        age: Duration,
        cerfa: Option<Value>,
        facture: Option<Value>,
    }
    let PastRecord { api_key, etat, age, cerfa, facture } = parse(&body)?;
    let opco = opco_id(&opco)?;
    Ok(Json(match (cerfa, facture) {
        (Some(cerfa), None) => json!(sim.add_past_dossier(opco, &api_key, &cerfa, &etat, age)?),
        (None, Some(facture)) => json!(sim.add_past_invoice(opco, &api_key, &facture, &etat, age)?),
        _ => return Err(anyhow::anyhow!("give either cerfa or facture").into()),
    }))
}

async fn assign_deca_numbers(State(sim): Sim, Path(opco): Path<String>) -> Result<(), BadRequest> {
    opco_id(&opco).map(|opco| sim.assign_deca_numbers(opco))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Kind {
    Dossiers,
    Factures,
}

async fn records(State(sim): Sim, Path((opco, kind)): Path<(String, Kind)>) -> Result<Response, BadRequest> {
    Ok(match kind {
        Kind::Dossiers => Json(sim.dossiers(opco_id(&opco)?)).into_response(),
        Kind::Factures => Json(sim.invoices(opco_id(&opco)?)).into_response(),
    })
}

async fn seed(State(sim): Sim, Path((opco, kind)): Path<(String, Kind)>, body: Bytes) -> JsonResult {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Seed {
        api_key: String,
        count: usize,
    }
    let Seed { api_key, count } = parse(&body)?;
    if count > MAX_SEEDED {
        return Err(anyhow::anyhow!("count is at most {MAX_SEEDED}").into());
    }
    Ok(Json(json!(match kind {
        Kind::Dossiers => sim.seed_dossiers(opco_id(&opco)?, &api_key, count),
        Kind::Factures => sim.seed_invoices(opco_id(&opco)?, &api_key, count),
    })))
}

async fn change_record(
    State(sim): Sim,
    Path((opco, kind, numero)): Path<(String, Kind, String)>,
    body: Bytes,
) -> Result<(), BadRequest> {
    let change = match kind {
        Kind::Dossiers => Simulator::change_dossier,
        Kind::Factures => Simulator::change_invoice,
    };
    Ok(change(&sim, opco_id(&opco)?, &numero, parse(&body)?)?)
}

async fn decide(
    State(sim): Sim,
    Path((opco, kind, numero, decision)): Path<(String, Kind, String, String)>,
    body: Bytes,
) -> Result<(), BadRequest> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Refusal {
        commentaire_etat: String,
    }
    let (opco, body) = (opco_id(&opco)?, if body.is_empty() { &b"{}"[..] } else { &body });
    Ok(match (kind, decision.as_str()) {
        (Kind::Dossiers, "engage") => sim.engage(opco, &numero, parse(body)?).map(drop),
        (Kind::Dossiers, "refuse") => sim.refuse(opco, &numero, &parse::<Refusal>(body)?.commentaire_etat),
        (Kind::Dossiers, "terminate") => sim.terminate(opco, &numero),
        (Kind::Factures, "pay") => sim.pay(opco, &numero),
        _ => Err(anyhow::anyhow!("expected engage, refuse or terminate for a dossier, or pay for a facture")),
    }?)
}
