//! `opco-relay simulate`, called and controlled over HTTP as a user would. Every other test relies on
//! the simulator to refuse a wrong call, so these tests show that it does.

mod faults;
mod records;
mod replies;
mod year;

use std::time::Duration;

use opco_relay::devstack::Process;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method, RequestBuilder};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const SCOPE: &str = "api.read api.write";

struct SimulatorProcess {
    _process: Process,
    _folder: TempDir,
    url: String,
    http: Client,
}

impl SimulatorProcess {
    async fn start() -> Self {
        let folder = folder();
        let mut process = Process::spawn(BINARY, &folder.path().join("log"), Signal::SIGKILL, |command| {
            command.args(["simulate", "--listen", "127.0.0.1:0"])
        })
        .unwrap();
        let announced = |process: &Process| {
            let output = process.output().unwrap();
            async move { Some(output.split_once('\n')?.0.rsplit_once(' ')?.1.to_owned()) }
        };
        Self {
            url: process.ready(announced).await.unwrap(),
            _process: process,
            _folder: folder,
            http: http(),
        }
    }

    async fn token(&self, opco: &str, secret: &str, scope: Option<&str>) -> Reply {
        let form = [("grant_type", Some("client_credentials")), ("scope", scope)];
        let request = self.http.post(format!("{}/{opco}/token", self.url));
        request.basic_auth("simulator", Some(secret)).form(&form).reply().await
    }

    async fn call(&self, method: Method, opco: &str, key: &str, path: &str) -> RequestBuilder {
        let scope = ["akto", "atlas", "opco-mobilites"].contains(&opco).then_some(SCOPE);
        let token = self.token(opco, "simulator-secret", scope).await.expect(200);
        let request = self.http.request(method, format!("{}/{opco}{path}", self.url));
        let request = request.bearer_auth(token["access_token"].as_str().unwrap()).header("x-api-key", key);
        request.header("editeur", "e").header("logiciel", "l").header("version", "1")
    }

    async fn get(&self, opco: &str, key: &str, path: &str) -> Reply {
        self.call(Method::GET, opco, key, path).await.reply().await
    }

    async fn dossier(&self, opco: &str) -> RequestBuilder {
        self.call(Method::POST, opco, "key", "/v1/dossiers").await.json(&Sample::dossier().body)
    }

    async fn control(&self, method: Method, path: &str, body: Value) -> Reply {
        self.http.request(method, format!("{}/_sim/{path}", self.url)).json(&body).reply().await
    }

    async fn configure(&self, opco: &str, settings: Value) {
        self.control(Method::PATCH, &format!("{opco}/settings"), settings).await.expect(200);
    }

    async fn post_dossier(&self, key: &str, sample: &Sample) -> Reply {
        self.call(Method::POST, "akto", key, "/v1/dossiers").await.json(&sample.body).reply().await
    }

    async fn ledger(&self, path: &str) -> Value {
        self.control(Method::GET, &format!("calls?path={path}"), Value::Null).await.expect(200)
    }
}

#[tokio::test]
async fn token_servers_refuse_what_their_opco_would() {
    let sim = SimulatorProcess::start().await;
    for (opco, secret, scope, error) in [
        ("opco-ep", "wrong", None, "invalid_client"),
        ("opco-ep", "simulator-secret", Some(SCOPE), "invalid_scope"),
        ("akto", "simulator-secret", None, "invalid_scope"),
        ("afdas", "simulator-secret", None, "invalid_dpop_proof"),
    ] {
        assert_eq!(sim.token(opco, secret, scope).await.body["error"], error, "{opco}");
    }

    let request = sim.dossier("opco-ep").await;
    sim.control(Method::DELETE, "opco-ep/tokens", Value::Null).await.expect(200);
    request.reply().await.expect(401);
    sim.control(Method::PATCH, "opco-ep/settings", json!({ "tokenLifetime": "0s" })).await.expect(200);
    sim.dossier("opco-ep").await.reply().await.expect(401);
}

#[tokio::test]
async fn a_wrong_part_media_type_or_enum_is_refused() {
    let sim = SimulatorProcess::start().await;
    let objets = [json!({ "typeObjet": "FACTURE", "idObjet": "1" })];
    for (part, media_type, file_type, expected) in [
        ("infosFichier", "application/pdf", "FACTURE", "numeroInterneDocument"),
        ("document", "application/pdf", "FACTURE", "text part infosFichier"),
        ("infosFichier", "image/png", "FACTURE", "image/png"),
        ("infosFichier", "application/pdf", "facture", "typeFichier must be one of"),
    ] {
        let form = Form::new()
            .text(part, json!({ "typeFichier": file_type, "objets": objets }).to_string())
            .part("fichier", Part::text("%PDF-1.4").file_name("a").mime_str(media_type).unwrap());
        let reply =
            sim.call(Method::POST, "opco-ep", "key", "/v1/documents").await.multipart(form).reply().await;
        assert!(reply.body.to_string().contains(expected), "{reply:?}");
    }
    let ledger = sim.ledger("/v1/documents").await;
    let stored: Vec<_> = ledger.as_array().unwrap().iter().map(|call| &call["stored"]).collect();
    assert_eq!(stored, [true, false, false, false]);
    assert_eq!(ledger[0]["file"]["size"], 8);
    sim.dossier("opco-sante").await.reply().await.expect(404);
}

