//! Careless CFAs, who act out their stories and keep a journal of what the relay told them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use opco_relay::simulator::Simulator;
use tokio::time::sleep;

use super::account::{Account, Permits};
use super::fleet::Fleet;
use super::inbox::Inbox;
use super::opcos::{CLOSED_ACCOUNT, OPCOS};
use super::person;
use super::records::{Records, number_field, steps_of};
use super::story::{Piece, Plot, Repeat, Route, Story, When};
use crate::support::*;

const POLL_GAP: Duration = Duration::from_secs(1);
/// The default of `jobs.attempts`.
const ATTEMPTS: u64 = 3;

pub struct Callers {
    cfas: Vec<CfaAccounts>,
    sim: Simulator,
    pub permits: Arc<Permits>,
    pub inbox: Inbox,
    /// By job id.
    pub journal: RefCell<HashMap<String, AcceptedJob>>,
}

/// One CFA, which the relay knows as two tenants.
struct CfaAccounts {
    usual: Account,
    /// Under a renewed key, of which only the OPCOs were told.
    unannounced: Account,
    api_keys: Vec<String>,
}

/// The index of a story, and of a piece in it.
pub type PieceId = (usize, usize);

pub struct AcceptedJob {
    pub piece: PieceId,
    /// The job carries a facture that the OPCO rejects.
    pub is_flawed: bool,
    /// The job each time that it failed with `OUTCOME_UNKNOWN`, and whether the person found its step.
    pub unknown_outcomes: Vec<(Value, bool)>,
    /// The job as it last ended.
    pub end: Option<Value>,
}

pub fn error_code(job: &Value) -> &str {
    job["error"]["code"].as_str().unwrap_or_default()
}

/// Whether a step ran out of attempts because each of its calls met a fault of its own. Faults come seconds apart
/// here, so on a slow machine three can strike one step.
pub fn has_lost_every_call(job: &Value) -> bool {
    let mut steps = job["progress"]["steps"].as_array().unwrap().iter();
    ["OPCO_UNAVAILABLE", "WORKER_LOST"].contains(&error_code(job))
        && steps
            .any(|step| step["status"] == "failed" && step["uncertainAttempts"].as_u64() >= Some(ATTEMPTS))
}

impl Callers {
    /// Also gives the OPCOs the CFAs' keys and older records.
    pub async fn new(fleet: &Fleet, stories: &[Story]) -> Self {
        let (sim, permits, inbox) = (fleet.app.sim.clone(), Arc::new(Permits::new()), Inbox::start().await);
        let mut cfas = Vec::new();
        for _ in 0..=stories.iter().map(|story| story.cfa).max().unwrap() {
            let usual = Account::open(fleet, &permits, &inbox.url).await;
            let unannounced = Account::open(fleet, &permits, &inbox.url).await;
            let api_keys = [usual.api_keys(), unannounced.api_keys()].concat();
            for opco in OPCOS {
                api_keys[1..].iter().for_each(|renewed| sim.renew_key(opco, &api_keys[0], renewed));
            }
            cfas.push(CfaAccounts { usual, unannounced, api_keys });
        }
        stories.iter().for_each(|story| story.add_old_record(&sim, &cfas[story.cfa].api_keys[0]));
        Self { cfas, sim, permits, inbox, journal: RefCell::default() }
    }

    pub fn replaced_api_keys(&self) -> usize {
        self.cfas.iter().filter(|cfa| cfa.usual.has_replaced_api_key()).count()
    }

    /// Returns once all the story's jobs have ended.
    pub async fn act_out(&self, index: usize, story: &Story) {
        let errands = story.pieces.iter().enumerate().map(|(position, piece)| Errand {
            callers: self,
            cfa: &self.cfas[story.cfa],
            opco: story.opco,
            id: (index, position),
            piece,
        });
        let errands = Vec::from_iter(errands);
        match (story.plot, &errands[..]) {
            (Plot::CorrectedComposite, [composite]) => {
                composite.submit_flawed().await;
                composite.deliver().await;
            }
            (
                Plot::TwoAmendments | Plot::RefusedThenCorrected | Plot::PaidThenNumberReused,
                [first, second],
            ) => {
                first.deliver().await;
                first.wait_until_listed().await;
                first.judge_at_the_opco(story.plot);
                second.deliver().await;
            }
            _ => drop(join_all(errands.iter().map(Errand::deliver)).await),
        }
    }
}

/// A CFA at work on one piece of paperwork.
struct Errand<'a> {
    callers: &'a Callers,
    cfa: &'a CfaAccounts,
    opco: &'static str,
    id: PieceId,
    piece: &'a Piece,
}

