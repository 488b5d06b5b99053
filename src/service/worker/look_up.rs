//! Finds out whether a dossier or a facture arrived. It only reads, so any worker may do it: the fence
//! decides whose finding counts.

use std::collections::HashSet;

use chrono::TimeDelta;
use uuid::Uuid;

use super::{Execution, Halt, Next};
use crate::{
    job::{CallBody, Finding, Job, List},
    opco::{Caller, DOSSIERS_PER_READ, Read, Row},
    paperwork::{self, InvoiceSummary, Match, Numbers, SentDossier, Standing},
    secret::Secret,
    service::{
        register::{Listed, ReadStop, Reader},
        relay::ArrivalRecord,
        store::{Entry, ListingLock, NewRecords, Record, TenantList, Work},
    },
};

/// Covers any difference between our clock and the OPCO's.
pub(super) const OPCO_CLOCK_MARGIN: TimeDelta = TimeDelta::days(1);
const UNREAD_PER_QUERY: i64 = 30 * DOSSIERS_PER_READ as i64;
const MAX_NUMBERS_NAMED: usize = 20;

/// The records that may be what the call created.
#[derive(Default)]
struct Candidates {
    /// Each is live, and shows all that was sent.
    same: Vec<Record>,
    /// These neither complete the job nor let it be sent again.
    unclear: Vec<Record>,
    compared: HashSet<Uuid>,
}

impl Candidates {
    async fn add(
        &mut self,
        search: &Search<'_>,
        id: Uuid,
        record: Record,
        found: Match,
    ) -> Result<(), ReadStop> {
        self.compared.insert(id);
        if found == Match::No || search.is_a_merged_keys(&record).await? {
            return Ok(());
        }
        match (found, Standing::of(record.etat.as_deref())) {
            (Match::Same, Standing::Live) => self.same.push(record),
            // A refused or paid record that differs is what this job corrects, or last year's.
            (Match::Differs, Standing::Void | Standing::Paid) => {}
            _ => self.unclear.push(record),
        }
        Ok(())
    }
}

impl Execution<'_> {
    pub(super) async fn look_up(&mut self, work: &mut Work) -> Result<Next, Halt> {
        if let Some(next) = self.recover_late_success(&mut work.job).await? {
            return Ok(next);
        }
        let (store, policy, recovery) = (&self.relay.store, &self.relay.policy, self.recovery(&work.job));
        if recovery.look_up && work.job.call().spec().ends_contract {
            return self.look_up_termination(work).await;
        }
        let Some(list) = self.opco.list_of(work.job.call()) else {
            let why = "This OPCO no longer has a look-up.".to_owned();
            work.job.give_up_look_up(store.now(), why, recovery, policy)?;
            return self.save(&mut work.job).await;
        };
        let (api_key, job) = (store.api_key(work)?, work.job.clone());
        let slots = self.read_slots(job.tenant());
        let caller = Caller { api_key: &api_key, slots: &slots };
        let reader = Reader::for_job(self.relay, self.opco, &job, list, caller);

        let search = async {
            let is_filtered = list == List::Dossiers && self.opco.offers_read(Read::DossierStatesV2);
            let listing = if is_filtered {
                reader.listing_of_changes(job.list_after(), job.first_doubt() - OPCO_CLOCK_MARGIN).await?
            } else {
                reader.listing(job.list_after(), None).await?
            };
            // The payload is opened only now, since many jobs may wait for one listing.
            let json = match self.unseal(work).await {
                Ok(payload) => sent_json(&job, &payload.call_body),
                Err(halt) => return Ok(Err(halt)),
            };
            // The filter keeps out the old dossiers that a sync or a caller is the first to read meanwhile.
            let (of, since) = (reader.tenant_list(), job.first_doubt());
            let new = NewRecords { of, since, modified_since: listing.modified_since };
            let search = Search { reader: &reader, new };
            let candidates = match list {
                List::Dossiers => search.dossiers(&SentDossier::read(&json)).await?,
                List::Factures => search.invoices(&InvoiceSummary::of_request(&json)).await?,
            };
            Ok(Ok((listing, candidates)))
        };
        let Some(found) = self.relay.stopping.run_until_cancelled(search).await else {
            return Ok(Next::Leave);
        };
        drop(slots);

        let job = &mut work.job;
        let (listing, Candidates { same, unclear, .. }) = match found {
            Ok(found) => found?,
            Err(stop) => return self.after_failed_look_up(job, &api_key, stop).await,
        };
        if let [record] = &same[..] {
            return self.recover(job, &record.numbers).await;
        }
        let numbers =
            Vec::from_iter(same.iter().chain(&unclear).take(MAX_NUMBERS_NAMED).map(|record| &*record.number));
        let finding = if numbers.is_empty() {
            Finding::Nothing { has_witness: listing.last_sent_at > Some(job.stage_since()) }
        } else {
            let numbers = numbers.join(", ");
            Finding::Unclear(format!(
                "The OPCO holds similar paperwork that cannot be told to be this one: {numbers}."
            ))
        };
        job.note_listing(store.now(), listing.began_at, finding, recovery, policy)?;
        self.save(job).await
    }

    pub(super) async fn after_failed_look_up(
        &mut self,
        job: &mut Job,
        api_key: &Secret,
        stop: ReadStop,
    ) -> Result<Next, Halt> {
        let error = match self.wait_out(job, api_key, stop).await? {
            Ok(next) => return Ok(next),
            Err(error) => error,
        };
        let why = format!("The look-up failed: {error}");
        job.give_up_look_up(self.relay.store.now(), why, self.recovery(job), &self.relay.policy)?;
        self.save(job).await
    }

    /// Completes the step with the `numbers` that a look-up found for it.
    pub(super) async fn recover(&self, job: &mut Job, numbers: &str) -> Result<Next, Halt> {
        let recover = |job: &mut Job| job.recover(self.relay.store.now(), numbers.to_owned());
        match self.relay.record_arrival(job, numbers, recover).await? {
            ArrivalRecord::Written => Ok(Next::Leave),
            ArrivalRecord::JobChanged => Err(Halt::Stale),
            // An equal job has taken the record meanwhile, so the next try no longer sees it.
            ArrivalRecord::NumberTaken => self.look_again_later(job),
        }
    }

    /// Completes a step whose call in doubt was answered after all, to a worker that had lost the job.
    pub(super) async fn recover_late_success(&self, job: &mut Job) -> Result<Option<Next>, Halt> {
        let Some(receipt) = self.relay.store.own_receipt(job).await? else { return Ok(None) };
        job.recover(self.relay.store.now(), receipt.numbers)?;
        self.save(job).await.map(Some)
    }
}

