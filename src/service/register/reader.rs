//! Reads a tenant's dossiers and invoices into the register, on behalf of a job or of a caller.

use std::time::Duration;

use uuid::Uuid;

use super::Listed;
use crate::{
    job::{Job, List, Time},
    opco::{Caller, DOSSIERS_PER_READ, Dossier, InvoiceState, Opco, ReadError, Row, SlotSource},
    paperwork::BARE,
    service::{
        Relay,
        dispatch::ReadSlots,
        store::{Entry, ListingLock, Reading, Stamp, StoreError, TenantList},
    },
};

/// How long, beyond the OPCO's timeout, a reader keeps its lock while it waits for a slot.
const LOCK_MARGIN: Duration = Duration::from_secs(30);

/// Why a reader gave no answer.
pub enum ReadStop {
    /// Another reader is at this list.
    Busy,
    /// The job has been resolved, cancelled or moved on by another worker.
    JobChanged,
    Opco(ReadError),
    Store(StoreError),
}

impl From<ReadError> for ReadStop {
    fn from(error: ReadError) -> Self {
        Self::Opco(error)
    }
}

impl From<StoreError> for ReadStop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub struct Reader<'a, S = ReadSlots<'a>> {
    pub relay: &'a Relay,
    pub opco: &'a Opco,
    pub tenant: Uuid,
    pub list: List,
    pub caller: Caller<'a, S>,
    /// The job that it reads for, if any. It stops once that job has changed.
    pub job: Option<&'a Job>,
}

impl<'a, S: SlotSource> Reader<'a, S> {
    pub fn for_job(
        relay: &'a Relay,
        opco: &'a Opco,
        job: &'a Job,
        list: List,
        caller: Caller<'a, S>,
    ) -> Self {
        Self { relay, opco, tenant: job.tenant(), list, caller, job: Some(job) }
    }

    pub fn tenant_list(&self) -> TenantList<'_> {
        TenantList { tenant: self.tenant, opco: self.opco.id(), list: self.list }
    }

    /// No other reader lists the tenant's records until [`Self::unlock`].
    pub async fn lock(&self) -> Result<ListingLock, ReadStop> {
        let (reader, duration) = (self.relay.lease.id(), self.opco.settings().timeout + LOCK_MARGIN);
        self.relay.store.lock_listing(self.tenant_list(), reader, duration).await?.ok_or(ReadStop::Busy)
    }

    /// If PostgreSQL is down, the lock lapses by itself.
    pub async fn unlock(&self, lock: ListingLock) {
        self.relay.store.unlock_listing(lock).await.ok();
    }

    /// One whole dossier, as the OPCO holds it now.
    pub async fn dossier(&self, numero_interne: &str) -> Result<Dossier, ReadStop> {
        let (store, read_at) = (&self.relay.store, self.relay.store.now());
        let (dossier, entry) = tokio::join!(
            self.opco.whole_dossier(&self.caller, numero_interne),
            store.entry(self.tenant_list(), numero_interne)
        );
        let mut dossier = dossier?;
        if let Some(entry) = entry? {
            add_listed_numbers(&mut dossier, &entry);
        }
        self.enter(&[dossier.reading(0)], read_at, None).await?;
        Ok(dossier)
    }

    /// The whole dossiers of `entries`, as far as the OPCO gives them, in one read for each
    /// [`DOSSIERS_PER_READ`]. A `lock` is kept alive.
    pub async fn dossiers(
        &self,
        entries: &[&Entry],
        lock: Option<&ListingLock>,
    ) -> Result<Vec<Dossier>, ReadStop> {
        let mut dossiers = Vec::new();
        for entries in entries.chunks(DOSSIERS_PER_READ) {
            self.check_job().await?;
            let numbers = Vec::from_iter(entries.iter().filter_map(|entry| Some(entry.number()?.to_owned())));
            let read_at = self.relay.store.now();
            let mut given = self.opco.dossiers(&self.caller, &numbers).await?;
            let mut readings = Vec::new();
            for entry in entries {
                let number = entry.number().unwrap_or_default();
                match given.iter_mut().find(|dossier| dossier.id().eq_ignore_ascii_case(number)) {
                    Some(dossier) => add_listed_numbers(dossier, entry),
                    // One that is withheld counts as read, or every look-up would ask for it for ever.
                    None => readings.extend(
                        entry.record.clone().filter(|_| !entry.has_likeness).map(|record| Reading {
                            record,
                            likeness: Some(BARE.to_owned()),
                            rank: 0,
                        }),
                    ),
                }
            }
            readings.extend(given.iter().map(|dossier| dossier.reading(0)));
            self.enter(&readings, read_at, lock).await?;
            dossiers.extend(given);
        }
        Ok(dossiers)
    }

    /// The invoices that bill one dossier.
    pub async fn invoices_of(&self, numero_interne: &str) -> Result<Vec<InvoiceState>, ReadStop> {
        let read_at = self.relay.store.now();
        let invoices = self.opco.invoices_of(&self.caller, numero_interne).await?;
        self.enter(&Vec::from_iter(invoices.iter().map(|invoice| invoice.reading(0))), read_at, None).await?;
        Ok(invoices)
    }

    /// Enters what a read outside a listing showed.
    async fn enter(
        &self,
        readings: &[Reading],
        read_at: Time,
        lock: Option<&ListingLock>,
    ) -> Result<(), ReadStop> {
        let (store, of) = (&self.relay.store, self.tenant_list());
        let Some(lock) = lock else { return Ok(store.enter_readings(of, readings, read_at).await?) };
        let mut transaction = store.begin().await?;
        if !transaction.save_listing(lock, None::<&()>).await? {
            return Err(ReadStop::Busy);
        }
        transaction.enter_readings(of, readings, read_at, Stamp::None).await?;
        Ok(transaction.commit(&[]).await?)
    }

    pub(super) async fn check_job(&self) -> Result<(), ReadStop> {
        match self.job {
            Some(job) if self.relay.store.fence(job.id()).await? != Some(job.fence()) => {
                Err(ReadStop::JobChanged)
            }
            _ => Ok(()),
        }
    }
}

/// A whole dossier may leave out a number that its row in the list had.
fn add_listed_numbers(dossier: &mut Dossier, entry: &Entry) {
    let (numbers, Some(listed)) = (&mut dossier.state.numbers, &entry.record) else { return };
    numbers.numero_externe = numbers.numero_externe.take().or_else(|| listed.numero_externe());
    numbers.numero_deca = numbers.numero_deca.take().or_else(|| listed.numero_deca.clone());
}
