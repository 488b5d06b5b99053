//! Reads a tenant's list, and its dossiers, into the register on behalf of one job.
//!
//! One job reads at a time, over all replicas, and stores each page as it comes. So the tenant's other
//! jobs use its listing without a read of their own, and one that fails is carried on where it stopped.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Listed, PageScan, Progress, ROWS_PER_STATEMENT};
use crate::{
    job::{Job, List, Time},
    opco::{Caller, DOSSIERS_PER_READ, Dossier, Opco, Page, ReadError},
    paperwork::BARE,
    service::{
        Relay,
        dispatch::ReadSlots,
        store::{Entry, ListingLock, Reading, Stamp, StoreError, TenantList},
    },
};

/// How long, beyond the OPCO's timeout, a reader keeps its lock while it waits for a slot.
const LOCK_MARGIN: Duration = Duration::from_secs(30);

/// A listing this young is finished even by a job that cannot use it, or new jobs could keep any from ending.
const FINISH_WITHIN: Duration = Duration::from_mins(10);

/// A pass through a tenant's list.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Listing {
    pub began_at: Time,
    /// It leaves out the dossiers that have not changed since.
    modified_since: Option<Time>,
    /// When the latest delivery that it shows was sent.
    pub last_sent_at: Option<Time>,
}

impl Listing {
    fn serves(&self, begun_after: Time, modified_since: Option<Time>) -> bool {
        let day = |time: Option<Time>| time.map(|time| time.date_naive());
        self.began_at >= begun_after && day(self.modified_since) <= day(modified_since)
    }
}

/// Stored as sealed JSON.
#[derive(Default, Serialize, Deserialize)]
struct SharedListing {
    complete: Option<Listing>,
    under_way: Option<(Listing, PageScan)>,
}

/// Why a reader gave no answer.
pub enum ReadStop {
    /// Another job is reading this list.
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

pub struct Reader<'a> {
    pub relay: &'a Relay,
    pub opco: &'a Opco,
    pub job: &'a Job,
    pub list: List,
    pub caller: Caller<'a, ReadSlots<'a>>,
}

