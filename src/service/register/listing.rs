//! The listing that a tenant's jobs and callers share.
//!
//! One reader lists at a time, over all replicas, and stores each page as it comes. So the others use its
//! listing without a read of their own, and one that fails is carried on where it stopped.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Listed, PageScan, Progress, ROWS_PER_STATEMENT, ReadStop, Reader};
use crate::{
    job::{FailureCode, List, Time},
    opco::{Page, ReadError, SlotSource},
    service::{
        Relay,
        store::{ListingLock, Stamp, StoreError, TenantList},
    },
};

/// A job's listing this young is finished even by a reader that cannot use it, or new jobs could keep any from
/// ending.
const FINISH_WITHIN: Duration = Duration::from_mins(10);
/// Ample for one query and one write.
const SHARING_LOCK: Duration = Duration::from_secs(10);

/// A pass through a tenant's list.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub began_at: Time,
    /// It leaves out the dossiers that have not changed since.
    pub modified_since: Option<Time>,
    /// When the latest delivery that it shows was sent.
    pub last_sent_at: Option<Time>,
    /// How many records it has shown. A sync's does not say.
    pub size: u64,
    /// A fingerprint of the API key that the OPCO showed it to. None for a sync's, whose rows are not stamped
    /// as a listing's.
    key: Option<Vec<u8>>,
    /// A caller began it, so it keeps the OPCO's invoice rows.
    is_for_caller: bool,
}

impl Listing {
    pub fn of_sync(began_at: Time, modified_since: Option<Time>, last_sent_at: Option<Time>) -> Self {
        Self { began_at, modified_since, last_sent_at, size: 0, key: None, is_for_caller: false }
    }
}

/// The listings that will do for a reader.
struct Wanted<'a> {
    begun_after: Time,
    modified_since: Option<Time>,
    accepts: &'a (dyn Fn(&Listing) -> bool + Sync),
}

impl Wanted<'_> {
    fn is_met_by(&self, listing: &Listing) -> bool {
        let day = |time: Option<Time>| time.map(|time| time.date_naive());
        listing.began_at >= self.begun_after
            && day(listing.modified_since) <= day(self.modified_since)
            && (self.accepts)(listing)
    }
}

/// Stored as sealed JSON.
#[derive(Default, Serialize, Deserialize)]
struct SharedListing {
    /// The latest complete listings, without a filter and with one.
    whole: Option<Listing>,
    filtered: Option<Listing>,
    under_way: Option<(Listing, PageScan)>,
}

impl SharedListing {
    fn find(&self, wanted: &Wanted<'_>) -> Option<Listing> {
        let complete = [&self.whole, &self.filtered].into_iter().flatten();
        complete.filter(|listing| wanted.is_met_by(listing)).max_by_key(|listing| listing.began_at).cloned()
    }

    fn place_for(&mut self, listing: &Listing) -> &mut Option<Listing> {
        if listing.modified_since.is_some() { &mut self.filtered } else { &mut self.whole }
    }
}

/// Offers a sync's complete listing to the tenant's jobs, unless a reader is at that list or has a later one.
pub async fn share_listing(relay: &Relay, of: TenantList<'_>, listing: Listing) -> Result<(), StoreError> {
    let store = &relay.store;
    let Some(lock) = store.lock_listing(of, relay.lease.id(), SHARING_LOCK).await? else { return Ok(()) };
    let mut shared: SharedListing = store.listing(of).await?;
    let place = shared.place_for(&listing);
    if place.as_ref().is_none_or(|kept| kept.began_at < listing.began_at) {
        *place = Some(listing);
        let mut transaction = store.begin().await?;
        transaction.save_listing(&lock, Some(&shared)).await?;
        transaction.commit(&[]).await?;
    }
    store.unlock_listing(lock).await
}

