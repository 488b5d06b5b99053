//! Runs one call: logs it in the ledger, applies the matching rule, and builds the reply.

use std::sync::Arc;

use axum::response::Response;
use serde_json::json;

use super::encoding;
use super::gateway::html_page;
use super::handle::Simulator;
use super::ledger::Ending;
use super::reads::Read;
use super::reply::{ApiError, Reply};
use super::request::Request;
use super::rules::Action;
use super::state::Opco;
use super::writes::{self, Numbers};

pub enum Outcome {
    Reply(http::Result<Response>),
    Drop,
    Hang,
}

pub async fn run(simulator: Simulator, mut request: Request) -> Outcome {
    let (plan, entry) = {
        let mut state = simulator.state();
        let plan = state.rules.plan(&request.call);
        request.call.rule = plan.rule;
        state.ledger.push(Arc::new(request.call.clone()));
        (plan, state.ledger.len() - 1)
    };
    let handle = || {
        let mut state = simulator.state();
        let (reply, created) = respond(&request, state.opco(request.dialect.id));
        let call = Arc::make_mut(&mut state.ledger[entry]);
        (call.stored, call.created) = (!created.is_empty(), created);
        reply
    };

    let early_reply = plan.store_first.then(handle);
    if !plan.delay.is_zero() {
        tokio::time::sleep(plan.delay).await;
    }
    if let Some(release) = plan.release {
        release.cancelled().await;
    }
    let reply = match plan.action {
        Action::Proceed => Some(early_reply.unwrap_or_else(handle)),
        Action::Answer { status, body: Some(body) } => Some(Reply { status, body, headers: [].into() }),
        Action::Answer { status, body: None } => {
            Some(ApiError::new(status, format!("simulated error {status}")).to_reply(&request))
        }
        Action::Gateway(gateway) => Some(gateway.error_page(entry)),
        Action::OkWithErrors => Some(ok_with_errors(&simulator.state().ledger[entry].created)),
        Action::OkWithMaintenanceMessage => {
            Some(Reply::json(200, &json!({ "message": "Service en maintenance, réessayez plus tard." })))
        }
        Action::Drop => None,
        Action::Hang => return Outcome::Hang,
    };

    let ending = reply.as_ref().map_or(Ending::Dropped, |reply| Ending::Answered {
        status: reply.status,
        body: if request.call.method == "POST" { reply.body.clone() } else { String::new() },
    });
    let settings = {
        let mut state = simulator.state();
        Arc::make_mut(&mut state.ledger[entry]).ending = ending;
        state.opco(request.dialect.id).settings.clone()
    };
    let Some(mut reply) = reply else { return Outcome::Drop };
    let now = settings.now().max(chrono::DateTime::UNIX_EPOCH);
    reply.headers.insert("date".into(), httpdate::fmt_http_date(now.into()));
    reply.headers.extend(plan.headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
    if request.call.is_token_request() {
        // The token server is a separate service, so the API's encoding settings do not apply to it.
        reply.headers.entry("content-type".into()).or_insert_with(|| "application/json".into());
    }
    Outcome::Reply(encoding::encode(reply, &settings))
}

/// A 200 that reports an error. It also has the numbers, if the paperwork was stored.
fn ok_with_errors(numbers: &Numbers) -> Reply {
    let mut body = json!(numbers);
    body["errors"] = json!([{ "code": 1, "description": "Le traitement a échoué." }]);
    Reply::json(200, &body)
}

fn respond(request: &Request, opco: &mut Opco) -> (Reply, Numbers) {
    if request.call.is_token_request() {
        return (opco.tokens.issue(request, &opco.settings), Numbers::new());
    }
    if let Some(status) = opco.settings.maintenance_page {
        return (html_page(status, "Site en maintenance"), Numbers::new());
    }
    if let Some(route) = opco.settings.broken_route.as_ref().filter(|route| route.path == request.call.path) {
        return (html_page(route.status, &format!("Error {}", route.status)), Numbers::new());
    }
    if let Some(challenge) = opco.tokens.challenge(&request.call, &opco.settings) {
        return (challenge, Numbers::new());
    }
    let handled = check_request(request, opco).and_then(|()| match request.call.method.as_str() {
        "GET" => Ok((Read { request, opco }.answer()?, Numbers::new())),
        "POST" => {
            let numbers = writes::store(request, opco)?;
            let mut body = json!(numbers);
            if request.call.path.starts_with("/v2/") {
                body["status"] = "success".into();
            }
            Ok((body, numbers))
        }
        _ => Err(ApiError::new(405, "only GET and POST exist")),
    });
    match handled {
        Ok((body, numbers)) => (Reply::json(200, &body), numbers),
        Err(error) => (error.to_reply(request), Numbers::new()),
    }
}

fn check_request(Request { call, body_error, .. }: &Request, opco: &mut Opco) -> Result<(), ApiError> {
    if opco.settings.outage {
        return Err(ApiError::new(503, "the service is down"));
    }
    if !opco.tokens.accept(call) {
        return Err(ApiError::new(401, "the bearer token is missing, unknown or expired"));
    }
    if call.api_key.is_empty() || opco.settings.refuses_key(&call.api_key) {
        let message = format!("X-API-KEY '{}' is not valid", call.api_key);
        return Err(ApiError::new(opco.settings.refused_key_status, message));
    }
    if opco.settings.key_quota.is_some_and(|quota| !opco.quotas.admit(&call.api_key, quota)) {
        return Err(ApiError::new(429, "this key has used its quota"));
    }
    if let Some(name) =
        ["editeur", "logiciel", "version"].into_iter().find(|name| call.header(name).is_empty())
    {
        return Err(ApiError::new(400, format!("the header {} is missing", name.to_uppercase())));
    }
    body_error.as_ref().map_or(Ok(()), |body_error| Err(ApiError::new(400, body_error)))
}
