//! Complete listings of a tenant's dossiers or invoices, shared by its jobs in doubt.
//!
//! Rows move between pages while a list is read, not least because our own jobs add to it. An OPCO deletes
//! nothing, so a listing is complete once it has seen as many distinct rows as the latest total. Short of
//! that, it goes through the pages again and keeps what it has.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use uuid::Uuid;

use super::{Cursor, Page, ReadError, identity::Identity, rows::Row};

const MAX_PASSES: u32 = 3;
const MAX_LISTED_ROWS: usize = 200_000;
/// What is kept for the tenants that have no look-up under way.
const MAX_IDLE_ROWS: usize = 100_000;
const MAX_IDLE_TENANTS: usize = 1000;
const SHELF_LIFETIME: Duration = Duration::from_secs(3600);

pub struct Listing<R> {
    pub started: Instant,
    pub since: Option<DateTime<Utc>>,
    pub rows: BTreeMap<String, R>,
    /// Ids whose dossier the OPCO would not give.
    pub withheld: HashSet<String>,
    /// `None` once it is complete.
    pub next: Option<Cursor>,
    passes: u32,
    total: Option<u64>,
    /// Whether the list was ever seen to change.
    moved: bool,
    seen_in_pass: HashSet<String>,
    repeats_in_pass: bool,
}

impl<R: Row> Listing<R> {
    fn new(since: Option<DateTime<Utc>>) -> Self {
        Self {
            started: Instant::now(),
            since,
            rows: BTreeMap::new(),
            withheld: HashSet::new(),
            next: Some(Cursor::default()),
            passes: 0,
            total: None,
            moved: false,
            seen_in_pass: HashSet::new(),
            repeats_in_pass: false,
        }
    }

    pub fn absorb(&mut self, page: Page<R>) -> Result<(), ReadError> {
        let totals = self.total.zip(page.total);
        self.total = page.total.or(self.total);
        self.moved |= totals.is_some_and(|(before, now)| now != before);
        if totals.is_some_and(|(before, now)| now < before) {
            // Some row that we hold is gone, so counting ours no longer proves anything.
            self.rows.clear();
            return self.start_over();
        }
        // Nothing can slip between the pages of such a list, even if it names a row twice.
        let in_one_page = self.next == Some(Cursor::default()) && page.total == Some(page.rows.len() as u64);
        for row in page.rows {
            self.repeats_in_pass |= !self.seen_in_pass.insert(row.id().to_owned());
            self.rows.insert(row.id().to_owned(), row);
        }
        if self.rows.len() > MAX_LISTED_ROWS {
            return Err(ReadError::invalid(format!("its list has more than {MAX_LISTED_ROWS} rows")));
        }
        let complete = match self.total {
            Some(total) => in_one_page || self.rows.len() as u64 >= total,
            None => page.next.is_none() && !self.repeats_in_pass,
        };
        self.next = page.next.filter(|_| !complete);
        if complete {
            self.seen_in_pass = HashSet::new();
        } else if self.next.is_none() {
            return self.start_over();
        }
        Ok(())
    }

    fn start_over(&mut self) -> Result<(), ReadError> {
        self.moved |= std::mem::take(&mut self.repeats_in_pass);
        self.seen_in_pass.clear();
        self.passes += 1;
        self.next = Some(Cursor::default());
        match (self.passes < MAX_PASSES, self.moved) {
            (true, _) => Ok(()),
            (false, true) => Err(ReadError::unavailable("The OPCO's list kept changing while it was read.")),
            (false, false) => Err(ReadError::invalid("its pages hold fewer rows than its total")),
        }
    }
}

/// What is remembered of one tenant. Its lock is held for the length of a listing.
pub struct Shelf<R> {
    listing: Option<Listing<R>>,
    /// By `numeroInterne`. It outlives listings, so that a dossier is fetched once.
    identities: HashMap<String, Identity>,
    failure: Option<(Instant, ReadError)>,
}

impl<R: Row> Shelf<R> {
    /// The listing to use or carry on with, and the identities known. One that began too early, covers too
    /// little or gave up is replaced. Whoever waited for a listing that failed gets its failure.
    pub fn open(
        &mut self,
        arrived: Instant,
        listed_after: Instant,
        since: Option<DateTime<Utc>>,
    ) -> Result<(&mut Listing<R>, &mut HashMap<String, Identity>), ReadError> {
        if let Some((_, error)) = self.failure.as_ref().filter(|(at, _)| *at > arrived) {
            return Err(error.clone());
        }
        let day = |since: Option<DateTime<Utc>>| since.map(|since| since.date_naive());
        self.listing.take_if(|listing| {
            let gave_up = listing.next.is_some() && listing.passes >= MAX_PASSES;
            gave_up || listing.started <= listed_after || day(listing.since) > day(since)
        });
        Ok((self.listing.get_or_insert_with(|| Listing::new(since)), &mut self.identities))
    }

    pub fn fail(&mut self, error: ReadError) -> ReadError {
        if matches!(error, ReadError::Invalid(_) | ReadError::Refused(_)) {
            self.listing = None;
        }
        self.failure = Some((Instant::now(), error.clone()));
        error
    }

    fn size(&self) -> usize {
        self.identities.len().max(self.listing.as_ref().map_or(0, |listing| listing.rows.len()))
    }
}

struct Slot<R> {
    shelf: Arc<tokio::sync::Mutex<Shelf<R>>>,
    created: Instant,
    used: Instant,
}

pub struct Shelves<R>(Mutex<HashMap<Uuid, Slot<R>>>);

impl<R> Default for Shelves<R> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<R: Row> Shelves<R> {
    pub fn of(&self, tenant: Uuid) -> Arc<tokio::sync::Mutex<Shelf<R>>> {
        let now = Instant::now();
        let mut slots = self.0.lock();
        let is_idle = |slot: &Slot<R>| Arc::strong_count(&slot.shelf) == 1;
        slots.retain(|_, slot| !is_idle(slot) || now - slot.created < SHELF_LIFETIME);
        let slot = slots.entry(tenant).or_insert_with(|| {
            let shelf = Shelf { listing: None, identities: HashMap::new(), failure: None };
            Slot { shelf: Arc::new(shelf.into()), created: now, used: now }
        });
        slot.used = now;
        let shelf = Arc::clone(&slot.shelf);

        let mut idle: Vec<_> = (slots.iter().filter(|(_, slot)| is_idle(slot)))
            .filter_map(|(tenant, slot)| Some((slot.used, *tenant, slot.shelf.try_lock().ok()?.size())))
            .collect();
        idle.sort_unstable();
        let mut rows = 0;
        for (rank, (_, tenant, size)) in idle.into_iter().rev().enumerate() {
            rows += size;
            if rows > MAX_IDLE_ROWS || rank >= MAX_IDLE_TENANTS {
                slots.remove(&tenant);
            }
        }
        shelf
    }
}
