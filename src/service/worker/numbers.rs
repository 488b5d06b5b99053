//! Gives a step the numbers that it left out: from earlier steps, or else from reads of its dossier.
//!
//! A DECA number takes days, and a tenant may wait for hundreds. So its jobs share one listing, and read a
//! dossier by itself only when its row does not tell enough.

use std::time::Duration;

use chrono::TimeDelta;

use super::{Execution, Halt, Next, Unsealed, look_up::OPCO_CLOCK_MARGIN};
use crate::{
    job::{Detail, Failure, FailureCode, Job, List, Stage, Time},
    opco::{Caller, Dossier, Read, ReadError},
    paperwork::{self, DossierFacts, MissingNumber, Numbers, Standing, is_undecided},
    secret::Secret,
    service::{
        register::{ReadStop, Reader},
        store::{Entry, TenantList, Work},
    },
};

/// A step's first look has its job's priority. It lists only if the tenant has no listing this young, and
/// otherwise leaves that to its wait, which yields to paperwork.
const RECENT_LISTING: TimeDelta = TimeDelta::minutes(10);

/// The dossier, as far as the OPCO had shown it at one time.
struct Sighting {
    facts: DossierFacts,
    as_of: Time,
    comment: Option<String>,
}

fn not_ready(message: impl Into<String>) -> Failure {
    Failure::new(FailureCode::NotReady, message)
}

fn unreadable(code: FailureCode, error: &ReadError) -> Failure {
    Failure::new(code, format!("The dossier with this numeroInterne could not be read. {error}"))
}

fn forbidden(sighting: &Result<Sighting, ReadStop>) -> Option<&ReadError> {
    let Err(ReadStop::Opco(error @ ReadError::Refused(_))) = sighting else { return None };
    Some(error).filter(|error| error.failure_code() == FailureCode::OpcoForbidden)
}

