//! Loads `tests/released/0.1.0`, whose README says what it holds.

use std::collections::BTreeMap;
use std::process::ExitStatus;

use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use hkdf::Hkdf;
use opco_relay::simulator::{Dossier, Invoice};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::Sha256;
use uuid::Uuid;

use crate::events::receiver::Receiver;
use crate::support::proto::ResumeLaneRequest;
use crate::support::proto::admin_service_client::AdminServiceClient;
use crate::support::*;

pub const API_KEY: &str = "cfa-key";
pub const REPLACED_API_KEY: &str = "cfa-key-replaced";
pub const HOOK_SECRET: &str = "whsec_rZxrR057uWhbj+zx+Nq1WOQVyPYL7UBFKVesCyCpdE0=";
pub const NEXT_POLL: &str = "2125-06-03T08:00:00.000Z";
const STORED_HOOK_URL: &str = "http://127.0.0.1:36479/hook-of-the-cfa";
const OLDER_KEY: &[u8; 32] = b"the older sealing key, for tests";
const NEWER_KEY: &[u8; 32] = b"the newer sealing key, for tests";
const OPCOS: [&str; 9] = [
    "akto",
    "atlas",
    "constructys",
    "ocapiat",
    "opco-2i",
    "opco-ep",
    "opco-mobilites",
    "opcommerce",
    "uniformation",
];

/// A request that 0.1.0 accepted.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    opco: String,
    pub job_id: String,
    pub path: String,
    /// None for a sync.
    pub body: Option<Value>,
}

impl Request {
    pub fn opco(&self) -> &'static str {
        OPCOS.into_iter().find(|&id| id == self.opco).unwrap()
    }
}

#[derive(Deserialize)]
struct Records {
    dossiers: Vec<Dossier>,
    invoices: Vec<Invoice>,
}

/// The stores and the OPCOs as 0.1.0 left them, with no replica yet.
pub struct Fixture {
    pub app: App,
    pub receiver: Receiver,
    /// By idempotency key.
    pub requests: BTreeMap<String, Request>,
    /// The value of `OPCO_RELAY_ENCRYPTION_KEYS` for the next replica.
    keys: String,
}

impl Fixture {
    pub async fn load() -> Self {
        // The data gets older every day, and must not expire.
        let setup = ["jobs.retention", "register.retention", "jobs.outage_patience", "jobs.deca_patience"]
            .into_iter()
            .fold(Setup::new(), |setup, key| setup.set(key, "99years"));
        let setup = setup.set("jobs.settle", "1s").set("webhooks.allow_private_targets", true);
        let (app, receiver) = (setup.opcos(OPCOS).replicas(0).start().await, Receiver::start().await);

        app.sql(&text("database.sql")).await;
        point_hook_at(&app, &receiver.url()).await;
        for (opco, records) in parse::<BTreeMap<String, Records>>(&text("opcos.json")) {
            app.sim.restore(&opco, records.dossiers, records.invoices);
            app.sim.renew_key(&opco, REPLACED_API_KEY, API_KEY);
        }
        Self { app, receiver, requests: parse(&text("requests.json")), keys: ring(&[NEWER_KEY, OLDER_KEY]) }
    }

    /// Starts today's binary, and returns the tenant.
    pub async fn start(&mut self, role: &'static str) -> Cfa {
        let index = self.app.add_replica_with(|setup| setup.role(role).env(KEYS_VARIABLE, &self.keys)).await;
        Cfa::new(&self.app.replicas[index], OPCO, API_KEY)
    }

    /// Any replica would start the overdue poll's sync. Call this before any migration has run.
    pub async fn put_off_poll(&self) {
        self.app.sql(&format!("UPDATE polls SET next_at = '{NEXT_POLL}'")).await;
    }

    /// Runs a command of today's binary to its end.
    pub async fn run(&self, command: &str) -> (ExitStatus, String) {
        self.app.run(&[command], |setup| setup.env(KEYS_VARIABLE, &self.keys)).await
    }

