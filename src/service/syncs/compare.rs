//! Compares a dossier or an invoice with its snapshot, and raises an event if it changed.

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{
    job::{Event, Job, List},
    opco::{Dossier, DossierNumbers, DossierState, InvoiceState},
    service::{
        store::{PriorState, Snapshot, Store, StoreError, TenantList, Transaction},
        webhooks::PendingEvents,
    },
};

/// A dossier or an invoice, as a sync has just read it.
pub trait Observed {
    const LIST: List;
    const ETAT_CHANGED: Event;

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

    /// Prefers the full dossier, which was read later, and falls back on the list if it omits the field.
    fn field(&self, pick: fn(&DossierNumbers) -> &Option<String>) -> Option<&'a str> {
        let whole = self.whole.and_then(|whole| pick(&whole.state.numbers).as_deref());
        whole.or(pick(&self.listed.numbers).as_deref())
    }
}

impl Observed for ReadDossier<'_> {
    const LIST: List = List::Dossiers;
    const ETAT_CHANGED: Event = Event::DossierEtatChanged;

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

    fn number(&self) -> &str {
        &self.numero_interne_facture
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot { etat: self.etat.clone(), digest: None }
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
    etat: Option<&'a str>,
    previous_etat: Option<&'a str>,
    #[serde(flatten)]
    own: T,
}

/// Updates the snapshots, raises at most one event for each record, and returns how many changed.
pub async fn compare<T: Observed>(
    observed: &[T],
    sync: &Job,
    store: &Store,
    transaction: &mut Transaction<'_>,
    events: &mut PendingEvents<'_>,
) -> Result<u64, StoreError> {
    let ids = Vec::from_iter(
        observed.iter().map(|one| store.entry_id(TenantList::of(sync, T::LIST), one.number())),
    );
    let (mut prior_states, mut renewed, mut changes) = (transaction.prior_states(&ids).await?, Vec::new(), 0);
    for (id, one) in ids.into_iter().zip(observed) {
        let mut now = one.snapshot();
        let prior_state = prior_states.remove(&id);
        // A field that the read omits counts as unchanged.
        if let Some(PriorState::Seen(before)) = &prior_state {
            now.etat = now.etat.or_else(|| before.etat.clone());
        }
        let (event, before) = match prior_state {
            None | Some(PriorState::Baseline) => (None, None),
            Some(PriorState::News) => (Some(T::ETAT_CHANGED), None),
            Some(PriorState::Seen(before)) if before.etat != now.etat => {
                (Some(T::ETAT_CHANGED), Some(before))
            }
            Some(PriorState::Seen(before)) => {
                now.digest = now.digest.or_else(|| before.digest.clone());
                let is_updated = before.digest.is_some() && before.digest != now.digest;
                (is_updated.then_some(Event::DossierUpdated), Some(before))
            }
        };
        if let Some(event) = event {
            let (etat, previous_etat) =
                (now.etat.as_deref(), before.as_ref().and_then(|before| before.etat.as_deref()));
            events.add(event, sync.opco(), || Changed {
                sync_id: sync.id(),
                etat,
                previous_etat,
                own: one.data(),
            });
            changes += 1;
        }
        if before.as_ref() != Some(&now) {
            renewed.push((id, now));
        }
    }
    transaction.keep_snapshots(&renewed).await?;
    Ok(changes)
}