impl Execution<'_> {
    /// Fills in the numbers that are known. The error is what became of a step that cannot be sent now.
    pub(super) async fn prepare<'p>(
        &mut self,
        job: &mut Job,
        mut payload: Unsealed<'p>,
    ) -> Result<Result<Unsealed<'p>, Next>, Halt> {
        let prepared = if self.must_read_dossier_first(job) {
            Err(MissingNumber::DossierNumbers)
        } else {
            paperwork::prepare(job, &payload.call_body, || Numbers::of(job))
        };
        match prepared {
            Ok(prepared) => {
                payload.call_body = prepared;
                Ok(Ok(payload))
            }
            Err(MissingNumber::DossierNumbers) => {
                let api_key = payload.api_key.clone();
                drop(payload);
                Box::pin(self.find_numbers(job, &api_key)).await.map(Err)
            }
            Err(MissingNumber::Other(detail)) => {
                let failure = not_ready("A number that this step needs is missing.");
                job.fail(self.relay.store.now(), Failure { details: vec![detail], ..failure })?;
                Box::pin(self.save(job)).await.map(Err)
            }
        }
    }

    /// A call that is looked up by its dossier's state needs the state from before it.
    fn must_read_dossier_first(&self, job: &Job) -> bool {
        job.call().spec().ends_contract && self.recovery(job).look_up && DossierFacts::of(job).is_unread()
    }

    /// Looks again for the numbers of a step that waits. Its file stays sealed.
    pub(super) async fn resume_deca_wait(&mut self, work: &mut Work) -> Result<Next, Halt> {
        let api_key = self.relay.store.api_key(work)?;
        self.find_numbers(&mut work.job, &api_key).await
    }

    async fn find_numbers(&mut self, job: &mut Job, api_key: &Secret) -> Result<Next, Halt> {
        let known = Numbers::of(job);
        let mut sighting = self.sight(job, api_key, &known).await;
        if let Some(error) = forbidden(&sighting)
            && self.blame_read(job, api_key, error).await?.is_none()
        {
            // The key may have come back between this read and the one that tried it.
            sighting = self.sight(job, api_key, &known).await;
            if let Some(error) = forbidden(&sighting) {
                job.fail(self.relay.store.now(), unreadable(FailureCode::OpcoForbidden, error))?;
                return self.save(job).await;
            }
        }
        match sighting {
            Ok(sighting) => self.weigh(job, &known, sighting).await,
            Err(stop) => self.after_failed_read(job, api_key, &known, stop).await,
        }
    }

    async fn sight(&mut self, job: &Job, api_key: &Secret, known: &Numbers) -> Result<Sighting, ReadStop> {
        let slots = self.read_slots(job.tenant());
        let caller = Caller { api_key, slots: &slots };
        let reader = Reader::for_job(self.relay, self.opco, job, List::Dossiers, caller);
        let sighted = self.relay.stopping.run_until_cancelled(sight(&reader, job, known)).await;
        sighted.unwrap_or(Err(ReadStop::Busy))
    }

    async fn weigh(&self, job: &mut Job, known: &Numbers, sighting: Sighting) -> Result<Next, Halt> {
        let (store, Sighting { facts, as_of, comment }) = (&self.relay.store, sighting);
        job.note_dossier(facts.to_json());
        if let Some(etat) = facts.etat.as_deref().filter(|&etat| Standing::of(Some(etat)) == Standing::Void) {
            let failure = not_ready(format!("The dossier is {etat}, so this step cannot be sent for it."));
            let details = Vec::from_iter(comment.map(|comment| Detail::new("commentaireEtat", comment)));
            job.fail(store.now(), Failure { details, ..failure })?;
        } else if known.gains_from(&facts) {
            job.end_deca_wait(store.now())?;
        } else {
            return self.await_deca(job, known, as_of, Duration::ZERO).await;
        }
        self.save(job).await
    }

    async fn await_deca(
        &self,
        job: &mut Job,
        known: &Numbers,
        as_of: Time,
        at_least: Duration,
    ) -> Result<Next, Halt> {
        let store = &self.relay.store;
        job.await_deca(store.now(), as_of, at_least, &self.relay.policy)?;
        let next = self.save(job).await?;
        // At each look, for a wait that began before an upgrade or a merge of keys.
        if let (Stage::AwaitingDeca, None, Some(number)) =
            (job.stage(), &known.numero_deca, &known.numero_interne)
        {
            // Without this the job still finds its number, at its own next look.
            store.watch_for_deca(job, number).await.ok();
        }
        Ok(next)
    }

    async fn after_failed_read(
        &mut self,
        job: &mut Job,
        api_key: &Secret,
        known: &Numbers,
        stop: ReadStop,
    ) -> Result<Next, Halt> {
        let store = &self.relay.store;
        let failure = match stop {
            ReadStop::Opco(ReadError::Unsupported) if job.call().spec().ends_contract => not_ready(
                "This OPCO cannot be asked for a dossier's state. Take that read out of its `reads`.",
            ),
            ReadStop::Opco(ReadError::Unsupported) => {
                not_ready("This OPCO cannot be asked for a dossier's numbers. Give them in the facture.")
            }
            // A new dossier may take a while to show in reads, so even a 404 only means waiting.
            ReadStop::Opco(error) if !known.facts.is_unread() || job.stage() == Stage::AwaitingDeca => {
                let passing = self.blame_read(job, api_key, &error).await?;
                return self.await_deca(job, known, store.now(), passing.unwrap_or_default()).await;
            }
            stop => match self.wait_out(job, api_key, stop).await? {
                Ok(next) => return Ok(next),
                // Some OPCOs answer 400 for a dossier that they do not show.
                Err(error @ ReadError::Refused(_)) if error.failure_code() != FailureCode::OpcoForbidden => {
                    // A dossier that was delivered exists, whereas any other number may be mistyped.
                    let number = known.numero_interne.as_deref().unwrap_or_default();
                    let entries =
                        store.dossiers_numbered(TenantList::of(job, List::Dossiers), number).await?;
                    let is_it =
                        |entry: &Entry| entry.number().is_some_and(|own| own.eq_ignore_ascii_case(number));
                    if entries.iter().any(|entry| entry.receipt.is_some() && is_it(entry)) {
                        return self.await_deca(job, known, store.now(), Duration::ZERO).await;
                    }
                    unreadable(FailureCode::OpcoNotFound, &error)
                }
                Err(error) => unreadable(error.failure_code(), &error),
            },
        };
        job.fail(store.now(), failure)?;
        self.save(job).await
    }
}

