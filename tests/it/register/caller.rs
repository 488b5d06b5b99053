//! A tenant who makes every call through one of the two APIs, and what the OPCO holds of that tenant.

use std::sync::Arc;
use std::time::Duration;

use opco_relay::simulator::{RuleId, Simulator};
use opco_relay::view::JobView;
use reqwest::RequestBuilder;
use tonic::Status;
use tonic_types::StatusExt;

use super::{assert_failed, lost_reply};
use crate::support::proto::sync_service_client::SyncServiceClient;
use crate::support::proto::tenant_service_client::TenantServiceClient;
use crate::support::proto::{
    GetJobRequest, Job, ReplaceApiKeyRequest, Resolution, ResolveJobRequest, StartSyncRequest,
    SubmitJobRequest,
};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Api {
    Rest,
    Grpc,
}

impl Api {
    pub const BOTH: [Self; 2] = [Self::Rest, Self::Grpc];
}

/// What a submit may carry beside its paperwork. An empty text is left out.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub idempotency_key: &'a str,
    pub resumes: &'a str,
    pub allow_duplicate: bool,
}

impl<'a> Options<'a> {
    pub fn key(idempotency_key: &'a str) -> Self {
        Self { idempotency_key, ..Self::default() }
    }
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Queued(String),
    Duplicate { job_id: String, job_status: String },
}

#[derive(Debug)]
pub struct Refusal {
    code: String,
    /// The message, with the path of each fault.
    text: String,
}

impl Refusal {
    #[track_caller]
    pub fn assert_is(&self, code: &str, words: &str) {
        assert!(self.code == code && self.text.contains(words), "expected {code} and {words:?}: {self:?}");
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let text = format!("{} {:?}", status.message(), status.get_details_bad_request());
        Self { code: status.get_details_error_info().unwrap().reason, text }
    }
}

#[derive(Clone)]
pub struct Caller {
    pub api: Api,
    pub cfa: Cfa,
    sim: Simulator,
}

/// Calls to the relay. Jobs come back as REST shows them.
impl Caller {
    /// A new tenant.
    pub fn new(app: &App, api: Api, opco: &'static str) -> Self {
        // The test's output is shown if it fails, and then says which case did.
        println!("a new tenant calls {opco} through {api:?}");
        Self { api, cfa: app.cfa().at(opco), sim: app.sim.clone() }
    }

    /// The same CFA, with a second key from the OPCO, of which the relay has not been told.
    pub fn with_renewed_key(&self, app: &App) -> Self {
        let renewed = Self::new(app, self.api, self.cfa.opco);
        self.sim.renew_key(self.cfa.opco, &self.cfa.key, &renewed.cfa.key);
        renewed
    }

    pub async fn ask(&self, sample: &Sample, options: Options<'_>) -> Result<Answer, Refusal> {
        let Options { idempotency_key, resumes, allow_duplicate } = options;
        match self.api {
            Api::Rest => {
                let mut request = self.cfa.posting(sample);
                if !idempotency_key.is_empty() {
                    request = request.header("idempotency-key", idempotency_key);
                }
                if !resumes.is_empty() {
                    request = request.query(&[("resumes", resumes)]);
                }
                if allow_duplicate {
                    request = request.query(&[("allowDuplicate", true)]);
                }
                let Reply { status, body, .. } = accepted(request).await?;
                Ok(if status == 202 {
                    Answer::Queued(text(&body["jobId"]))
                } else {
                    Answer::Duplicate { job_id: text(&body["jobId"]), job_status: text(&body["jobStatus"]) }
                })
            }
            Api::Grpc => {
                let request = SubmitJobRequest {
                    idempotency_key: idempotency_key.into(),
                    resumes: resumes.into(),
                    allow_duplicate,
                    ..self.cfa.grpc_request(sample)
                };
                let reply = in_time("a reply", self.cfa.grpc().submit_job(request)).await?.into_inner();
                Ok(if reply.duplicate {
                    Answer::Duplicate { job_status: reply.job_state().to_string(), job_id: reply.job_id }
                } else {
                    Answer::Queued(reply.job_id)
                })
            }
        }
    }

    /// Returns the id of the job, which must have been queued.
    pub async fn submit_with(&self, sample: &Sample, options: Options<'_>) -> String {
        match self.ask(sample, options).await {
            Ok(Answer::Queued(id)) => id,
            other => panic!("no job was queued: {other:?}"),
        }
    }

    pub async fn submit(&self, sample: &Sample) -> String {
        self.submit_with(sample, Options::default()).await
    }

    /// Submits, and returns the job once it has ended.
    pub async fn outcome(&self, sample: &Sample) -> Value {
        self.ended(&self.submit(sample).await).await
    }

    /// Submits, and returns the job once it is completed.
    pub async fn deliver(&self, sample: &Sample) -> Value {
        self.completed(&self.submit(sample).await).await
    }

    /// Submits a facture whose reply is lost, to an OPCO that lists none. Returns the failed job.
    pub async fn unresolved(&self, facture: &Sample) -> Value {
        self.meet(lost_reply());
        let job = self.outcome(facture).await;
        assert_failed(&job, "OUTCOME_UNKNOWN", &[]);
        job
    }

    pub async fn job(&self, id: &str) -> Value {
        match self.api {
            Api::Rest => self.cfa.job(id).await,
            Api::Grpc => {
                let request = GetJobRequest { job_id: id.into(), ..Default::default() };
                shown(in_time("a reply", self.cfa.grpc().get_job(request)).await.unwrap().into_inner().job)
            }
        }
    }