impl<S: SlotSource> Reader<'_, S> {
    /// A complete listing that began after `begun_after`. Its rows are in the register.
    pub async fn listing(
        &self,
        begun_after: Time,
        modified_since: Option<Time>,
    ) -> Result<Listing, ReadStop> {
        self.find_or_list(Wanted { begun_after, modified_since, accepts: &|_| true }).await
    }

    /// When the latest complete listing began.
    pub async fn last_listed_at(&self) -> Result<Option<Time>, ReadStop> {
        let SharedListing { whole, filtered, .. } = self.relay.store.listing(self.tenant_list()).await?;
        Ok(whole.iter().chain(&filtered).map(|listing| listing.began_at).max())
    }

    /// A listing that has a filter, and has noted it on the entries that it showed.
    pub async fn listing_of_changes(&self, begun_after: Time, since: Time) -> Result<Listing, ReadStop> {
        let accepts = &|listing: &Listing| listing.modified_since.is_some() && listing.key.is_some();
        self.find_or_list(Wanted { begun_after, modified_since: Some(since), accepts }).await
    }

    /// A listing whose entries may be shown to a caller. It was made with the caller's own key, since the key
    /// that this one replaced may have seen other records.
    pub async fn listing_to_show(&self, begun_after: Time) -> Result<Listing, ReadStop> {
        let (key, needs_rows) = (self.key(), self.list == List::Factures);
        let accepts = &|listing: &Listing| listing.key == key && (listing.is_for_caller || !needs_rows);
        self.find_or_list(Wanted { begun_after, modified_since: None, accepts }).await
    }

    fn key(&self) -> Option<Vec<u8>> {
        Some(self.relay.store.fingerprint(self.tenant, self.caller.api_key.expose().as_bytes()))
    }

    async fn find_or_list(&self, wanted: Wanted<'_>) -> Result<Listing, ReadStop> {
        let shared: SharedListing = self.relay.store.listing(self.tenant_list()).await?;
        if let Some(listing) = shared.find(&wanted) {
            return Ok(listing);
        }
        let lock = self.lock().await?;
        let listing = self.list_under(&lock, &wanted).await;
        self.unlock(lock).await;
        listing
    }

    async fn list_under(&self, lock: &ListingLock, wanted: &Wanted<'_>) -> Result<Listing, ReadStop> {
        let (store, key) = (&self.relay.store, self.key());
        let mut shared: SharedListing = store.listing(self.tenant_list()).await?;
        loop {
            if let Some(listing) = shared.find(wanted) {
                return Ok(listing);
            }
            self.check_job().await?;
            let is_worth_finishing = |(listing, _): &(Listing, PageScan)| {
                let is_awaited = !listing.is_for_caller && store.now() < listing.began_at + FINISH_WITHIN;
                listing.key == key && (wanted.is_met_by(listing) || is_awaited)
            };
            let (listing, scan) = shared.under_way.take().filter(is_worth_finishing).unwrap_or_else(|| {
                let listing = Listing {
                    began_at: store.now().max(wanted.begun_after),
                    modified_since: wanted.modified_since,
                    last_sent_at: None,
                    size: 0,
                    key: key.clone(),
                    is_for_caller: self.job.is_none(),
                };
                (listing, PageScan::new())
            });
            let (caller, cursor) = (&self.caller, &scan.cursor);
            match self.list {
                List::Dossiers => {
                    let page = self.opco.dossier_states(caller, listing.modified_since, cursor).await;
                    self.enter_page(lock, &mut shared, listing, scan, page).await?;
                }
                List::Factures => {
                    let page = self.opco.invoice_states(caller, cursor).await;
                    if let Some(page) = page.as_ref().ok().filter(|_| listing.is_for_caller) {
                        store.keep_invoice_rows(self.tenant_list(), &page.rows, listing.began_at).await?;
                    }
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
        match &page {
            // A refused key must not be shown an earlier listing, and one that never worked must leave no row.
            Err(error) if error.failure_code() == FailureCode::OpcoForbidden => {
                self.relay.store.forget_listing(lock).await?;
                return Err(error.clone().into());
            }
            Ok(_) | Err(ReadError::Invalid(_) | ReadError::Refused(_)) => {}
            // After a fault that passes, the stored listing is carried on. After any other it starts anew.
            Err(error) => return Err(error.clone().into()),
        }
        let mut transaction = self.relay.store.begin().await?;
        let mut outcome = page.as_ref().map(drop).map_err(ReadError::clone);
        if let Ok(page) = &page {
            let modified_since = listing.modified_since;
            let stamp = |stamp| Stamp::Listing { stamp, modified_since };
            for (index, rows) in page.rows.chunks(ROWS_PER_STATEMENT).enumerate() {
                // A V1 OPCO's one page may be huge, and a delivery that it shows waits for the lock on its entry.
                if index > 0 {
                    transaction.commit(&[]).await?;
                    transaction = self.relay.store.begin().await?;
                }
                let entered =
                    scan.enter(&mut transaction, self.tenant_list(), rows, listing.began_at, stamp).await?;
                listing.last_sent_at = listing.last_sent_at.max(entered.last_sent_at);
            }
            listing.size = scan.distinct();
            match scan.finish_page(page) {
                Progress::Unfinished => shared.under_way = Some((listing, scan)),
                Progress::Whole => _ = shared.place_for(&listing).replace(listing),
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
}