/// Looks at the dossier in the cheapest way that can tell the step something new.
async fn sight(reader: &Reader<'_>, job: &Job, known: &Numbers) -> Result<Sighting, ReadStop> {
    let (store, policy) = (&reader.relay.store, &reader.relay.policy);
    let (number, now) = (known.numero_interne.as_deref().unwrap_or_default(), store.now());
    if known.facts.is_unread()
        || job.is_out_of_deca_patience(now, policy)
        || !reader.opco.can_list(List::Dossiers)
    {
        return Ok(of_dossier(known.facts.clone(), &reader.dossier(number).await?, now));
    }
    let entry = || store.entry(reader.tenant_list(), number);
    let last_read = entry().await?;
    let mut row = of_row(known, last_read.as_ref(), now);
    // Where only a whole dossier shows the number, a listing hides what a poll or a caller had read.
    let is_deca_hidden = known.numero_deca.is_none()
        && row.facts.numero_deca.is_none()
        && last_read.is_some_and(|entry| entry.has_deca);
    let mut is_listed = !is_deca_hidden;
    if is_listed && !known.gains_from(&row.facts) {
        if job.stage() != Stage::AwaitingDeca
            && let Some(last) = reader.last_listed_at().await?
            && (now - RECENT_LISTING..job.step_since()).contains(&last)
        {
            return Ok(Sighting { facts: known.facts.clone(), ..row });
        }
        // Nobody knows whether a DECA number counts as a modification, so the day's first listing is whole.
        let last_look = job.list_after().max(job.step_since());
        let is_filtered =
            reader.opco.offers_read(Read::DossierStatesV2) && last_look.date_naive() == now.date_naive();
        let modified_since = is_filtered.then(|| last_look - OPCO_CLOCK_MARGIN);
        match reader.listing(job.deca_listing_after(now, policy), modified_since).await {
            Ok(listing) => {
                let entry = entry().await?;
                let shows_it = |entry: &Entry| {
                    entry.record.is_some() && (is_filtered || entry.was_read_since(listing.began_at))
                };
                is_listed = entry.as_ref().is_some_and(shows_it);
                row = of_row(known, entry.as_ref(), listing.began_at);
            }
            // A list may fail for good while single reads work, if only for being too long for the timeout.
            Err(ReadStop::Opco(
                ReadError::Invalid(_)
                | ReadError::Refused(_)
                | ReadError::Page(_)
                | ReadError::Unavailable(_)
                | ReadError::Unsupported,
            )) => is_listed = false,
            Err(stop) => return Err(stop),
        }
    }
    let etat = row.facts.etat.as_deref();
    let row_is_enough = if known.gains_from(&row.facts) {
        // An existing dossier's schedule is read again, since it may have come with the number.
        known.facts.numero_interne.is_none() && Standing::of(etat) != Standing::Void
    } else {
        // A decision brings a schedule or a comment, and perhaps a DECA number that the row leaves out.
        is_listed && (is_undecided(etat) || row.facts.etat == known.facts.etat)
    };
    if row_is_enough {
        return Ok(row);
    }
    Ok(of_dossier(row.facts, &reader.dossier(number).await?, now))
}

fn of_row(known: &Numbers, entry: Option<&Entry>, as_of: Time) -> Sighting {
    let mut facts = known.facts.clone();
    if let Some(record) = entry.and_then(|entry| entry.record.as_ref()) {
        facts.update(record.numero_externe(), record.numero_deca.clone(), record.etat.clone());
    }
    Sighting { facts, as_of, comment: None }
}

fn of_dossier(mut facts: DossierFacts, dossier: &Dossier, as_of: Time) -> Sighting {
    let read = dossier.state.numbers.clone();
    facts.update(read.numero_externe, read.numero_deca, read.etat);
    if facts.numero_interne.is_some() {
        facts.learn_schedule(&dossier.json);
    }
    Sighting { facts, as_of, comment: dossier.commentaire_etat() }
}
