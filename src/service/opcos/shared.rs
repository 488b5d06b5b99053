//! What the callers of one replica share: equal reads that are under way, and recent answers.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, time::sleep};
use uuid::Uuid;

use super::{pages::TOKEN_LIFETIME, request::ReadFailure};
use crate::{
    job::Time,
    opco::{Dossier, InvoiceState},
    service::{Relay, register::Listing},
};

/// How old an answer may be, unless the caller asks for a fresh one.
pub const MAX_AGE: Duration = Duration::from_secs(30);
/// For each of the two kinds of answer that are kept.
const MAX_KEPT_BYTES: usize = 4 << 20;
/// What an answer counts for at least, which bounds their number.
const MIN_ANSWER_BYTES: usize = 1 << 10;
const EXPIRY_PERIOD: Duration = Duration::from_secs(5);
const ROW_EXPIRY_PERIOD: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct CallerReads {
    pub(super) dossiers: SharedReads<Arc<[Dossier]>>,
    pub(super) invoices: SharedReads<Arc<[InvoiceState]>>,
    pub(super) listings: SharedReads<Listing>,
    /// Held by the read of a tenant, at an OPCO, that is next to get a slot.
    pub(super) turns: KeyedLocks<(Uuid, String), ()>,
}

impl CallerReads {
    /// Drops every answer whose read began before this time, even one that has yet to come.
    pub fn expire(&self, older_than: Time) {
        self.dossiers.expire(older_than);
        self.invoices.expire(older_than);
        self.listings.expire(older_than);
        self.turns.drop_unused();
    }
}

/// Drops the answers and the invoice rows that are too old to be given, until it is aborted.
pub async fn run_expiry(relay: Arc<Relay>) {
    loop {
        sleep(EXPIRY_PERIOD).await;
        let now = relay.store.now();
        relay.reads.expire(now - MAX_AGE);
        if matches!(relay.dispatch.take_duty("invoice-rows", ROW_EXPIRY_PERIOD).await, Ok(true))
            && let Err(error) =
                relay.store.delete_invoice_rows(now - TOKEN_LIFETIME - ROW_EXPIRY_PERIOD).await
        {
            tracing::warn!(%error, "cannot delete expired invoice rows");
        }
    }
}

/// A lock for each key. Its value lasts for as long as someone holds the lock or waits for it.
pub(super) struct KeyedLocks<K, T>(Mutex<HashMap<K, Weak<tokio::sync::Mutex<T>>>>);

impl<K, T> Default for KeyedLocks<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Default> KeyedLocks<K, T> {
    pub async fn lock(&self, key: K) -> OwnedMutexGuard<T> {
        let lock = {
            let mut locks = self.0.lock();
            let known = locks.entry(key).or_default();
            let lock = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&lock);
            lock
        };
        lock.lock_owned().await
    }

    fn drop_unused(&self) {
        self.0.lock().retain(|_, lock| lock.strong_count() > 0);
    }
}

/// A keyed digest of an API key, an OPCO and what is asked of it.
pub(super) type Question = Vec<u8>;

#[derive(Clone)]
pub(super) struct Answer<T> {
    pub value: T,
    /// When its read began.
    pub as_of: Time,
    /// The size of the value. None for one that is not to be kept.
    pub bytes: Option<usize>,
}

/// How fresh a caller wants an answer.
#[derive(Clone, Copy)]
pub(super) struct Freshness {
    pub asked_at: Time,
    pub no_cache: bool,
}

impl Freshness {
    /// The read must have begun by this time.
    pub fn not_before(self) -> Time {
        if self.no_cache { self.asked_at } else { self.asked_at - MAX_AGE }
    }
}

type Outcome<T> = Result<Answer<T>, ReadFailure>;

pub(super) struct SharedReads<T> {
    /// Locked during a read. Its outcome is left there for those who waited.
    under_way: KeyedLocks<Question, Option<Outcome<T>>>,
    /// Oldest first.
    kept: Mutex<VecDeque<(Question, Answer<T>)>>,
    expired_until: Mutex<Time>,
}

impl<T> Default for SharedReads<T> {
    fn default() -> Self {
        Self { under_way: KeyedLocks::default(), kept: Mutex::default(), expired_until: Mutex::default() }
    }
}

impl<T: Clone> SharedReads<T> {
    /// A kept answer, or the outcome of an equal read that is under way, or else that of `read`.
    pub async fn get(
        &self,
        question: Question,
        freshness: Freshness,
        read: impl Future<Output = Outcome<T>>,
    ) -> Result<T, ReadFailure> {
        if let Some(value) = self.find(&question, freshness.not_before()) {
            return Ok(value);
        }
        let mut last = self.under_way.lock(question.clone()).await;
        let outcome = match &*last {
            // A read that began before the caller asked may have missed a change that the caller knows of.
            Some(Ok(answer)) if freshness.no_cache && answer.as_of < freshness.asked_at => None,
            shared => shared.clone(),
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => {
                let outcome = last.insert(read.await).clone();
                self.replace(question, outcome.as_ref().ok());
                outcome
            }
        };
        outcome.map(|answer| answer.value)
    }

    fn find(&self, question: &Question, not_before: Time) -> Option<T> {
        let kept = self.kept.lock();
        let found = kept.iter().rfind(|(asked, answer)| answer.as_of >= not_before && asked == question);
        found.map(|(_, answer)| answer.value.clone())
    }

    /// A failed read also drops the answer from before, which a refused key must no longer get.
    fn replace(&self, question: Question, answer: Option<&Answer<T>>) {
        let size = |answer: &Answer<T>| answer.bytes.unwrap_or_default().max(MIN_ANSWER_BYTES);
        let mut kept = self.kept.lock();
        kept.retain(|(asked, _)| *asked != question);
        let is_to_keep =
            |answer: &&Answer<T>| answer.bytes.is_some() && answer.as_of >= *self.expired_until.lock();
        kept.extend(answer.filter(is_to_keep).map(|answer| (question, answer.clone())));
        let mut bytes: usize = kept.iter().map(|(_, answer)| size(answer)).sum();
        while let Some((_, oldest)) = kept.pop_front_if(|_| bytes > MAX_KEPT_BYTES) {
            bytes -= size(&oldest);
        }
    }

    fn expire(&self, older_than: Time) {
        let mut kept = self.kept.lock();
        kept.retain(|(_, answer)| answer.as_of >= older_than);
        let mut expired_until = self.expired_until.lock();
        *expired_until = older_than.max(*expired_until);
        self.under_way.drop_unused();
    }
}