    pub async fn ended(&self, id: &str) -> Value {
        self.cfa.ended(id).await;
        self.job(id).await
    }

    pub async fn completed(&self, id: &str) -> Value {
        self.cfa.completed(id).await;
        self.job(id).await
    }

    /// Returns the job once it waits for this reason.
    pub async fn waiting(&self, id: &str, reason: &str) -> Value {
        self.cfa.wait_for(id, |job| job["wait"]["reason"] == reason).await;
        self.job(id).await
    }

    /// `decision` is the body that REST takes.
    pub async fn resolve(&self, id: &str, decision: Value) -> Result<Value, Refusal> {
        match self.api {
            Api::Rest => {
                Ok(accepted(self.cfa.post(&format!("jobs/{id}/resolve")).json(&decision)).await?.body)
            }
            Api::Grpc => {
                let name = format!("RESOLUTION_{}", text(&decision["resolution"]).to_uppercase());
                let request = ResolveJobRequest {
                    job_id: id.into(),
                    opco_id: String::new(),
                    resolution: Resolution::from_str_name(&name).unwrap().into(),
                    result_json: decision.get("result").map(Value::to_string).unwrap_or_default(),
                    note: decision.get("note").map(text).unwrap_or_default(),
                    revision: decision["revision"].as_u64().map(|revision| revision as u32),
                };
                Ok(shown(in_time("a reply", self.cfa.grpc().resolve_job(request)).await?.into_inner().job))
            }
        }
    }

    /// Returns once the sync is completed.
    pub async fn sync(&self) {
        let id = match self.api {
            Api::Rest => self.cfa.post("sync").reply().await.accepted(),
            Api::Grpc => {
                let request = StartSyncRequest { opco_id: self.cfa.opco.into(), ..Default::default() };
                let mut client = SyncServiceClient::new(self.cfa.channel.clone());
                in_time("a reply", client.start_sync(request)).await.unwrap().into_inner().job_id
            }
        };
        self.cfa.completed(&id).await;
    }

    /// Moves the tenant to the key of `renewed`.
    pub async fn replace_key(&self, renewed: &Self) {
        let new_api_key = renewed.cfa.key.clone();
        match self.api {
            Api::Rest => {
                self.cfa
                    .post("/tenant/key")
                    .json(&json!({ "newApiKey": new_api_key }))
                    .reply()
                    .await
                    .expect(204);
            }
            Api::Grpc => {
                let mut client = TenantServiceClient::new(self.cfa.channel.clone());
                in_time("a reply", client.replace_api_key(ReplaceApiKeyRequest { new_api_key }))
                    .await
                    .unwrap();
            }
        }
    }
}

/// The OPCO's side, for this caller's key alone.
impl Caller {
    pub fn meet(&self, rule: Rule) -> RuleId {
        self.sim.add_rule(rule.api_key(&self.cfa.key))
    }

    /// The numbers of the dossiers that the OPCO holds, oldest first, then those of the invoices.
    pub fn records(&self) -> Vec<String> {
        let Cfa { opco, key, .. } = &self.cfa;
        let dossiers = self.sim.dossiers(opco).into_iter().map(|one| (one.api_key, one.numero_interne));
        let invoices =
            self.sim.invoices(opco).into_iter().map(|one| (one.api_key, one.numero_interne_facture));
        dossiers.chain(invoices).filter(|(owner, _)| owner == key).map(|(_, number)| number).collect()
    }

    pub fn writes(&self) -> Vec<Arc<Call>> {
        self.sim.calls(|call| call.is_write() && call.api_key == self.cfa.key)
    }

    /// The path of each write that the OPCO kept.
    pub fn stored(&self) -> Vec<String> {
        self.writes().iter().filter(|call| call.stored).map(|call| call.path.clone()).collect()
    }

    /// Gives the OPCO a dossier or a facture that did not come through the relay, and returns its number.
    pub fn add_past(&self, sample: &Sample, etat: &str, age: Duration) -> String {
        let (Cfa { opco, key, .. }, body) = (&self.cfa, &sample.body);
        if sample.kind == Kind::Dossier {
            self.sim.add_past_dossier(opco, key, &body["cerfa"], etat, age).unwrap().numero_interne
        } else {
            self.sim.add_past_invoice(opco, key, body, etat, age).unwrap().numero_interne_facture
        }
    }

    pub fn set_state(&self, number: &str, etat: &str) {
        let (opco, change) = (self.cfa.opco, json!({ "etat": etat }));
        let changed = self.sim.change_dossier(opco, number, change.clone());
        changed.or_else(|_| self.sim.change_invoice(opco, number, change)).unwrap();
    }

    /// Asserts that the job, which must be the only one in doubt, is still so after two more listings.
    pub async fn assert_keeps_looking(&self, id: &str) {
        self.waiting(id, "lookup").await;
        let listings =
            || self.sim.calls(|call| call.api_key == self.cfa.key && call.path.ends_with("/etats"));
        // A third listing begins only once the second has been weighed.
        let enough = listings().len() + 3;
        until("three more listings", async || {
            let job = self.job(id).await;
            assert_eq!(job["wait"]["reason"], "lookup", "{job}");
            listings().len() >= enough
        })
        .await;
    }
}

async fn accepted(request: RequestBuilder) -> Result<Reply, Refusal> {
    let reply = request.reply().await;
    match reply.body.get("error").filter(|_| reply.status >= 400) {
        Some(error) => Err(Refusal { code: text(&error["code"]), text: error.to_string() }),
        None => Ok(reply),
    }
}

fn shown(job: Option<Job>) -> Value {
    json!(JobView::from(job.unwrap()))
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
