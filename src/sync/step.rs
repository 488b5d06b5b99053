//! Records what one read found, under the lock of the sync's job.

use serde_json::json;

use super::{
    Phase, Survey,
    compare::{ReadDossier, compare},
    walk::{Progress, Walk},
};
use crate::{
    dispatch::{Ticket, When},
    job::{Event, Failure, FailureCode, Job, Kind, Parcel, Patience, State, Time, random_id},
    opco::{DOSSIERS_PER_READ, Dossier, DossierState, InvoiceState, Page},
    relay::{Relay, ticket},
    store::{StoreError, SyncStep, Written},
    webhook::Mail,
};

/// A V1 OPCO gives its whole list as one page.
const ROWS_PER_STATEMENT: usize = 900;

type Result<T> = std::result::Result<T, StoreError>;

pub enum Finding {
    States(Page<DossierState>),
    Factures(Page<InvoiceState>),
    Dossiers { listed: Vec<DossierState>, given: Vec<Dossier> },
    Fault(Failure, Patience),
}

struct Step<'a> {
    relay: &'a Relay,
    store: SyncStep<'a>,
    mail: Mail<'a>,
    now: Time,
    sync: Job,
    survey: Survey,
    new_batches: Vec<Ticket>,
}

impl Relay {
    /// `job` is the sync or the batch, as it stood before the read. What is left to do goes back
    /// to the lane.
    pub async fn record_finding(&self, job: &mut Job, finding: Finding) -> Result<Written> {
        let mut store = self.store.sync_step().await?;
        let sync = store.lock_job(job.sync_id()).await?.filter(|sync| !sync.state().is_final());
        let (mail, now) = (self.courier.mail(job.tenant), self.store.now());
        let Some(mut sync) = sync else {
            drop(store);
            return self.abandon(job).await;
        };
        let Some(survey) = Survey::of(&sync) else {
            sync.fail(
                now,
                Failure::new(FailureCode::PayloadUnreadable, "The stored sync was altered or moved."),
            );
            self.commit_sync(store, mail, &sync).await?;
            return Ok(Written::Fenced);
        };
        let (is_batch, phase) = (job.id != sync.id, survey.phase);
        if !is_batch && Survey::of(job).is_none_or(|read| read.pages_read != survey.pages_read) {
            return Ok(Written::Fenced);
        }

        let mut step = Step { relay: self, store, mail, now, sync, survey, new_batches: Vec::new() };
        match finding {
            Finding::States(page) => step.absorb_states(page).await?,
            Finding::Factures(page) => step.absorb_factures(page).await?,
            Finding::Dossiers { listed, given } => step.absorb_batch(job, &listed, &given).await?,
            Finding::Fault(failure, patience) => {
                step.absorb_fault(is_batch.then_some(job), failure, patience).await?;
            }
        }
        if is_batch && step.store.write(job).await? == Written::Fenced {
            return Ok(Written::Fenced);
        }
        step.move_on().await?;

        let Step { store, mail, mut sync, survey, new_batches, .. } = step;
        survey.keep_in(&mut sync);
        self.commit_sync(store, mail, &sync).await?;
        if let Some(lane) = self.dispatch.lane(&sync.opco) {
            new_batches.into_iter().for_each(|batch| lane.put_back(batch, When::Now));
        }
        if is_batch {
            self.announce(job);
            self.requeue(job);
        }
        if survey.phase != Phase::Batches && (!is_batch || survey.phase != phase) {
            self.requeue(&sync);
        }
        Ok(Written::Applied)
    }

    /// For a job whose sync has ended: a batch is cancelled, and the sync itself is fenced.
    pub async fn abandon(&self, job: &mut Job) -> Result<Written> {
        job.cancel(self.store.now()).ok();
        self.write(job, rand::random(), None).await
    }

    pub(super) async fn commit_sync(
        &self,
        mut store: SyncStep<'_>,
        mut mail: Mail<'_>,
        sync: &Job,
    ) -> Result<()> {
        mail.add_moves(sync);
        // The row is locked, so its fence holds.
        let _ = store.write(sync).await?;
        // After an error, what was to go back to the lane may be stored all the same.
        store.commit(&mail.deliveries).await.inspect_err(|_| self.dispatch.want_sweep())?;
        mail.send();
        self.announce(sync);
        Ok(())
    }
}

