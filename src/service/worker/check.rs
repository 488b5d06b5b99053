//! The check before a call: does the OPCO hold this paperwork already?
//!
//! A claim asks the register in its own statement, and nearly always finds nothing. This is what a step
//! does when it found something.

use std::{collections::HashSet, time::Duration};

use super::{Execution, Halt, Next, Unsealed};
use crate::{
    job::{Failure, FailureCode, Job, Kind, List, Original},
    opco::{Caller, DossierState, ReadError, Row},
    paperwork::{InvoiceSummary, Match, SentDossier, Standing},
    service::{
        dispatch::ReadSlots,
        register::{Listed, ReadStop, Reader},
        store::{Claim, Entry, request_key},
    },
};

/// How many dossiers of other tenants are asked for at most, so that they cannot slow this one down.
const MAX_READS_OF_OTHER_TENANTS: usize = 3;
/// The bounds of the gap at which a waiting job looks whether the job before it has ended.
const WAIT_GAPS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_mins(1));

pub(super) enum Verdict {
    /// The register has this many entries like the step's paperwork, and none stands in its way.
    Send { known: usize },
    /// The step is not sent now.
    Settled(Next),
}

/// Live paperwork at the OPCO that has the step's identity.
struct Obstacle {
    has_same_content: bool,
    number: Option<String>,
    original: Original,
}

impl Obstacle {
    fn new(job: &Job, entry: &Entry, has_same_content: bool) -> Self {
        let read = entry.record.as_ref().map(|record| &record.numbers);
        let numbers =
            entry.receipt.as_ref().map(|receipt| &receipt.numbers).or(read).cloned().unwrap_or_default();
        let original = Original {
            numbers,
            job: entry.receipt.as_ref().and_then(|receipt| receipt.job_id()),
            other_tenant: Some(entry.tenant).filter(|&tenant| tenant != job.tenant()),
        };
        Self { has_same_content, number: entry.number().map(str::to_owned), original }
    }
}

/// The step's paperwork, as entries are compared with it.
struct Ours<'a> {
    job: &'a Job,
    json: &'a str,
    content: &'a [u8],
    request_key: String,
}

impl Ours<'_> {
    /// Whether a job delivered the entry with our identity, and if so, whether with our content.
    fn delivered_as(&self, entry: &Entry) -> Option<bool> {
        let content = &entry.receipt.as_ref()?.content[..];
        let is_same = content == self.content || content == self.request_key.as_bytes();
        (is_same || entry.has_identity).then_some(is_same)
    }

    /// The deliveries that count without a read, where the OPCO cannot say what it has refused.
    fn obstacles_unread(&self, entries: &[Entry]) -> Vec<Obstacle> {
        let counted = entries.iter().filter(|entry| self.job.is_same_cfa(entry.tenant));
        counted.filter_map(|entry| Some(Obstacle::new(self.job, entry, self.delivered_as(entry)?))).collect()
    }
}

