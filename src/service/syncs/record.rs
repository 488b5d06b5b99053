//! Records what one read found, under the lock of the sync's job.

use serde_json::json;

use super::{
    Phase, SyncProgress, Syncs,
    compare::{Observed, ReadDossier, compare},
    key_expiry::cfa_siren,
    progress::Scope,
    refresh::{EARLY_BY, as_listed, next_refresh},
};
use crate::{
    job::{CallBody, Event, Failure, FailureCode, Job, List, RetryClass, State, Time},
    opco::{DOSSIERS_PER_READ, Dossier, DossierState, InvoiceState, Page, Read},
    service::{
        dispatch::{Ticket, When},
        register::{Listed, Listing, Progress, ROWS_PER_STATEMENT, share_listing},
        relay::{ChangeError, Relay, ticket},
        store::{RegisterWrite, Stamp, TenantList, Transaction, Written},
        webhooks::PendingEvents,
    },
};

type Result<T, E = ChangeError> = std::result::Result<T, E>;

/// The result of one read by a sync or a batch.
pub enum Finding {
    States(Page<DossierState>),
    Factures(Page<InvoiceState>),
    Dossiers { listed: Vec<DossierState>, given: Vec<Dossier> },
    Fault(Failure, RetryClass),
}

/// The changes that one finding causes, until they are committed together.
struct Recording<'a> {
    relay: &'a Relay,
    transaction: Transaction<'a>,
    events: PendingEvents<'a>,
    now: Time,
    /// When the read began.
    read_at: Time,
    sync: Job,
    progress: SyncProgress,
    new_batches: Vec<Ticket>,
    /// The listing that this read has completed, if it has.
    listing: Option<(List, Listing)>,
}

impl Syncs {
    /// Records a finding in one transaction, and puts the jobs that have more to do back in the lane. `job`
    /// is the sync or the batch, as it was before the read.
    pub(in crate::service) async fn record(
        &self,
        job: &mut Job,
        finding: Finding,
        read_at: Time,
    ) -> Result<Written> {
        let mut transaction = self.relay.store.begin().await?;
        let sync = transaction.lock_job(job.sync_id()).await?.filter(|sync| !sync.state().is_final());
        let (events, now) = (self.relay.webhook_sender.events(job.tenant()), self.relay.store.now());
        let Some(mut sync) = sync else {
            drop(transaction);
            return self.cancel_orphan(job).await;
        };
        let Some(progress) = SyncProgress::of(&sync) else {
            sync.fail(
                now,
                Failure::new(FailureCode::PayloadUnreadable, "The stored sync was altered or moved."),
            )?;
            self.relay.commit(transaction, events, &sync).await?;
            return Ok(Written::Fenced);
        };
        let (is_batch, phase) = (job.id() != sync.id(), progress.phase);
        if !is_batch && SyncProgress::of(job).is_none_or(|read| read.pages_read != progress.pages_read) {
            return Ok(Written::Fenced);
        }

        let mut recording = Recording {
            relay: &self.relay,
            transaction,
            events,
            now,
            read_at,
            sync,
            progress,
            new_batches: Vec::new(),
            listing: None,
        };
        match finding {
            Finding::States(page) => recording.record_states(page).await?,
            Finding::Factures(page) => recording.record_factures(page).await?,
            Finding::Dossiers { listed, given } => recording.record_batch(job, &listed, &given).await?,
            Finding::Fault(failure, class) => {
                recording.record_fault(is_batch.then_some(job), failure, class).await?;
            }
        }
        if is_batch && recording.transaction.write(job).await? == Written::Fenced {
            return Ok(Written::Fenced);
        }
        recording.advance_phase().await?;

        let Recording { mut transaction, events, mut sync, progress, new_batches, listing, .. } = recording;
        progress.keep_in(&mut sync)?;
        if sync.state().is_final() && progress.scope == Scope::Changes {
            transaction.delete_batches(&sync).await?;
        }
        self.relay.commit(transaction, events, &sync).await?;
        if let Some(lane) = self.relay.dispatch.lane(sync.opco()) {
            new_batches.into_iter().for_each(|batch| lane.put_back(batch, When::Now));
        }
        if let Some((list, listing)) = listing {
            // If this fails, the tenant's other jobs make a listing of their own.
            share_listing(&self.relay, TenantList::of(&sync, list), listing).await.ok();
        }
        if progress.phase == Phase::Done {
            self.wake_polls();
        }
        if is_batch {
            self.relay.announce(job);
            self.relay.requeue(job);
        }
        if progress.phase != Phase::Batches && (!is_batch || progress.phase != phase) {
            self.relay.requeue(&sync);
        }
        Ok(Written::Applied)
    }

