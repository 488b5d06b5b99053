//! Callers' reads of dossiers and invoices, and what reads cost.

mod cost;
mod dossiers;
mod factures;
mod keys;
mod lane;
mod pages;
mod register;
mod sharing;

use std::time::Duration;

use opco_relay::simulator::Funding;

use crate::support::{proto::opco_service_client::OpcoServiceClient, *};

/// Pages its states, and lists invoices. [`OPCO`] does neither.
const V2: &str = "akto";
const BOTH: [&str; 2] = [OPCO, V2];
const V1_STATES: &str = "/v1/dossiers/etats";
const V2_STATES: &str = "/v2/dossiers/etats";
const WHOLE_DOSSIERS: &str = "/v1/dossiers/liste";
const DAY: Duration = Duration::from_hours(24);

fn setup() -> Setup {
    Setup::new().opcos(BOTH)
}

fn client(cfa: &Cfa) -> OpcoServiceClient<Channel> {
    OpcoServiceClient::new(cfa.channel.clone())
}

async fn read(cfa: &Cfa, path: &str) -> Value {
    cfa.get(path).reply().await.expect(200)
}

async fn read_afresh(cfa: &Cfa, path: &str) -> Reply {
    cfa.get(path).header("cache-control", "no-cache").reply().await
}

/// The items of every page of `dossiers?…` or `factures?…`, asked of each of `cfas` in turn.
async fn all_pages(cfas: &[Cfa], path: &str) -> Vec<Value> {
    let (list, mut items, mut token) = (path.split('?').next().unwrap(), Vec::new(), String::new());
    for cfa in cfas.iter().cycle() {
        let page = cfa.get(path).query(&[("pageToken", &token)]).reply().await.expect(200);
        items.extend_from_slice(page[list].as_array().unwrap());
        let Some(next) = page["nextPageToken"].as_str() else { break };
        token = next.to_owned();
    }
    items
}

async fn list(cfa: &Cfa, path: &str) -> Vec<Value> {
    all_pages(std::slice::from_ref(cfa), path).await
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

fn numbers(items: &[Value]) -> Vec<&str> {
    items
        .iter()
        .map(|item| text(item.get("numeroInterne").unwrap_or(&item["numeroInterneFacture"])))
        .collect()
}

/// How many reads the OPCOs have had with this CFA's key, the status aside.
fn reads_by(app: &App, cfa: &Cfa) -> usize {
    app.sim.calls(|call| is_record_read(call) && call.api_key == cfa.key).len()
}

/// Returns each `numeroInterne`.
fn seed(app: &App, cfa: &Cfa, count: usize) -> Vec<String> {
    app.sim.seed_dossiers(cfa.opco, &cfa.key, count)
}

fn set_state(app: &App, cfa: &Cfa, number: &str, etat: &str) {
    app.sim.change_dossier(cfa.opco, number, json!({ "etat": etat })).unwrap();
}

fn lost_reply(cfa: &Cfa) -> Rule {
    Rule::writes().api_key(&cfa.key).store_first().drop_connection().times(1)
}

fn lost_request(cfa: &Cfa) -> Rule {
    Rule::writes().api_key(&cfa.key).fail(502).times(1)
}

#[tokio::test]
async fn the_opcos_are_listed_with_what_each_offers() {
    let app = setup().set("opcos.opco-ep.calls", ["facture"]).start().await;
    let opcos = read(&app.cfa(), "/opcos").await["opcos"].take();
    assert_eq!(opcos.as_array().unwrap().len(), 2);
    assert_eq!(opcos[0]["id"], V2);
    assert!(opcos[0]["reads"].as_array().unwrap().contains(&json!("invoice_states")));
    let reads = ["dossier_v1", "dossier_list", "dossier_states_v1", "status", "cfa_key_info"];
    assert_eq!(opcos[1], json!({ "id": OPCO, "calls": ["facture"], "reads": reads }));
    assert!(app.sim.calls(is_record_read).is_empty());
}
