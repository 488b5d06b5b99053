//! The settings that play faults which pass.

use reqwest::redirect::Policy;
use reqwest::{Client, Method};

use super::SimulatorProcess;
use crate::support::*;

#[tokio::test]
async fn a_maintenance_page_covers_every_route_and_a_broken_route_only_its_own() {
    let http = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
    let sim = SimulatorProcess { http, ..SimulatorProcess::start().await };
    for status in [200, 302, 403, 404] {
        sim.configure("akto", json!({ "maintenancePage": status })).await;
        for reply in [sim.get("akto", "key", "/v1/status").await, sim.dossier("akto").await.reply().await] {
            assert_eq!(reply.headers.contains_key("location"), status == 302);
            assert!(reply.expect(status).as_str().unwrap().contains("<h1>Site en maintenance"));
        }
    }
    let route = json!({ "path": "/v1/dossiers", "status": 504 });
    sim.configure("akto", json!({ "maintenancePage": null, "brokenRoute": route })).await;
    sim.dossier("akto").await.reply().await.expect(504);
    sim.get("akto", "key", "/v1/status").await.expect(200);
    assert_eq!(sim.control(Method::GET, "akto/dossiers", Value::Null).await.expect(200), json!([]));
}

#[tokio::test]
async fn each_key_has_its_own_quota_which_comes_back() {
    let sim = SimulatorProcess::start().await;
    sim.configure(OPCO, json!({ "keyQuota": 1 })).await;
    let status = async |key: &str| sim.get(OPCO, key, "/v1/status").await.status;
    until("the quota to run out", async || status("busy").await == 429).await;
    assert_eq!(status("other").await, 200);
    until("the quota to come back", async || status("busy").await == 200).await;
}

#[tokio::test]
async fn a_key_is_refused_from_its_expiry_on() {
    let sim = SimulatorProcess::start().await;
    let expiries = json!({ "old": "2020-01-01T00:00:00Z", "new": "2999-06-30T00:00:00Z" });
    for status in [403, 401] {
        sim.configure("akto", json!({ "keyExpiries": expiries, "refusedKeyStatus": status })).await;
        sim.get("akto", "old", "/v1/status").await.expect(status);
    }
    let info = sim.get("akto", "new", "/v2/cfakeyinfo?siren=1&XAPIKEY=new").await.expect(200);
    assert_eq!(info["dateFinValidite"], "2999-06-30");
}

#[tokio::test]
async fn an_impossible_fault_is_refused_by_name() {
    let sim = SimulatorProcess::start().await;
    for (name, value) in [
        ("maintenancePage", json!(99)),
        ("brokenRoute", json!({ "path": "v1/factures", "status": 504 })),
        ("refusedKeyStatus", json!(200)),
    ] {
        let error = sim.control(Method::PATCH, "akto/settings", json!({ name: value })).await.expect(400);
        assert!(error["error"].as_str().unwrap().contains(name), "{error}");
    }
    sim.get("akto", "key", "/v1/status").await.expect(200);
}
