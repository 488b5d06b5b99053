//! One call from arrival to ending: the ledger, the rules, then the OPCO's usual handling.

use std::sync::Arc;

use serde_json::json;

use super::handle::Simulator;
use super::ledger::Ending;
use super::reads::Read;
use super::reply::{Refusal, Reply};
use super::request::Request;
use super::rules::Action;
use super::world::Opco;
use super::writes::{self, Numbers};

pub enum Outcome {
    Reply(Reply),
    Drop,
    Hang,
}

pub async fn play(simulator: Simulator, mut request: Request) -> Outcome {
    let (plan, entry) = {
        let mut world = simulator.world();
        let plan = world.rules.plan(&request.call);
        request.call.rule = plan.rule;
        world.ledger.push(Arc::new(request.call.clone()));
        (plan, world.ledger.len() - 1)
    };
    let handle = || {
        let mut world = simulator.world();
        let (reply, created) = respond(&request, world.opco(request.dialect.id));
        let call = Arc::make_mut(&mut world.ledger[entry]);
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
            Some(Refusal::new(status, format!("simulated error {status}")).worded_for(&request))
        }
        Action::Drop => None,
        Action::Hang => return Outcome::Hang,
    };

    let ending = reply.as_ref().map_or(Ending::Dropped, |reply| Ending::Answered {
        status: reply.status,
        body: if request.call.method == "POST" { reply.body.clone() } else { String::new() },
    });
    let mut world = simulator.world();
    Arc::make_mut(&mut world.ledger[entry]).ending = ending;
    let Some(mut reply) = reply else { return Outcome::Drop };
    let now = world.opco(request.dialect.id).settings.now();
    reply
        .headers
        .insert("date".into(), httpdate::fmt_http_date(now.max(chrono::DateTime::UNIX_EPOCH).into()));
    reply.headers.insert("content-type".into(), "application/json".into());
    reply.headers.extend(plan.headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
    Outcome::Reply(reply)
}

fn respond(request: &Request, opco: &mut Opco) -> (Reply, Numbers) {
    if request.call.is_token_request() {
        return (opco.tokens.issue(request, &opco.settings), Numbers::new());
    }
    let handled = admit(request, opco).and_then(|()| match request.call.method.as_str() {
        "GET" => Ok((Read { request, opco }.answer()?, Numbers::new())),
        "POST" => {
            let numbers = writes::store(request, opco)?;
            let mut body = json!(numbers);
            if request.call.path.starts_with("/v2/") {
                body["status"] = "success".into();
            }
            Ok((body, numbers))
        }
        _ => Err(Refusal::new(405, "only GET and POST exist")),
    });
    match handled {
        Ok((body, numbers)) => (Reply::json(200, &body), numbers),
        Err(refusal) => (refusal.worded_for(request), Numbers::new()),
    }
}

fn admit(Request { call, fault, .. }: &Request, opco: &Opco) -> Result<(), Refusal> {
    if opco.settings.outage {
        return Err(Refusal::new(503, "the service is down"));
    }
    if !opco.tokens.accept(call) {
        return Err(Refusal::new(401, "the bearer token is missing, unknown or expired"));
    }
    if call.api_key.is_empty() || opco.settings.refused_keys.contains(&call.api_key) {
        return Err(Refusal::new(403, format!("X-API-KEY '{}' is not valid", call.api_key)));
    }
    if let Some(name) =
        ["editeur", "logiciel", "version"].into_iter().find(|name| call.header(name).is_empty())
    {
        return Err(Refusal::new(400, format!("the header {} is missing", name.to_uppercase())));
    }
    fault.as_ref().map_or(Ok(()), |fault| Err(Refusal::new(400, fault)))
}