impl Execution<'_> {
    pub(super) async fn check(
        &mut self,
        job: &mut Job,
        payload: &Unsealed<'_>,
        claim: &Claim,
    ) -> Result<Verdict, Halt> {
        let store = &self.relay.store;
        if let Some(earlier) = store.other_claimant(job, claim.identity).await? {
            job.await_earlier_job(store.now(), claim.identity, earlier)?;
            self.save(job).await?;
            return self.look_again_later(job).map(Verdict::Settled);
        }
        let mut entries = store.entries_like(claim).await?;
        let json = String::from_utf8_lossy(&payload.call_body.json);
        let content = payload.call_body.keys.as_ref().map_or(&[][..], |keys| &keys.content);
        let unchanged = job.clone();
        let ours = Ours { job: &unchanged, json: &json, content, request_key: request_key(job, job.step()) };

        let obstacles = match job.call().spec().listed_in.filter(|_| !entries.is_empty()) {
            None => Ok(ours.obstacles_unread(&entries)),
            Some(list) => {
                let slots = ReadSlots::new(self.lane, self.slot.take());
                let caller = Caller { api_key: &payload.api_key, slots: &slots };
                let reader = Reader { relay: self.relay, opco: self.opco, job: &unchanged, list, caller };
                let read = async {
                    match list {
                        List::Dossiers => dossier_obstacles(&reader, &ours, &entries).await,
                        List::Factures => invoice_obstacles(&reader, &ours, claim, &mut entries).await,
                    }
                };
                let Some(read) = self.relay.stopping.run_until_cancelled(read).await else {
                    return Ok(Verdict::Settled(Next::Leave));
                };
                self.slot = slots.into_unspent();
                read
            }
        };
        let mut obstacles = match obstacles {
            Ok(obstacles) => obstacles,
            Err(stop) => match self.wait_out(job, stop).await? {
                Ok(next) => return Ok(Verdict::Settled(next)),
                Err(error) if entries.iter().any(|entry| ours.delivered_as(entry).is_none()) => {
                    let message = format!(
                        "The OPCO holds similar paperwork, which could not be compared with this. {error}"
                    );
                    job.fail(store.now(), Failure::new(error.failure_code(), message))?;
                    return self.save(job).await.map(Verdict::Settled);
                }
                Err(_) => ours.obstacles_unread(&entries),
            },
        };

        obstacles.sort_by_key(|obstacle| !obstacle.has_same_content);
        match obstacles.into_iter().next() {
            None => return Ok(Verdict::Send { known: entries.len() }),
            Some(same) if same.has_same_content => job.complete_as_duplicate(store.now(), same.original)?,
            Some(other) => job.fail(store.now(), already_sent(job.call().spec().kind, &other))?,
        }
        self.save(job).await.map(Verdict::Settled)
    }

    /// Leaves a job that waits for another for a while, the longer the longer it has waited.
    pub(super) fn look_again_later(&self, job: &mut Job) -> Result<Next, Halt> {
        let now = self.relay.store.now();
        let waited = (now - job.stage_since()).to_std().unwrap_or_default();
        job.postpone(now + (waited / 4).clamp(WAIT_GAPS.0, WAIT_GAPS.1))?;
        Ok(Next::Requeue)
    }
}

async fn dossier_obstacles(
    reader: &Reader<'_>,
    ours: &Ours<'_>,
    entries: &[Entry],
) -> Result<Vec<Obstacle>, ReadStop> {
    let job = ours.job;
    let (delivered, alike): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| ours.delivered_as(entry).is_some());
    let (own, others): (Vec<&Entry>, Vec<_>) =
        delivered.iter().partition(|entry| entry.tenant == job.tenant());
    let (mut obstacles, mut judged) = (Vec::new(), HashSet::new());
    for entry in own.into_iter().chain(others.into_iter().take(MAX_READS_OF_OTHER_TENANTS)) {
        let is_own = entry.tenant == job.tenant();
        let etat = if is_own && entry.is_known_since(job.step_since()) {
            Some(entry.record.as_ref().and_then(|record| record.etat.clone()))
        } else {
            read_state(reader, entry).await?
        };
        // Another tenant's counts only if the OPCO shows it to this job's key.
        if etat.as_ref().map_or(is_own, |etat| Standing::of(etat.as_deref()) != Standing::Void) {
            obstacles.push(Obstacle::new(job, entry, ours.delivered_as(entry) == Some(true)));
        }
        judged.extend(entry.number().filter(|_| etat.is_some()).map(str::to_lowercase));
    }
    if obstacles.iter().any(|obstacle| obstacle.has_same_content) || !reader.opco.can_list(List::Dossiers) {
        return Ok(obstacles);
    }

    let is_unjudged =
        |entry: &&Entry| entry.number().is_some_and(|number| !judged.contains(&number.to_lowercase()));
    let (alike, sent) = (Vec::from_iter(alike.into_iter().filter(is_unjudged)), SentDossier::read(ours.json));
    for dossier in reader.dossiers(&alike, None).await? {
        let has_its_number =
            |entry: &&&Entry| entry.number().is_some_and(|number| number.eq_ignore_ascii_case(dossier.id()));
        let Some(entry) = alike.iter().find(has_its_number) else { continue };
        let listed = entry.record.as_ref().and_then(|record| record.etat.as_deref());
        match sent.compare(&dossier.json) {
            _ if Standing::of(dossier.state.numbers.etat.as_deref().or(listed)) == Standing::Void => {}
            Match::Same => obstacles.push(Obstacle::new(job, entry, true)),
            Match::Differs | Match::Unclear if !sent.is_amendment() => {
                obstacles.push(Obstacle::new(job, entry, false))
            }
            Match::Differs | Match::Unclear | Match::No => {}
        }
    }
    Ok(obstacles)
}

