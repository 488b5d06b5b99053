//! Records what one read found, under the lock of the sync's job.

use serde_json::json;

use super::{
    Phase, SyncProgress, Syncs,
    compare::{ReadDossier, compare},
    key_expiry::cfa_siren,
};
use crate::{
    job::{CallBody, Event, Failure, FailureCode, Job, List, RetryClass, State, Time, random_id},
    opco::{DOSSIERS_PER_READ, Dossier, DossierState, InvoiceState, Page},
    service::{
        dispatch::{Ticket, When},
        register::{Listed, PageScan, Progress, ROWS_PER_STATEMENT},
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

        let Recording { transaction, events, mut sync, progress, new_batches, .. } = recording;
        progress.keep_in(&mut sync)?;
        self.relay.commit(transaction, events, &sync).await?;
        if let Some(lane) = self.relay.dispatch.lane(sync.opco()) {
            new_batches.into_iter().for_each(|batch| lane.put_back(batch, When::Now));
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
            self.progress.unbatched.extend(new.into_iter().cloned());
            let waiting = self.progress.unbatched.len();
            self.queue_batches(waiting - waiting % DOSSIERS_PER_READ).await?;
        }
        if let Some(is_whole) = self.finish_page(&page) {
            self.queue_batches(self.progress.unbatched.len()).await?;
            self.progress.phase = Phase::Batches;
            self.progress.checkpoint.knows_dossiers |= is_whole;
            self.transaction.save_checkpoint(&self.sync, self.progress.next_checkpoint()).await?;
        }
        Ok(())
    }

    async fn record_factures(&mut self, page: Page<InvoiceState>) -> Result<()> {
        self.sync.note_read(self.now)?;
        for rows in page.rows.chunks(ROWS_PER_STATEMENT) {
            let new = self.stamp_rows(List::Factures, rows).await?;
            self.progress.stats.factures += new.len() as u64;
            self.progress.stats.changes +=
                compare(&new, &self.sync, &self.relay.store, &mut self.transaction, &mut self.events).await?;
        }
        if let Some(is_whole) = self.finish_page(&page) {
            self.progress.phase = Phase::Done;
            self.progress.checkpoint.knows_factures |= is_whole;
            self.transaction.save_checkpoint(&self.sync, self.progress.next_checkpoint()).await?;
        }
        Ok(())
    }

    /// Enters `rows` in the register, and returns those that this scan sees for the first time.
    async fn stamp_rows<'r, R: Listed>(&mut self, list: List, rows: &'r [R]) -> Result<Vec<&'r R>> {
        let SyncProgress { scan, checkpoint, .. } = &mut self.progress;
        let is_news =
            if list == List::Dossiers { checkpoint.knows_dossiers } else { checkpoint.knows_factures };
        let (of, stamp) = (TenantList::of(&self.sync, list), |stamp| Stamp::Sync { stamp, is_news });
        let numbers = Vec::from_iter(rows.iter().map(R::id));
        self.transaction.adopt_snapshots(of, &numbers).await?;
        self.transaction.adopt_merged_snapshots(of, &numbers).await?;
        Ok(scan.enter(&mut self.transaction, of, rows, self.read_at, stamp).await?.new)
    }

    /// Counts a page. At the end of the scan, returns whether the whole list was seen.
    fn finish_page<R>(&mut self, page: &Page<R>) -> Option<bool> {
        self.progress.pages_read += 1;
        let progress = self.progress.scan.finish_page(page);
        self.progress.stats.partial |= progress == Progress::GaveUp;
        (progress != Progress::Unfinished).then_some(progress == Progress::Whole)
    }

    async fn queue_batches(&mut self, dossiers: usize) -> Result<()> {
        let (listed, mut batches) = (Vec::from_iter(self.progress.unbatched.drain(..dossiers)), Vec::new());
        for listed in listed.chunks(DOSSIERS_PER_READ) {
            let batch = self.sync.add_batch(random_id(), self.now)?;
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
        let readings = Vec::from_iter(given.iter().map(|dossier| dossier.reading(0)));
        self.transaction.enter_readings(of, &readings, self.read_at, Stamp::None).await?;
        if let Some(siren) = given.iter().find_map(cfa_siren) {
            self.transaction.note_siren(&self.sync, &siren).await?;
        }
        let read = Vec::from_iter(listed.iter().map(|listed| ReadDossier::new(listed, given)));
        let changes =
            compare(&read, &self.sync, &self.relay.store, &mut self.transaction, &mut self.events).await?;
        self.progress.stats.changes += changes;
        self.progress.stats.partial |= read.iter().any(ReadDossier::is_withheld);
        self.sync.note_batch_completed(self.now)?;

        let batches = self.sync.batch_counts();
        let result = json!({
            "syncId": self.sync.id(),
            "completed": batches.completed,
            "total": batches.total,
            "dossiers": read.len(),
            "changes": changes,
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
    /// a batch failed.
    async fn advance_phase(&mut self) -> Result<()> {
        let (sync, progress) = (&mut self.sync, &mut self.progress);
        let (batches, failed) = (sync.batch_counts(), progress.batches_failed);
        if sync.state().is_final() {
            return Ok(());
        }
        if progress.phase == Phase::Batches && batches.completed + failed == batches.total {
            if failed == 0 && !progress.stats.partial {
                progress.checkpoint.dossiers_as_of = Some(sync.created_at());
                self.transaction.save_checkpoint(sync, progress.next_checkpoint()).await?;
            }
            progress.phase = if progress.has_factures { Phase::Factures } else { Phase::Done };
            progress.scan = PageScan::new();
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