    /// Resumes the paused lane and resends the unresolved facture. Returns every job, by idempotency key,
    /// once all have ended.
    pub async fn end_open_jobs(&self, cfa: &Cfa) -> BTreeMap<&str, Value> {
        let mut operator = AdminServiceClient::new(self.app.replicas[0].admin());
        operator.resume_lane(ResumeLaneRequest { opco_id: "uniformation".into() }).await.unwrap();
        let resolve = format!("jobs/{}/resolve", self.requests["outcome-unknown"].job_id);
        cfa.post(&resolve).json(&json!({ "resolution": "resend" })).reply().await.expect(200);

        let mut jobs = BTreeMap::new();
        for (name, request) in &self.requests {
            jobs.insert(name.as_str(), cfa.at(request.opco()).ended(&request.job_id).await);
        }
        jobs
    }

    /// Returns once retention has deleted every job.
    pub async fn expire_jobs(&mut self) {
        self.app
            .add_replica_with(|setup| setup.set("jobs.retention", "1s").env(KEYS_VARIABLE, &self.keys))
            .await;
        until("the jobs to expire", async || self.app.count("jobs").await == 0).await;
    }

    /// The path that lists the hook's deliveries.
    pub fn deliveries_path(&self) -> String {
        let answers: Value = self.recorded("answers.json");
        format!("/webhooks/{}/deliveries", answers["/webhooks"]["webhooks"][0]["id"].as_str().unwrap())
    }

    pub async fn wait_for_deliveries(&self, cfa: &Cfa) {
        let path = self.deliveries_path();
        let pending = || cfa.get(&path).query(&[("status", "pending")]).reply();
        until("every delivery to end", async || pending().await.expect(200)["deliveries"] == json!([])).await;
    }

    /// Moves every sealed value to a third key. Later replicas have that key alone.
    pub async fn rekey(&mut self) {
        let third = b"a sealing key made after upgrade";
        let all = ring(&[third, NEWER_KEY, OLDER_KEY]);
        let (status, output) = self.app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &all)).await;
        assert!(status.success() && output.contains("can go"), "{output}");
        assert!(!output.contains("open with no key"), "{output}");
        self.keys = ring(&[third]);
    }

    /// A JSON file of the fixture, with the hook's present URL.
    pub fn recorded<T: DeserializeOwned>(&self, file: &str) -> T {
        parse(&text(file).replace(STORED_HOOK_URL, &self.receiver.url()))
    }
}

fn text(file: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/released/0.1.0/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn parse<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).unwrap()
}

fn ring(keys: &[&[u8; 32]]) -> String {
    Vec::from_iter(keys.iter().map(|key| base64_simd::STANDARD.encode_to_string(key))).join(",")
}

/// The stored URL names a port that this test does not own, and no replica may post there. So it is
/// replaced inside its envelope, in 0.1.0's format and before any migration has run.
async fn point_hook_at(app: &App, url: &str) {
    let mut connection = app.connect().await;
    let (id, envelope): (Uuid, Vec<u8>) =
        sqlx::query_as("SELECT id, target FROM webhooks").fetch_one(&mut connection).await.unwrap();
    let (aad, mut key) = (&[id.as_bytes(), &[0; 8][..], b"webhooks.target"].concat(), [0; 32]);
    Hkdf::<Sha256>::new(Some(b"opco-relay"), OLDER_KEY).expand(aad, &mut key).unwrap();
    let (cipher, (header, sealed)) = (Aes256Gcm::new(&key.into()), envelope.split_at(17));
    let nonce = header[5..].try_into().unwrap();

    let target = String::from_utf8(cipher.decrypt(nonce, Payload { msg: sealed, aad }).unwrap()).unwrap();
    assert!(target.contains(STORED_HOOK_URL));
    let target = target.replace(STORED_HOOK_URL, url);
    let sealed = cipher.encrypt(nonce, Payload { msg: target.as_bytes(), aad }).unwrap();
    let update = sqlx::query("UPDATE webhooks SET target = $1").bind([header, &sealed].concat());
    update.execute(&mut connection).await.unwrap();
}