impl Step<'_> {
    async fn absorb_states(&mut self, page: Page<DossierState>) -> Result<()> {
        self.sync.note_read(self.now);
        for rows in page.rows.chunks(ROWS_PER_STATEMENT) {
            // No dossier is in two batches, which could record their reads in the wrong order.
            let new = self.meet(Kind::Dossier, rows, |row| &row.numero_interne).await?;
            self.survey.tally.dossiers += new.len() as u64;
            self.survey.unbatched.extend(new.into_iter().cloned());
            let waiting = self.survey.unbatched.len();
            self.queue_batches(waiting - waiting % DOSSIERS_PER_READ).await?;
        }
        if let Some(is_whole) = self.turn(&page) {
            self.queue_batches(self.survey.unbatched.len()).await?;
            self.survey.phase = Phase::Batches;
            self.survey.bookmark.knows_dossiers |= is_whole;
            self.store.keep_bookmark(&self.sync, self.survey.bookmark).await?;
        }
        Ok(())
    }

    async fn absorb_factures(&mut self, page: Page<InvoiceState>) -> Result<()> {
        self.sync.note_read(self.now);
        for rows in page.rows.chunks(ROWS_PER_STATEMENT) {
            let new = self.meet(Kind::Facture, rows, |row| &row.numero_interne_facture).await?;
            self.survey.tally.factures += new.len() as u64;
            self.survey.tally.changes +=
                compare(&new, &self.sync, &self.relay.store, &mut self.store, &mut self.mail).await?;
        }
        if let Some(is_whole) = self.turn(&page) {
            self.survey.phase = Phase::Done;
            self.survey.bookmark.knows_factures |= is_whole;
            self.store.keep_bookmark(&self.sync, self.survey.bookmark).await?;
        }
        Ok(())
    }

    /// Those of `rows` that this sync has not met before.
    async fn meet<'r, R>(&mut self, kind: Kind, rows: &'r [R], number: fn(&R) -> &str) -> Result<Vec<&'r R>> {
        let Survey { walk, bookmark, .. } = &mut self.survey;
        let ids = Vec::from_iter(
            rows.iter().map(|row| self.relay.store.snapshot_id(&self.sync, kind, number(row))),
        );
        let is_news = if kind == Kind::Dossier { bookmark.knows_dossiers } else { bookmark.knows_factures };
        let mut stamps = self.store.stamp(&ids, walk.stamp(), is_news).await?;
        let new = rows.iter().zip(ids).filter(|&(_, id)| walk.meet(stamps.insert(id, walk.stamp())));
        Ok(new.map(|(row, _)| row).collect())
    }

    /// At the end of the list, says whether it was seen whole.
    fn turn<R>(&mut self, page: &Page<R>) -> Option<bool> {
        self.survey.pages_read += 1;
        let progress = self.survey.walk.turn(page);
        self.survey.tally.partial |= progress == Progress::GaveUp;
        (progress != Progress::Unfinished).then_some(progress == Progress::Whole)
    }

    async fn queue_batches(&mut self, dossiers: usize) -> Result<()> {
        let (listed, mut batches) = (Vec::from_iter(self.survey.unbatched.drain(..dossiers)), Vec::new());
        for listed in listed.chunks(DOSSIERS_PER_READ) {
            let batch = self.sync.add_batch(random_id(), self.now);
            let parcel = Parcel { json: json!(listed).to_string().into(), ..Parcel::default() };
            self.new_batches.push(ticket(&batch));
            // A batch uses its sync's key, so that none is made with a key that has just been replaced.
            batches.push(self.relay.store.seal(batch, &"".into(), vec![(0, parcel)]));
        }
        self.store.insert(&batches).await.map(drop)
    }

    async fn absorb_batch(
        &mut self,
        batch: &mut Job,
        listed: &[DossierState],
        given: &[Dossier],
    ) -> Result<()> {
        let read = Vec::from_iter(listed.iter().map(|listed| ReadDossier::new(listed, given)));
        let changes = compare(&read, &self.sync, &self.relay.store, &mut self.store, &mut self.mail).await?;
        self.survey.tally.changes += changes;
        self.survey.tally.partial |= read.iter().any(ReadDossier::is_withheld);
        self.sync.note_batch_completed(self.now);

        let standing = self.sync.standing();
        let result = json!({
            "syncId": self.sync.id,
            "completed": standing.batches_completed,
            "total": standing.batches,
            "dossiers": read.len(),
            "changes": changes,
        });
        batch.note_read(self.now);
        batch.complete_step(self.now, result.to_string(), false);
        self.mail.add(Event::SyncBatch, &batch.opco, || result);
        Ok(())
    }

    /// A batch that fails does not keep the others from their changes.
    async fn absorb_fault(
        &mut self,
        batch: Option<&mut Job>,
        failure: Failure,
        patience: Patience,
    ) -> Result<()> {
        let is_key_refused = patience == Patience::KeyRefused;
        if batch.is_none() {
            self.sync.note_failed_read(self.now, failure.clone(), patience, &self.relay.policy);
        }
        if let Some(batch) = batch {
            batch.note_failed_read(self.now, failure.clone(), patience, &self.relay.policy);
            if batch.state() == State::Failed {
                self.survey.batches_failed += 1;
                self.survey.first_failure.get_or_insert((failure.code, failure.message));
            }
        }
        if is_key_refused {
            self.store.suspend_poll(&self.sync).await?;
        }
        Ok(())
    }

    async fn move_on(&mut self) -> Result<()> {
        let (sync, survey) = (&mut self.sync, &mut self.survey);
        let (standing, failed) = (sync.standing(), survey.batches_failed);
        if sync.state().is_final() {
            return Ok(());
        }
        if survey.phase == Phase::Batches && standing.batches_completed + failed == standing.batches {
            if failed == 0 && !survey.tally.partial {
                survey.bookmark.dossiers_as_of = Some(sync.created_at);
                self.store.keep_bookmark(sync, survey.bookmark).await?;
            }
            survey.phase = if survey.has_factures { Phase::Factures } else { Phase::Done };
            survey.walk = Walk::new();
        }
        if survey.phase != Phase::Done {
            return Ok(());
        }
        if let Some((code, cause)) = survey.first_failure.take() {
            let message = format!("{failed} of {} batches failed. The first: {cause}", standing.batches);
            sync.fail(self.now, Failure { code, message, details: Vec::new() });
        } else {
            let mut result = json!(survey.tally);
            sync.complete_step(self.now, result.to_string(), false);
            result["syncId"] = json!(sync.id);
            self.mail.add(Event::SyncCompleted, &sync.opco, || result);
        }
        Ok(())
    }
}
