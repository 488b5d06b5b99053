//! One caller's request for dossiers or invoices, and the reads that it makes or shares.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    SLOT_TIMEOUT, refusal_for,
    shared::{Answer, Freshness},
    slots::CallerSlots,
};
use crate::{
    job::List,
    opco::{Caller, Dossier, InvoiceState, Opco, ReadError},
    refusal::Refusal,
    service::{
        Relay, Tenant,
        register::{Listing, ReadStop, Reader},
        store::{Entry, TenantList},
    },
};

/// The gap at which a request looks whether another reader has finished its listing.
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const MAX_TEXT_BYTES: usize = 255;

#[derive(Clone)]
pub enum ReadFailure {
    /// What the OPCO answered, or failed to.
    Opco(ReadError),
    Ours(Refusal),
}

impl From<ReadFailure> for Refusal {
    fn from(failure: ReadFailure) -> Self {
        match failure {
            ReadFailure::Opco(error) => refusal_for(&error),
            ReadFailure::Ours(refusal) => refusal,
        }
    }
}

/// A number or a state that a caller gave, trimmed. None if it is blank.
pub fn given_text<'t>(path: &str, text: &'t str) -> Result<Option<&'t str>, Refusal> {
    match text.trim() {
        text if text.len() > MAX_TEXT_BYTES => {
            Err(Refusal::invalid(path, format!("is longer than the limit of {MAX_TEXT_BYTES} bytes")))
        }
        text if text.contains(char::is_control) => Err(Refusal::invalid(path, "holds a control character")),
        text => Ok(Some(text).filter(|text| !text.is_empty())),
    }
}

/// What a read does when it is repeated.
#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    StartsOver,
    /// It goes on from the page that failed, so it ends however many brief 429s it meets.
    CarriesOn,
}

pub struct Request<'a> {
    pub relay: &'a Relay,
    pub opco: &'a Opco,
    list: List,
    tenant: &'a Tenant,
    slots: CallerSlots<'a>,
    freshness: Freshness,
}

impl<'a> Request<'a> {
    pub fn new(
        relay: &'a Relay,
        tenant: &'a Tenant,
        opco_id: &str,
        list: List,
        no_cache: bool,
    ) -> Result<Self, Refusal> {
        let (opco, lane) = relay.opco(opco_id)?;
        let freshness = Freshness { asked_at: relay.store.now(), no_cache };
        Ok(Self { relay, opco, list, tenant, slots: CallerSlots::new(relay, lane, tenant.id()), freshness })
    }

    pub fn tenant_list(&self) -> TenantList<'_> {
        TenantList { tenant: self.tenant.id(), opco: self.opco.id(), list: self.list }
    }

    /// A keyed digest of `parts`, which holds only for this API key and this list.
    pub fn digest(&self, parts: &[&str]) -> Vec<u8> {
        let all = json!([self.tenant.api_key.expose(), self.opco.id(), self.list.kind().name(), parts]);
        self.relay.store.fingerprint(self.tenant.id(), all.to_string().as_bytes())
    }

    pub async fn listing(&self) -> Result<Listing, ReadFailure> {
        if !self.opco.can_list(self.list) {
            return Err(ReadFailure::Opco(ReadError::Unsupported));
        }
        let read = async {
            let reader = self.reader();
            let listing = self
                .persist(Repeat::CarriesOn, || reader.listing_to_show(self.freshness.not_before()))
                .await?;
            // PostgreSQL keeps it, for all replicas.
            Ok(Answer { as_of: listing.began_at, value: listing, bytes: None })
        };
        self.relay.reads.listings.get(self.digest(&[]), self.freshness, read).await
    }

    pub async fn dossier(&self, numero_interne: &str) -> Result<Dossier, ReadFailure> {
        let read = async {
            let (reader, as_of) = (self.reader(), self.relay.store.now());
            let dossier = self.persist(Repeat::StartsOver, || reader.dossier(numero_interne)).await?;
            Ok(Answer { bytes: Some(dossier.json.len()), value: [dossier].into(), as_of })
        };
        let question = self.digest(&["one", numero_interne]);
        Ok(self.relay.reads.dossiers.get(question, self.freshness, read).await?[0].clone())
    }

    /// The whole dossiers of `entries`, as far as the OPCO gives them.
    pub async fn dossiers(&self, entries: &[&Entry]) -> Result<Arc<[Dossier]>, ReadFailure> {
        let read = async {
            let (reader, as_of) = (self.reader(), self.relay.store.now());
            let dossiers = self.persist(Repeat::StartsOver, || reader.dossiers(entries, None)).await?;
            let bytes = Some(dossiers.iter().map(|dossier| dossier.json.len()).sum());
            Ok(Answer { value: dossiers.into(), as_of, bytes })
        };
        let numbers = entries.iter().filter_map(|entry| entry.number());
        let question = self.digest(&Vec::from_iter(["many"].into_iter().chain(numbers)));
        self.relay.reads.dossiers.get(question, self.freshness, read).await
    }

    pub async fn invoices_of(&self, numero_interne: &str) -> Result<Arc<[InvoiceState]>, ReadFailure> {
        let read = async {
            let (reader, as_of) = (self.reader(), self.relay.store.now());
            let invoices = self.persist(Repeat::StartsOver, || reader.invoices_of(numero_interne)).await?;
            let bytes = Some(invoices.iter().map(|invoice| invoice.json.len()).sum());
            Ok(Answer { value: invoices.into(), as_of, bytes })
        };
        self.relay.reads.invoices.get(self.digest(&[numero_interne]), self.freshness, read).await
    }

    fn reader(&self) -> Reader<'_, CallerSlots<'a>> {
        let caller = Caller { api_key: &self.tenant.api_key, slots: &self.slots };
        Reader {
            relay: self.relay,
            opco: self.opco,
            tenant: self.tenant.id(),
            list: self.list,
            caller,
            job: None,
        }
    }

    /// Repeats `read` for a while, as long as it meets another reader's listing or a brief 429.
    async fn persist<T, F>(&self, repeat: Repeat, read: impl Fn() -> F) -> Result<T, ReadFailure>
    where
        F: Future<Output = Result<T, ReadStop>>,
    {
        let deadline = Instant::now() + self.opco.settings().timeout + SLOT_TIMEOUT;
        loop {
            let stop = match read().await {
                Ok(value) => return Ok(value),
                Err(stop) => stop,
            };
            let has_time = Instant::now() < deadline;
            match stop {
                ReadStop::Busy | ReadStop::JobChanged if has_time => {
                    self.slots.check_lane().map_err(ReadFailure::Ours)?;
                    sleep(BUSY_PAUSE).await;
                }
                ReadStop::Busy | ReadStop::JobChanged => {
                    let message = "This list is being read for another request or job. Try again.";
                    return Err(ReadFailure::Ours(Refusal::unavailable(message)));
                }
                ReadStop::Store(error) => return Err(ReadFailure::Ours(error.into())),
                ReadStop::Opco(error @ ReadError::Throttled { retry_after }) => {
                    let may_repeat = has_time || repeat == Repeat::CarriesOn;
                    if !(self.slots.wait_out_throttling(retry_after).await && may_repeat) {
                        return Err(ReadFailure::Opco(error));
                    }
                }
                ReadStop::Opco(error) => {
                    return Err(self
                        .slots
                        .take_refusal()
                        .map_or(ReadFailure::Opco(error), ReadFailure::Ours));
                }
            }
        }
    }
}