impl Reader<'_> {
    pub fn tenant_list(&self) -> TenantList<'_> {
        TenantList::of(self.job, self.list)
    }

    /// A complete listing that began after `begun_after`. Its rows are in the register.
    pub async fn listing(
        &self,
        begun_after: Time,
        modified_since: Option<Time>,
    ) -> Result<Listing, ReadStop> {
        let shared: SharedListing = self.relay.store.listing(self.tenant_list()).await?;
        if let Some(listing) = shared.complete.filter(|listing| listing.serves(begun_after, modified_since)) {
            return Ok(listing);
        }
        let lock = self.lock().await?;
        let listing = self.list_under(&lock, begun_after, modified_since).await;
        self.unlock(lock).await;
        listing
    }

    /// None of the tenant's other jobs reads until [`Self::unlock`].
    pub async fn lock(&self) -> Result<ListingLock, ReadStop> {
        let (reader, duration) = (self.relay.lease.id(), self.opco.settings().timeout + LOCK_MARGIN);
        self.relay.store.lock_listing(self.tenant_list(), reader, duration).await?.ok_or(ReadStop::Busy)
    }

    /// If PostgreSQL is down, the lock lapses by itself.
    pub async fn unlock(&self, lock: ListingLock) {
        self.relay.store.unlock_listing(lock).await.ok();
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
            let given = self.opco.dossiers(&self.caller, &numbers).await?;
            // One that is withheld counts as read, or every look-up would ask for it for ever.
            let withheld =
                entries.iter().filter(|entry| !entry.has_likeness).filter_map(|entry| entry.record.clone());
            let withheld =
                withheld.map(|record| Reading { record, likeness: Some(BARE.to_owned()), rank: 0 });
            // Of two readings with one number, the later counts.
            let readings = Vec::from_iter(withheld.chain(given.iter().map(|dossier| dossier.reading(0))));
            self.enter(&readings, read_at, lock).await?;
            dossiers.extend(given);
        }
        Ok(dossiers)
    }

    /// Enters what a read outside a listing showed.
    pub async fn enter(
        &self,
        readings: &[Reading],
        read_at: Time,
        lock: Option<&ListingLock>,
    ) -> Result<(), ReadStop> {
        let mut transaction = self.relay.store.begin().await?;
        if let Some(lock) = lock
            && !transaction.save_listing(lock, None::<&SharedListing>).await?
        {
            return Err(ReadStop::Busy);
        }
        transaction.enter_readings(self.tenant_list(), readings, read_at, Stamp::None).await?;
        Ok(transaction.commit(&[]).await?)
    }

    async fn list_under(
        &self,
        lock: &ListingLock,
        begun_after: Time,
        modified_since: Option<Time>,
    ) -> Result<Listing, ReadStop> {
        let mut shared: SharedListing = self.relay.store.listing(self.tenant_list()).await?;
        let serves = |listing: &Listing| listing.serves(begun_after, modified_since);
        loop {
            if let Some(listing) = shared.complete.filter(serves) {
                return Ok(listing);
            }
            self.check_job().await?;
            let is_worth_finishing = |listing: &Listing| {
                serves(listing) || self.relay.store.now() < listing.began_at + FINISH_WITHIN
            };
            let (listing, scan) =
                shared.under_way.take().filter(|(listing, _)| is_worth_finishing(listing)).unwrap_or_else(
                    || {
                        let began_at = self.relay.store.now().max(begun_after);
                        (Listing { began_at, modified_since, last_sent_at: None }, PageScan::new())
                    },
                );
            let (caller, cursor) = (&self.caller, &scan.cursor);
            match self.list {
                List::Dossiers => {
                    let page = self.opco.dossier_states(caller, listing.modified_since, cursor).await;
                    self.enter_page(lock, &mut shared, listing, scan, page).await?;
                }
                List::Factures => {
                    let page = self.opco.invoice_states(caller, cursor).await;
                    self.enter_page(lock, &mut shared, listing, scan, page).await?;
                }
            }
        }
    }

    async fn enter_page<R: Listed>(
        &self,
        lock: &ListingLock,
        shared: &mut SharedListing,
        mut listing: Listing,
        mut scan: PageScan,
        page: Result<Page<R>, ReadError>,
    ) -> Result<(), ReadStop> {
        // After a fault that passes, the stored listing is carried on. After any other it starts anew.
        if let Err(error) = &page
            && !matches!(error, ReadError::Invalid(_) | ReadError::Refused(_))
        {
            return Err(error.clone().into());
        }
        let mut transaction = self.relay.store.begin().await?;
        let mut outcome = page.as_ref().map(drop).map_err(ReadError::clone);
        if let Ok(page) = &page {
            for (index, rows) in page.rows.chunks(ROWS_PER_STATEMENT).enumerate() {
                // A V1 OPCO's one page may be huge, and a delivery that it shows waits for the lock on its entry.
                if index > 0 {
                    transaction.commit(&[]).await?;
                    transaction = self.relay.store.begin().await?;
                }
                let entered = scan
                    .enter(&mut transaction, self.tenant_list(), rows, listing.began_at, Stamp::Listing)
                    .await?;
                listing.last_sent_at = listing.last_sent_at.max(entered.last_sent_at);
            }
            match scan.finish_page(page) {
                Progress::Unfinished => shared.under_way = Some((listing, scan)),
                Progress::Whole => shared.complete = Some(listing),
                Progress::GaveUp if scan.has_moved() => {
                    outcome = Err(ReadError::unavailable("The OPCO's list kept changing while it was read."));
                }
                Progress::GaveUp => {
                    outcome = Err(ReadError::invalid("its pages hold fewer rows than its total"))
                }
            }
        }
        if !transaction.save_listing(lock, Some(shared)).await? {
            return Err(ReadStop::Busy);
        }
        transaction.commit(&[]).await?;
        Ok(outcome?)
    }

    async fn check_job(&self) -> Result<(), ReadStop> {
        let is_unchanged = self.relay.store.fence(self.job.id()).await? == Some(self.job.fence());
        if is_unchanged { Ok(()) } else { Err(ReadStop::JobChanged) }
    }
}