#[tokio::test]
async fn a_dossier_whose_reply_was_dropped_shows_to_its_own_key_alone() {
    let sim = SimulatorProcess::start().await;
    let rule = json!({ "path": "/v1/dossiers", "times": 1, "storeFirst": true, "action": "drop" });
    sim.control(Method::POST, "rules", rule).await.expect(200);
    sim.control(Method::PATCH, "opco-ep/settings", json!({ "withholdDeca": true })).await.expect(200);
    sim.dossier("opco-ep").await.send().await.unwrap_err();

    let call = sim.ledger("/v1/dossiers").await[0].take();
    assert_eq!(call["ending"], "dropped");
    let path = format!("/v1/dossiers?numeroInterne={}", call["created"]["numeroInterne"].as_str().unwrap());
    let deca =
        async || sim.get("opco-ep", "key", &path).await.expect(200)["cerfa"]["contrat"]["noContrat"].take();
    assert!(deca().await.is_null());
    sim.control(Method::POST, "opco-ep/deca", Value::Null).await.expect(200);
    assert_eq!(deca().await.as_str().unwrap().len(), 15);
    sim.get("opco-ep", "other", &path).await.expect(403);
    assert_eq!(sim.get("opco-ep", "other", "/v1/dossiers/etats").await.expect(200), json!([]));
}

#[tokio::test]
async fn a_held_call_goes_on_when_its_rule_is_removed() {
    let sim = SimulatorProcess::start().await;
    let rule = sim.control(Method::POST, "rules", json!({ "hold": true })).await.expect(200);
    let reply = tokio::spawn(sim.dossier("akto").await.reply());
    until("the call", async || sim.ledger("/v1/dossiers").await[0]["ending"] == "open").await;
    assert_eq!(sim.control(Method::GET, "akto/dossiers", Value::Null).await.expect(200), json!([]));

    sim.control(Method::DELETE, &format!("rules/{}", rule["id"]), Value::Null).await.expect(200);
    reply.await.unwrap().expect(200);
    let load = sim.control(Method::GET, "akto/load", Value::Null).await.expect(200);
    assert_eq!(load, json!({ "inFlight": 0, "peakInFlight": 1 }));
}

#[tokio::test]
async fn states_are_paged_in_each_shape() {
    let sim = SimulatorProcess::start().await;
    for (opco, rows) in [
        ("akto", "/EtatDossierResult"),
        ("atlas", "/etatDossierResult"),
        ("opcommerce", "/0/EtatDossierResult"),
        ("ocapiat", ""),
    ] {
        let seed = json!({ "apiKey": "key", "count": 101 });
        let last = sim.control(Method::POST, &format!("{opco}/dossiers"), seed).await.expect(200)[100].take();
        let path = format!("{opco}/dossiers/{}", last.as_str().unwrap());
        sim.control(Method::PATCH, &path, json!({ "etat": "RUTPURE" })).await.expect(200);

        let page = sim.get(opco, "key", "/v2/dossiers/etats?numeroPage=2").await.expect(200);
        let [row] = page.pointer(rows).unwrap().as_array().unwrap().as_slice() else { panic!("{page}") };
        assert_eq!((&row["numeroInterne"], &row["etat"]), (&last, &json!("RUTPURE")));
    }
    let none = sim.get("akto", "key", "/v2/dossiers/etats?numeroPage=1&dateModification=2999-01-01").await;
    assert_eq!(none.expect(200)["total"], 0);
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let sim = SimulatorProcess::start().await;
    sim.control(Method::PUT, "connections", json!({ "idleTimeout": "1s" })).await.expect(200);
    let mut socket = tokio::net::TcpStream::connect(sim.url.trim_start_matches("http://")).await.unwrap();
    let start = std::time::Instant::now();
    socket.write_all(b"GET /akto/v1/status HTTP/1.1\r\nhost: x\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    in_time("the close", socket.read_to_string(&mut answer)).await.unwrap();
    assert_eq!(answer.matches("HTTP/1.1 ").count(), 1, "{answer}");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_bad_control_request_is_explained() {
    let sim = SimulatorProcess::start().await;
    for (method, path, body, named) in [
        (Method::POST, "rules", json!({ "tiems": 1 }), "tiems"),
        (Method::POST, "rules", json!({ "probability": 2 }), "probability"),
        (Method::POST, "rules", json!({ "action": { "answer": { "status": 7 } } }), "status"),
        (Method::PATCH, "akto/settings", json!({ "pageSize": "ten" }), "pageSize"),
        (
            Method::POST,
            "akto/history",
            json!({ "apiKey": "k", "etat": "REGLE", "age": "1d" }),
            "cerfa or facture",
        ),
        (
            Method::POST,
            "akto/history",
            json!({ "apiKey": "k", "etat": "REGLE", "age": "999999y", "facture": {} }),
            "age is at most",
        ),
        (Method::PATCH, "nobody/settings", json!({}), "nobody"),
    ] {
        let error = sim.control(method, path, body).await.expect(400);
        assert!(error.to_string().contains(named), "{error}");
    }
}
