//! Compares a dossier or an invoice with its snapshot, and raises an event if it changed.

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{
    job::{Event, Job, List},
    opco::{Dossier, DossierNumbers, DossierState, InvoiceState},
    service::{
        register::Listed,
        store::{PriorState, Reading, Snapshot, Store, StoreError, TenantList, Transaction},
        webhooks::PendingEvents,
    },
};

/// The state of a dossier or an invoice that the OPCO has only received.
const FIRST_ETAT: &str = "TRANSMIS";

/// A dossier or an invoice, as a sync has just read it.
pub trait Observed {
    const LIST: List;
    const ETAT_CHANGED: Event;
    const UPDATED: Event;

    fn number(&self) -> &str;
    fn snapshot(&self) -> Snapshot;
    /// The fields of the event that are specific to this kind.
    fn data(&self) -> impl Serialize;
}

/// A dossier's row in the list, with the full dossier if the OPCO returned it.
pub struct ReadDossier<'a> {
    listed: &'a DossierState,
    whole: Option<&'a Dossier>,
}

impl<'a> ReadDossier<'a> {
    pub fn new(listed: &'a DossierState, given: &'a [Dossier]) -> Self {
        let find = |same: fn(&str, &str) -> bool| {
            given.iter().find(|dossier| same(&dossier.state.numero_interne, &listed.numero_interne))
        };
        Self { listed, whole: find(str::eq).or_else(|| find(str::eq_ignore_ascii_case)) }
    }

    /// Whether the OPCO listed the dossier, and then did not return it in full.
    pub fn is_withheld(&self) -> bool {
        self.whole.is_none()
    }

    /// None if the dossier is withheld.
    pub fn etat_in_full(&self) -> Option<&'a str> {
        self.whole.and(self.field(|numbers| &numbers.etat))
    }

    /// What the register takes from the full dossier, with the numbers that only its row has.
    pub fn reading(&self) -> Option<Reading> {
        let mut whole = self.whole?.clone();
        whole.state.numbers.numero_externe = self.field(|numbers| &numbers.numero_externe).map(str::to_owned);
        whole.state.numbers.numero_deca = self.field(|numbers| &numbers.numero_deca).map(str::to_owned);
        Some(whole.reading(0))
    }

    /// Prefers the full dossier, which was read later, and falls back on the list if it omits the field.
    fn field(&self, pick: fn(&DossierNumbers) -> &Option<String>) -> Option<&'a str> {
        let whole = self.whole.and_then(|whole| pick(&whole.state.numbers).as_deref());
        whole.or(pick(&self.listed.numbers).as_deref())
    }
}

impl Observed for ReadDossier<'_> {
    const LIST: List = List::Dossiers;
    const ETAT_CHANGED: Event = Event::DossierEtatChanged;
    const UPDATED: Event = Event::DossierUpdated;

    fn number(&self) -> &str {
        &self.listed.numero_interne
    }

    fn snapshot(&self) -> Snapshot {
        let etat = self.field(|numbers| &numbers.etat).map(str::to_owned);
        Snapshot { etat, digest: self.whole.map(|whole| digest(&whole.json)) }
    }

    fn data(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Data<'a> {
            numero_interne: &'a str,
            numero_externe: Option<&'a str>,
            numero_deca: Option<&'a str>,
            dossier: Option<&'a RawValue>,
        }
        Data {
            numero_interne: self.number(),
            numero_externe: self.field(|numbers| &numbers.numero_externe),
            numero_deca: self.field(|numbers| &numbers.numero_deca),
            dossier: self.whole.and_then(|whole| serde_json::from_str(&whole.json).ok()),
        }
    }
}

impl Observed for &InvoiceState {
    const LIST: List = List::Factures;
    const ETAT_CHANGED: Event = Event::FactureEtatChanged;
    const UPDATED: Event = Event::FactureUpdated;

    fn number(&self) -> &str {
        &self.numero_interne_facture
    }