impl Errand<'_> {
    async fn deliver(&self) {
        let (sim, usual) = (&self.callers.sim, &self.cfa.usual);
        let rule = self.piece.lost_reply.clone().map(|rule| sim.add_rule(rule));
        let first = self.submit();
        match self.piece.repeat {
            None => drop(first.await),
            Some(repeat) => match repeat.when {
                When::AtOnce => drop(tokio::join!(first, self.repeat(usual, repeat))),
                When::AfterKeyReplacement => {
                    let second = async {
                        usual.replace_api_key().await;
                        self.repeat(usual, repeat).await;
                    };
                    tokio::join!(first, second);
                }
                When::UnderUnannouncedKey => {
                    first.await;
                    self.wait_until_listed().await;
                    self.repeat(&self.cfa.unannounced, repeat).await;
                }
                When::AfterRetention => {
                    let id = first.await;
                    while usual.job(self.opco, &id).await.is_some() {
                        sleep(POLL_GAP).await;
                    }
                    self.repeat(usual, repeat).await;
                }
            },
        }
        rule.into_iter().for_each(|rule| sim.release(rule));
    }

    /// Returns the job's id once it has ended.
    async fn submit(&self) -> String {
        let id = self.cfa.usual.submit(self.opco, &self.piece.sample, self.piece.route).await;
        self.follow(&self.cfa.usual, &id, false).await;
        id
    }

    async fn submit_flawed(&self) {
        let flawed = self.piece.sample.clone().with("/facture/ibanEmetteur", CLOSED_ACCOUNT);
        let route = Route { through_grpc: !self.piece.route.through_grpc, ..self.piece.route };
        let id = self.cfa.usual.submit(self.opco, &flawed, route).await;
        self.follow(&self.cfa.usual, &id, true).await;
    }

    async fn repeat(&self, account: &Account, Repeat { has_key, route, .. }: Repeat) {
        let ids = if has_key {
            vec![account.submit(self.opco, &self.piece.sample, route).await]
        } else {
            account.submit_without_key(self.opco, &self.piece.sample, route).await
        };
        join_all(ids.iter().map(|id| self.follow(account, id, false))).await;
    }

    /// Returns the job once it has ended for good. A person settles each unknown outcome on the way.
    async fn follow(&self, account: &Account, id: &str, is_flawed: bool) -> Value {
        let journal = &self.callers.journal;
        let accepted = AcceptedJob { piece: self.id, is_flawed, unknown_outcomes: Vec::new(), end: None };
        assert!(journal.borrow_mut().insert(id.into(), accepted).is_none(), "two requests share job {id}");
        let mut decided_revision = Value::Null;
        loop {
            sleep(POLL_GAP).await;
            let job = account.job(self.opco, id).await.or_else(|| self.announced_end(id));
            let Some(job) = job.filter(|job| !job["finishedAt"].is_null()) else { continue };
            // An unknown outcome stays only if the relay refused the person's decision.
            if error_code(&job) != "OUTCOME_UNKNOWN" || job["revision"] == decided_revision {
                journal.borrow_mut().get_mut(id).unwrap().end = Some(job.clone());
                if has_lost_every_call(&job) && !is_flawed {
                    let again = account.submit(self.opco, &self.piece.sample, self.piece.route).await;
                    return Box::pin(self.follow(account, &again, false)).await;
                }
                return job;
            }
            let decision = person::decide(&job, &self.piece.sample, || self.records()).await;
            account.resolve(self.opco, id, &decision).await;
            decided_revision = job["revision"].clone();
            let has_arrived = decision["resolution"] == "arrived";
            journal.borrow_mut().get_mut(id).unwrap().unknown_outcomes.push((job, has_arrived));
        }
    }

    /// Retention may delete a job between two polls, and then only its webhook tells how it ended.
    fn announced_end(&self, id: &str) -> Option<Value> {
        let webhooks = self.callers.inbox.by_job.lock();
        let mut jobs = webhooks.get(id)?.iter().map(|webhook| &webhook.body["data"]);
        jobs.find(|job| error_code(job) != "OUTCOME_UNKNOWN").cloned()
    }

    fn records(&self) -> Records {
        Records::like(&self.piece.sample, &self.callers.sim, self.opco, &self.cfa.api_keys)
    }

    /// Waits until the OPCO's reads show all that it has stored so far.
    async fn wait_until_listed(&self) {
        sleep(self.callers.sim.configure(self.opco, |opco| opco.read_lag)).await;
    }

    /// The OPCO refuses the dossier, or pays the invoice on its day of issue, if the plot says so.
    fn judge_at_the_opco(&self, plot: Plot) {
        let (sim, sample) = (&self.callers.sim, &self.piece.sample);
        let step = steps_of(sample)[0];
        for copy in self.records().copies(sample, step) {
            let number = &copy.created[number_field(step).unwrap()];
            if plot == Plot::RefusedThenCorrected {
                sim.change_dossier(self.opco, number, json!({ "etat": "REFUSE" })).unwrap();
            } else if plot == Plot::PaidThenNumberReused {
                let paid = json!({ "etat": "REGLE", "dateReglement": sample.body["dateEmission"] });
                sim.change_invoice(self.opco, number, paid).unwrap();
            }
        }
    }
}
