//! A tenant's name, and removing a contract or a whole tenant.

mod contracts;
mod every_table;
mod names;
pub mod stores;
mod tenants;
mod upkeep;

use reqwest::Method;

use crate::support::proto::admin_service_client::AdminServiceClient;
use crate::support::proto::tenant_service_client::TenantServiceClient;
use crate::support::proto::{PauseLaneRequest, ResumeLaneRequest};
use crate::support::*;

/// Has V2 dossiers and a list of invoices, both of which [`OPCO`] lacks.
const AKTO: &str = "akto";
const ALL_TENANTS_TOKEN: &str = "token-for-all-tenants-0123456789abcdef";

fn setup() -> Setup {
    Setup::new()
        .opcos([AKTO, OPCO])
        .set("jobs.settle", "50ms")
        .set("webhooks.allow_private_targets", true)
        .set("all_tenants_token", ALL_TENANTS_TOKEN)
}

fn client(cfa: &Cfa) -> TenantServiceClient<Channel> {
    TenantServiceClient::new(cfa.channel.clone())
}

async fn tenant(cfa: &Cfa) -> Value {
    cfa.get("/tenant").reply().await.expect(200)
}

async fn rename(cfa: &Cfa, name: impl Into<Value>) -> Reply {
    cfa.request(Method::PATCH, "/tenant").json(&json!({ "name": name.into() })).reply().await
}

async fn replace_key(old: &Cfa, new: &Cfa) -> Reply {
    old.post("/tenant/key").json(&json!({ "newApiKey": new.key })).reply().await
}

/// Another key that the OPCO has given to the same CFA.
fn renewed(app: &App, cfa: &Cfa) -> Cfa {
    let new = app.cfa().at(cfa.opco);
    app.sim.renew_key(cfa.opco, &cfa.key, &new.key);
    new
}

async fn delete(cfa: &Cfa) -> Reply {
    cfa.request(Method::DELETE, "/tenant").reply().await
}

async fn erase(cfa: &Cfa, contract: Value) -> Reply {
    cfa.post("/erasures").json(&contract).reply().await
}

async fn submit_as(cfa: &Cfa, reference: &str, sample: &Sample) -> String {
    cfa.posting(sample).query(&[("reference", reference)]).reply().await.accepted()
}

async fn sync(cfa: &Cfa) {
    cfa.completed(&cfa.post("sync").reply().await.accepted()).await;
}

async fn pause(app: &App, opco: &str) {
    let mut operator = AdminServiceClient::new(app.replicas[0].admin());
    operator.pause_lane(PauseLaneRequest { opco_id: opco.into() }).await.unwrap();
}

async fn resume(app: &App, opco: &str) {
    let mut operator = AdminServiceClient::new(app.replicas[0].admin());
    operator.resume_lane(ResumeLaneRequest { opco_id: opco.into() }).await.unwrap();
}

/// A facture that [`OPCO`] keeps without a reply, and cannot be asked about.
async fn unresolved(app: &App, cfa: &Cfa, reference: &str, facture: &Sample) -> String {
    app.sim.add_rule(Rule::writes().body_contains(&facture.marker).times(1).store_first().drop_connection());
    let id = submit_as(&cfa.at(OPCO), reference, facture).await;
    assert_eq!(cfa.at(OPCO).failed(&id).await["error"]["code"], "OUTCOME_UNKNOWN");
    id
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A feed of one tenant, or of all.
struct Feed {
    id: String,
    owner: Option<Cfa>,
    url: String,
}

impl Feed {
    async fn new(app: &App, owner: Option<&Cfa>, events: &[&str]) -> Self {
        let mut feed = Self { id: String::new(), owner: owner.cloned(), url: app.replicas[0].url("http") };
        let created = feed.request(Method::POST, "/feeds").json(&json!({ "events": events })).reply().await;
        feed.id = text(&created.expect(201)["id"]).to_owned();
        feed
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        match &self.owner {
            Some(cfa) => cfa.request(method, path),
            None => http()
                .request(method, format!("{}{path}", self.url))
                .header("x-all-tenants-token", ALL_TENANTS_TOKEN),
        }
    }

    /// All its events, as JSON text.
    async fn contents(&self) -> String {
        let page = self.request(Method::GET, &format!("/feeds/{}/events", self.id)).reply().await;
        page.expect(200)["events"].to_string()
    }
}