    fn snapshot(&self) -> Snapshot {
        // A row with no state is not all that the OPCO has to show.
        Snapshot { etat: self.etat.clone(), digest: self.etat.is_some().then(|| digest(&self.json)) }
    }

    fn data(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Data<'a> {
            numero_interne_facture: &'a str,
            #[serde(rename = "referenceFactureCFA")]
            reference: Option<&'a str>,
            facture: Option<&'a RawValue>,
        }
        Data {
            numero_interne_facture: self.number(),
            reference: self.reference.as_deref(),
            facture: serde_json::from_str(&self.json).ok(),
        }
    }
}

/// A digest of JSON text that ignores whitespace and the order of keys.
fn digest(json: &str) -> Vec<u8> {
    let canonical = serde_json::from_str(json).map(|mut value: Value| {
        value.sort_all_objects();
        value.to_string()
    });
    Sha256::digest(canonical.as_deref().unwrap_or(json)).to_vec()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Changed<'a, T> {
    sync_id: Uuid,
    /// Of the job that sent the paperwork, as is `reference`.
    job_id: Option<Uuid>,
    reference: Option<&'a str>,
    etat: Option<&'a str>,
    previous_etat: Option<&'a str>,
    #[serde(flatten)]
    own: T,
}

/// Updates the snapshots, raises at most one event for each record, and says of each whether it changed.
pub async fn compare<T: Observed>(
    observed: &[T],
    sync: &Job,
    store: &Store,
    transaction: &mut Transaction<'_>,
    events: &mut PendingEvents<'_>,
) -> Result<Vec<bool>, StoreError> {
    let (of, numbers) = (TenantList::of(sync, T::LIST), Vec::from_iter(observed.iter().map(T::number)));
    let ids = Vec::from_iter(numbers.iter().map(|number| store.entry_id(of, number)));
    let mut prior_states = transaction.prior_states(&ids).await?;
    let receipts = transaction.receipts(of, &numbers).await?;
    let (mut renewed, mut changed) = (Vec::new(), Vec::new());
    for ((id, one), receipt) in ids.into_iter().zip(observed).zip(receipts) {
        let mut now = one.snapshot();
        let prior_state = prior_states.remove(&id);
        // A field that the read omits counts as unchanged.
        if let Some(PriorState::Seen(before)) = &prior_state {
            now.etat = now.etat.or_else(|| before.etat.clone());
        }
        let is_decided = now.etat.as_ref().is_some_and(|etat| !etat.eq_ignore_ascii_case(FIRST_ETAT));
        let (event, before) = match prior_state {
            // The tenant sent it through the relay, and is waiting for this answer.
            Some(PriorState::Baseline) if receipt.is_some() && is_decided => (Some(T::ETAT_CHANGED), None),
            None | Some(PriorState::Baseline | PriorState::Unknown) => (None, None),
            Some(PriorState::News) => (Some(T::ETAT_CHANGED), None),
            Some(PriorState::Seen(before)) if before.etat != now.etat => {
                (Some(T::ETAT_CHANGED), Some(before))
            }
            Some(PriorState::Seen(before)) => {
                now.digest = now.digest.or_else(|| before.digest.clone());
                let is_updated = before.digest.is_some() && before.digest != now.digest;
                (is_updated.then_some(T::UPDATED), Some(before))
            }
        };
        if let Some(event) = event {
            // No content has this digest, so what was announced without its content is updated once it is read.
            now.digest.get_or_insert_default();
            let (etat, previous_etat) =
                (now.etat.as_deref(), before.as_ref().and_then(|before| before.etat.as_deref()));
            events.add(event, sync.opco(), || Changed {
                sync_id: sync.id(),
                job_id: receipt.as_ref().and_then(|receipt| receipt.job_id()),
                reference: receipt.as_ref().and_then(|receipt| receipt.reference.as_deref()),
                etat,
                previous_etat,
                own: one.data(),
            });
        }
        changed.push(event.is_some());
        if before.as_ref() != Some(&now) {
            renewed.push((id, now));
        }
    }
    transaction.keep_snapshots(&renewed).await?;
    Ok(changed)
}