    /// Cancels a batch whose sync has ended. If `job` is a stale copy of that sync, its write is fenced.
    pub(in crate::service) async fn cancel_orphan(&self, job: &mut Job) -> Result<Written> {
        job.cancel(self.relay.store.now()).ok();
        Ok(self.relay.write(job, rand::random(), RegisterWrite::default()).await?)
    }
}

impl Recording<'_> {
    async fn record_states(&mut self, page: Page<DossierState>) -> Result<()> {
        self.sync.note_read(self.now)?;
        for rows in page.rows.chunks(ROWS_PER_STATEMENT) {
            // Repeated rows are dropped: two batches with one dossier could record their reads out of
            // order.
            let new = self.stamp_rows(List::Dossiers, rows).await?;
            self.progress.stats.dossiers += new.len() as u64;
            let to_read =
                self.transaction.take_listed(&self.sync, &new, self.progress.scope == Scope::All).await?;
            self.add_to_batches(to_read.into_iter().cloned()).await?;
        }
        if let Some(is_whole) = self.finish_page(List::Dossiers, &page) {
            if let Some((list, Listing { began_at, modified_since: None, .. })) = self.listing {
                self.transaction.drop_unlisted(TenantList::of(&self.sync, list), began_at).await?;
                self.progress.checkpoint.listed_whole_at = Some(self.sync.created_at());
            }
            if self.progress.scope == Scope::Changes {
                self.add_refreshes().await?;
            }
            self.queue_batches(self.progress.unbatched.len()).await?;
            self.progress.phase = Phase::Batches;
            self.progress.checkpoint.knows_dossiers |= is_whole;
            if is_whole {
                // Each dossier that has changed stays due until a batch has read it, so no later listing
                // needs to show it again.
                self.progress.checkpoint.dossiers_as_of = Some(self.sync.created_at());
            }
            self.transaction.save_checkpoint(&self.sync, self.progress.next_checkpoint()).await?;
        }
        Ok(())
    }

    /// Adds to the batches the dossiers that are due for a refresh, and fills the last with those due next.
    async fn add_refreshes(&mut self) -> Result<()> {
        let (started_at, mut is_any_due) = (self.sync.created_at(), false);
        while self.add_due(started_at, ROWS_PER_STATEMENT).await? {
            is_any_due = true;
        }
        let waiting = self.progress.unbatched.len();
        if is_any_due && waiting > 0 {
            self.add_due(started_at + EARLY_BY, DOSSIERS_PER_READ - waiting).await?;
        }
        Ok(())
    }

    /// Says whether there were any.
    async fn add_due(&mut self, due_before: Time, limit: usize) -> Result<bool> {
        let due = self.transaction.take_due(&self.sync, due_before, limit).await?;
        let is_any = !due.is_empty();
        self.add_to_batches(due.into_iter().filter_map(|entry| entry.record).map(as_listed)).await?;
        Ok(is_any)
    }

    async fn record_factures(&mut self, page: Page<InvoiceState>) -> Result<()> {
        self.sync.note_read(self.now)?;
        for rows in page.rows.chunks(ROWS_PER_STATEMENT) {
            let new = self.stamp_rows(List::Factures, rows).await?;
            self.progress.stats.factures += new.len() as u64;
            self.compare(&new).await?;
        }
        if let Some(is_whole) = self.finish_page(List::Factures, &page) {
            self.progress.phase = Phase::Done;
            self.progress.checkpoint.knows_factures |= is_whole;
            self.transaction.save_checkpoint(&self.sync, self.progress.next_checkpoint()).await?;
        }
        Ok(())
    }

    /// Raises and counts the events of these records, and says of each whether it changed.
    async fn compare(&mut self, observed: &[impl Observed]) -> Result<Vec<bool>> {
        let changed =
            compare(observed, &self.sync, &self.relay.store, &mut self.transaction, &mut self.events).await?;
        self.progress.stats.changes += changed.iter().filter(|&&has_changed| has_changed).count() as u64;
        Ok(changed)
    }

    /// Enters `rows` in the register, and returns those that this scan sees for the first time.
    async fn stamp_rows<'r, R: Listed>(&mut self, list: List, rows: &'r [R]) -> Result<Vec<&'r R>> {
        let SyncProgress { scan, checkpoint, last_sent_at, .. } = &mut self.progress;
        let is_news =
            if list == List::Dossiers { checkpoint.knows_dossiers } else { checkpoint.knows_factures };
        let (of, stamp) = (TenantList::of(&self.sync, list), |stamp| Stamp::Sync { stamp, is_news });
        let numbers = Vec::from_iter(rows.iter().map(R::id));
        self.transaction.adopt_snapshots(of, &numbers).await?;
        self.transaction.adopt_merged_snapshots(of, &numbers).await?;
        let entered = scan.enter(&mut self.transaction, of, rows, self.read_at, stamp).await?;
        *last_sent_at = entered.last_sent_at.max(*last_sent_at);
        Ok(entered.new)
    }

    /// Counts a page. At the end of the scan, returns whether the whole list was seen.
    fn finish_page<R>(&mut self, list: List, page: &Page<R>) -> Option<bool> {
        let began_at = *self.progress.scan_began_at.get_or_insert(self.read_at);
        self.progress.pages_read += 1;
        let progress = self.progress.scan.finish_page(page);
        self.progress.stats.partial |= progress == Progress::GaveUp;
        // A sync that version 0.1.0 began did not note when its scan did.
        if progress == Progress::Whole && self.progress.fills_register {
            let is_filtered = list == List::Dossiers
                && self.relay.opcos[&**self.sync.opco()].offers_read(Read::DossierStatesV2);
            let modified_since = self.progress.modified_since().filter(|_| is_filtered);
            self.listing =
                Some((list, Listing::of_sync(began_at, modified_since, self.progress.last_sent_at)));
        }
        (progress != Progress::Unfinished).then_some(progress == Progress::Whole)
    }

    /// Queues as many batches as these dossiers fill, and keeps the rest for the next.
    async fn add_to_batches(&mut self, dossiers: impl Iterator<Item = DossierState>) -> Result<()> {
        self.progress.unbatched.extend(dossiers);
        let waiting = self.progress.unbatched.len();
        self.queue_batches(waiting - waiting % DOSSIERS_PER_READ).await
    }

    async fn queue_batches(&mut self, dossiers: usize) -> Result<()> {
        let (listed, mut batches) = (Vec::from_iter(self.progress.unbatched.drain(..dossiers)), Vec::new());
        for listed in listed.chunks(DOSSIERS_PER_READ) {
            let id = self.relay.store.batch_id(&self.sync, self.sync.batch_counts().total);
            let batch = self.sync.add_batch(id, self.now)?;
            let call_body = CallBody { json: json!(listed).to_string().into(), ..CallBody::default() };
            self.new_batches.push(ticket(&batch));
            // A batch stores no API key and uses its sync's, so it cannot keep one that was just replaced.
            batches.push(self.relay.store.seal(batch, &"".into(), vec![(0, call_body)]));
        }
        self.transaction.insert(&batches).await?;
        Ok(())
    }

    async fn record_batch(
        &mut self,
        batch: &mut Job,
        listed: &[DossierState],
        given: &[Dossier],
    ) -> Result<()> {
        let of = TenantList::of(&self.sync, List::Dossiers);
        self.transaction
            .adopt_snapshots(of, &Vec::from_iter(listed.iter().map(|state| &*state.numero_interne)))
            .await?;
        let read = Vec::from_iter(listed.iter().map(|listed| ReadDossier::new(listed, given)));
        let readings = Vec::from_iter(read.iter().filter_map(ReadDossier::reading));
        self.transaction.enter_readings(of, &readings, self.read_at, Stamp::None).await?;
        if let Some(siren) = given.iter().find_map(cfa_siren) {
            self.transaction.note_siren(&self.sync, &siren).await?;
        }
        let changes_before = self.progress.stats.changes;
        let changed = self.compare(&read).await?;
        let spread = if self.progress.spreads_refreshes { self.sync.batch_counts().completed } else { 0 };
        let refreshes = Vec::from_iter(read.iter().zip(changed).map(|(dossier, has_changed)| {
            (
                dossier.number(),
                next_refresh(self.sync.created_at(), dossier.etat_in_full(), has_changed, spread),
            )
        }));
        self.transaction.schedule_refreshes(TenantList::of(&self.sync, List::Dossiers), &refreshes).await?;
        self.progress.stats.partial |= read.iter().any(ReadDossier::is_withheld);
        self.sync.note_batch_completed(self.now)?;

        let batches = self.sync.batch_counts();
        let result = json!({
            "syncId": self.sync.id(),
            "completed": batches.completed,
            "total": batches.total,
            "dossiers": read.len(),
            "changes": self.progress.stats.changes - changes_before,
        });
        batch.note_read(self.now)?;
        batch.complete_sync(self.now, result.to_string())?;
        self.events.add(Event::SyncBatch, batch.opco(), || result);
        Ok(())
    }

    /// Records a failed read, of `batch` or else of the sync. A failed batch does not stop the others.
    async fn record_fault(
        &mut self,
        batch: Option<&mut Job>,
        failure: Failure,
        class: RetryClass,
    ) -> Result<()> {
        let is_key_refused = class == RetryClass::KeyRefused;
        if batch.is_none() {
            self.sync.note_failed_read(self.now, failure.clone(), class, &self.relay.policy)?;
        }
        if let Some(batch) = batch {
            batch.note_failed_read(self.now, failure.clone(), class, &self.relay.policy)?;
            if batch.state() == State::Failed {
                self.progress.batches_failed += 1;
                self.progress.first_failure.get_or_insert((failure.code, failure.message));
            }
        }
        if is_key_refused {
            self.transaction.suspend_poll(&self.sync).await?;
        }
        Ok(())
    }

    /// Leaves the `Batches` phase once every batch has ended. At `Done`, completes the sync, or fails it if
    /// a batch failed. A poll's sync that a caller has joined starts over instead.
    async fn advance_phase(&mut self) -> Result<()> {
        let (sync, progress) = (&mut self.sync, &mut self.progress);
        let (batches, failed) = (sync.batch_counts(), progress.batches_failed);
        if sync.state().is_final() {
            return Ok(());
        }
        if progress.phase == Phase::Batches && batches.completed + failed == batches.total {
            progress.begin_scan(if progress.has_factures { Phase::Factures } else { Phase::Done });
        }
        if progress.scope == Scope::ChangesThenAll && matches!(progress.phase, Phase::Factures | Phase::Done)
        {
            progress.widen_to_all();
        }
        if progress.phase != Phase::Done {
            return Ok(());
        }
        self.transaction.resume_poll(sync).await?;
        if let Some((code, cause)) = progress.first_failure.take() {
            let message = format!("{failed} of {} batches failed. The first: {cause}", batches.total);
            sync.fail(self.now, Failure { code, message, details: Vec::new() })?;
        } else {
            let mut result = json!(progress.stats);
            sync.complete_sync(self.now, result.to_string())?;
            result["syncId"] = json!(sync.id());
            self.events.add(Event::SyncCompleted, sync.opco(), || result);
        }
        Ok(())
    }
}