fn sent_json(job: &Job, stored: &CallBody) -> String {
    let prepared = paperwork::prepare(job, stored, || Numbers::of(job));
    String::from_utf8_lossy(&prepared.as_ref().unwrap_or(stored).json).into_owned()
}

/// A search for the call's record among those that are new to the register.
struct Search<'a> {
    reader: &'a Reader<'a>,
    new: NewRecords<'a>,
}

impl Search<'_> {
    async fn invoices(&self, sent: &InvoiceSummary) -> Result<Candidates, ReadStop> {
        let mut candidates = Candidates::default();
        for entry in self.reader.relay.store.new_records(self.new, None).await? {
            let record = entry.record.unwrap_or_default();
            let standing = Standing::of(record.etat.as_deref());
            let found = record.invoice.as_ref().map_or(Match::Unclear, |held| sent.compare(held, standing));
            candidates.add(self, entry.id, record, found).await?;
        }
        Ok(candidates)
    }

    /// Reads the dossiers that resemble ours, then those that nobody has read, until one is ours.
    async fn dossiers(&self, sent: &SentDossier) -> Result<Candidates, ReadStop> {
        // Only unread dossiers need the lock, which keeps two jobs from reading the same ones.
        if self.reader.relay.store.unread_records(self.new, 1).await?.is_empty() {
            return self.dossiers_under(None, sent).await;
        }
        let lock = self.reader.lock().await?;
        let found = self.dossiers_under(Some(&lock), sent).await;
        self.reader.unlock(lock).await;
        found
    }

    async fn dossiers_under(
        &self,
        lock: Option<&ListingLock>,
        sent: &SentDossier,
    ) -> Result<Candidates, ReadStop> {
        let (store, likenesses) = (&self.reader.relay.store, sent.possible_likenesses());
        let mut candidates = Candidates::default();
        loop {
            // In this order, or a dossier that a sync read between the two queries would be in neither.
            let unread = store.unread_records(self.new, UNREAD_PER_QUERY).await?;
            let alike = store.new_records(self.new, likenesses.as_deref()).await?;
            let is_new = |entry: &&Entry| !candidates.compared.contains(&entry.id);
            let unread = Vec::from_iter(
                unread.iter().filter(is_new).filter(|entry| alike.iter().all(|other| other.id != entry.id)),
            );
            let alike = Vec::from_iter(alike.iter().filter(is_new));
            for entries in alike.chunks(DOSSIERS_PER_READ) {
                self.compare(sent, entries, lock, &mut candidates).await?;
            }
            for entries in unread.chunks(DOSSIERS_PER_READ) {
                if candidates.same.is_empty() {
                    self.compare(sent, entries, lock, &mut candidates).await?;
                }
            }
            if unread.is_empty() || !candidates.same.is_empty() {
                return Ok(candidates);
            }
        }
    }

    async fn compare(
        &self,
        sent: &SentDossier,
        entries: &[&Entry],
        lock: Option<&ListingLock>,
        candidates: &mut Candidates,
    ) -> Result<(), ReadStop> {
        let dossiers = self.reader.dossiers(entries, lock).await?;
        for entry in entries {
            let listed = entry.record.clone().unwrap_or_default();
            match dossiers.iter().find(|dossier| dossier.id().eq_ignore_ascii_case(&listed.number)) {
                Some(dossier) => {
                    let read = dossier.reading(0).record;
                    candidates
                        .add(self, entry.id, listed.updated_by(read), sent.compare(&dossier.json))
                        .await?;
                }
                None => candidates.add(self, entry.id, listed, Match::Unclear).await?,
            }
        }
        Ok(())
    }

    /// Whether a key that was merged with the tenant had delivered the record, or had read it before the call.
    async fn is_a_merged_keys(&self, record: &Record) -> Result<bool, ReadStop> {
        let (store, NewRecords { of, since, .. }) = (&self.reader.relay.store, self.new);
        for tenant in store.cached_settings().merged_with(of.tenant) {
            let entry = store.entry(TenantList { tenant, ..of }, &record.number).await?;
            if entry.is_some_and(|entry| entry.receipt.is_some() || entry.held_since < since) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
