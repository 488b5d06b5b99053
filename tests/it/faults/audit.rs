//! Checks each accepted job against what the OPCOs stored and what the webhooks said.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use opco_relay::simulator::Simulator;
use opco_relay::view::JobView;

use super::OPCOS;
use super::callers::AcceptedJob;
use crate::events::receiver::Post;
use crate::support::proto::{Job, JobState, StepState};
use crate::support::*;

const DOSSIER: &str = "numeroInterne";
const FACTURE: &str = "numeroInterneFacture";
const DOCUMENT: &str = "numeroInterneDocument";

/// What became of the jobs. Each list names jobs for which a promise was broken, and must stay empty.
#[derive(Default)]
pub struct Audit {
    accepted: usize,
    completed: usize,
    /// Factures with no look-up, left for a person.
    unresolved: usize,
    /// Out of attempts.
    given_up: usize,
    recovered_steps: usize,
    lost: Vec<String>,
    created_twice: Vec<String>,
    /// The job does not show what the OPCO holds, or it has an error that no injected fault explains.
    misreported: Vec<String>,
    /// No webhook announced that the job ended, or one showed a different outcome.
    misannounced: Vec<String>,
}

/// The calls that carried one sample. A certificat that is sent as a document has no marker in its JSON,
/// so it is found by the dossier that it cites.
fn calls_of<'a>(marker: &str, calls: &'a [Arc<Call>]) -> Vec<&'a Call> {
    let marked = || calls.iter().filter(|call| call.body.contains(marker));
    let dossiers = Vec::from_iter(marked().filter_map(|call| call.created.get(DOSSIER)));
    let cites = |call: &&Arc<Call>| {
        call.path == "/v1/documents" && dossiers.iter().any(|&ours| call.body.contains(ours))
    };
    marked().chain(calls.iter().filter(cites)).map(Arc::as_ref).collect()
}

impl Audit {
    pub fn of(
        accepted: &[AcceptedJob],
        jobs: &HashMap<String, Job>,
        sim: &Simulator,
        webhooks: &[Post],
    ) -> Self {
        let mut stored: HashMap<(String, &str), Vec<Arc<Call>>> = HashMap::new();
        for call in sim.calls(|call| call.stored) {
            stored.entry((call.api_key.clone(), call.opco)).or_default().push(call);
        }
        let mut audit = Self { accepted: accepted.len(), ..Self::default() };
        for AcceptedJob { job_id, api_key, opco, marker } in accepted {
            let calls = calls_of(marker, stored.get(&(api_key.clone(), opco)).map_or(&[], Vec::as_slice));
            let created =
                |field: &str| Vec::from_iter(calls.iter().filter_map(|call| call.created.get(field)));
            if created(DOSSIER).len() > 1 || created(FACTURE).len() > 1 {
                audit.created_twice.push(job_id.clone());
            }
            match jobs.get(job_id).filter(|job| job.finish_time.is_some()) {
                Some(job) if audit.check_job(job, created) => {}
                Some(job) => audit.misreported.push(format!("{job:?}")),
                None => audit.lost.push(job_id.clone()),
            }
        }
        assert!(jobs.len() <= accepted.len(), "there are jobs that no caller was told of");
        audit.check_webhooks(webhooks, jobs);
        audit
    }

    /// A delivery may be repeated, but under one id, and it must show the job as it ended.
    fn check_webhooks(&mut self, webhooks: &[Post], jobs: &HashMap<String, Job>) {
        let mut by_job: HashMap<&str, Vec<&Post>> = HashMap::new();
        for post in webhooks {
            by_job.entry(post.body["data"]["jobId"].as_str().unwrap()).or_default().push(post);
        }
        for (id, job) in jobs.iter().filter(|(_, job)| job.finish_time.is_some()) {
            let (posts, shown) =
                (by_job.remove(id.as_str()).unwrap_or_default(), json!(JobView::from(job.clone())));
            let event = if job.state() == JobState::Completed { "job.completed" } else { "job.failed" };
            let is_right = |post: &&Post| {
                post.body["event"] == event
                    && post.body["data"] == shown
                    && post.header("webhook-id") == posts[0].header("webhook-id")
            };
            if posts.is_empty() || !posts.iter().all(is_right) {
                self.misannounced.push(id.clone());
            }
        }
        self.misannounced.extend(by_job.into_keys().map(str::to_owned));
    }

    /// Counts a job that has ended, and says whether its steps match the OPCO's records. `created` gives
    /// the values of one field, such as `numeroInterne`, that the OPCO assigned to the job's calls.
    fn check_job<'a>(&mut self, job: &Job, created: impl Fn(&str) -> Vec<&'a String>) -> bool {
        let code = job.error.as_ref().map_or("", |error| &error.code);
        match code {
            "" => self.completed += 1,
            "OUTCOME_UNKNOWN" => self.unresolved += 1,
            _ => self.given_up += 1,
        }
        job.progress.iter().flat_map(|progress| &progress.steps).all(|step| {
            self.recovered_steps += usize::from(step.recovered);
            let field = match step.name.as_str() {
                "dossier" => DOSSIER,
                "facture" => FACTURE,
                // At this OPCO the convention travels in the dossier's call.
                "convention" if job.opco_id == OPCOS[0] => DOSSIER,
                _ => DOCUMENT,
            };
            match (step.state(), code) {
                (StepState::Completed, _) => {
                    let result: Value = serde_json::from_str(&step.result_json).unwrap();
                    created(field).into_iter().any(|number| result[field] == *number)
                }
                (StepState::Failed, "OUTCOME_UNKNOWN") => field == FACTURE && job.opco_id == OPCOS[1],
                // The caller will send such a step again, so the OPCO must not have it.
                (StepState::Failed, "WORKER_LOST" | "OPCO_UNAVAILABLE") | (StepState::Pending, _) => {
                    job.state() == JobState::Failed && (field == DOCUMENT || created(field).is_empty())
                }
                _ => false,
            }
        })
    }

    pub fn assert_clean(&self) {
        for (what, jobs) in [
            ("lost", &self.lost),
            ("created twice", &self.created_twice),
            ("misreported", &self.misreported),
            ("misannounced", &self.misannounced),
        ] {
            assert!(jobs.is_empty(), "{} {what}, such as {}", jobs.len(), jobs[0]);
        }
        assert!(self.recovered_steps > 0, "no fault left a call in doubt");
        assert!(self.completed * 10 >= self.accepted * 9, "too few jobs were completed");
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accepted, completed, unresolved, given_up, recovered_steps, .. } = self;
        let [lost, twice, misreported, misannounced] =
            [&self.lost, &self.created_twice, &self.misreported, &self.misannounced].map(Vec::len);
        write!(
            f,
            "{accepted} jobs accepted, {lost} lost, {twice} created twice, {misreported} misreported, \
             {misannounced} misannounced; {completed} completed ({recovered_steps} steps recovered), \
             {unresolved} OUTCOME_UNKNOWN, {given_up} out of attempts"
        )
    }
}