/// The state of a delivered dossier as the OPCO gives it now. None if it does not show it to this job's key.
async fn read_state(reader: &Reader<'_>, entry: &Entry) -> Result<Option<Option<String>>, ReadStop> {
    let Some(number) = entry.number() else { return Ok(None) };
    let read_at = reader.relay.store.now();
    let numbers = match reader.opco.dossier(&reader.caller, number).await {
        Err(ReadError::Refused(_) | ReadError::Unsupported) => return Ok(None),
        read => read?,
    };
    let state = DossierState { numero_interne: number.to_owned(), numbers };
    if entry.tenant == reader.job.tenant() {
        reader.enter(&[state.reading(0)], read_at, None).await?;
    }
    Ok(Some(state.numbers.etat))
}

/// No OPCO gives one invoice by itself, so a fresh state takes a listing, which may add to `entries`.
async fn invoice_obstacles(
    reader: &Reader<'_>,
    ours: &Ours<'_>,
    claim: &Claim,
    entries: &mut Vec<Entry>,
) -> Result<Vec<Obstacle>, ReadStop> {
    let (job, store) = (ours.job, &reader.relay.store);
    if !reader.opco.can_list(List::Factures) {
        return Ok(ours.obstacles_unread(entries));
    }
    if entries.iter().any(|entry| entry.tenant != job.tenant() || !entry.is_known_since(job.step_since())) {
        reader.listing(job.step_since(), None).await?;
        *entries = store.entries_like(claim).await?;
    }
    let standing =
        |entry: &Entry| Standing::of(entry.record.as_ref().and_then(|record| record.etat.as_deref()));
    let (sent, mut obstacles) = (InvoiceSummary::of_request(ours.json), Vec::new());
    for entry in entries.iter() {
        // Another tenant's counts only if this tenant's own list has shown its number.
        let in_own_list = match entry.number().filter(|_| entry.tenant != job.tenant()) {
            Some(number) => store.entry(reader.tenant_list(), number).await?,
            None => None,
        };
        let held = entry.record.as_ref().and_then(|record| record.invoice.as_ref());
        let has_same_content =
            match (ours.delivered_as(entry), held.map(|held| sent.compare(held, standing(entry)))) {
                _ if in_own_list.is_none() && !job.is_same_cfa(entry.tenant) => continue,
                _ if standing(in_own_list.as_ref().unwrap_or(entry)) == Standing::Void => continue,
                (Some(has_same_content), _) => has_same_content,
                (None, Some(Match::Same)) => true,
                (None, Some(Match::Differs | Match::Unclear)) => false,
                (None, Some(Match::No) | None) => continue,
            };
        obstacles.push(Obstacle::new(job, entry, has_same_content));
    }
    // A delivery says more than a row of the list: it names its job, and its content is compared exactly.
    let delivered = obstacles.iter().filter(|obstacle| obstacle.original.job.is_some());
    let delivered = Vec::from_iter(delivered.filter_map(|obstacle| obstacle.number.clone()));
    obstacles.retain(|one| {
        one.original.job.is_some() || !one.number.as_ref().is_some_and(|number| delivered.contains(number))
    });
    Ok(obstacles)
}

fn already_sent(kind: Kind, obstacle: &Obstacle) -> Failure {
    let by = obstacle.original.job.map(|job| format!(" by job {job}")).unwrap_or_default();
    let number = obstacle
        .number
        .as_ref()
        .map(|number| format!(", and the OPCO holds it as {number}"))
        .unwrap_or_default();
    let remedy = if kind == Kind::Dossier {
        "To change a contract, send an amendment"
    } else {
        "Give a new invoice its own numero"
    };
    let message = format!(
        "This {kind} was already sent{by} with other content{number}. {remedy}, or submit this one again once the \
         OPCO has refused or cancelled the first. If the OPCO should have both, submit it with allowDuplicate=true."
    );
    Failure::new(FailureCode::AlreadySent, message)
}
