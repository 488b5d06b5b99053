//! Looks for a dossier or a facture whose call had an unknown outcome.

use std::{collections::HashMap, time::Instant};

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::join_all;

use super::{
    Caller, Candidate, DOSSIERS_PER_READ, Dossier, DossierState, Opco, Read, ReadError, SlotSource,
    candidate::{SentDossier, SentInvoice},
    fields::Fields,
    identity::{Identity, Resemblance, cerfa},
    listing::Listing,
};
use crate::job::{Call, Failure, FailureCode, List};

/// Covers any difference between our clock and the OPCO's.
const CLOCK_MARGIN: TimeDelta = TimeDelta::days(1);
const PARALLEL_READS: usize = 4;

pub struct Doubt<'a> {
    pub call: Call,
    pub sent_json: &'a [u8],
    pub sent_at: DateTime<Utc>,
    /// Only a listing that started after this counts.
    pub listed_after: Instant,
}

#[derive(Clone, Debug)]
pub struct Findings {
    /// When the complete listing started.
    pub listed_at: Instant,
    pub candidates: Vec<Candidate>,
}

impl Opco {
    pub fn can_look_up(&self, call: Call) -> bool {
        call.spec().listed_in.is_some_and(|list| self.can_list(list))
    }

    /// After an error, a call with the same `listed_after` carries on where this one stopped.
    pub async fn look_up(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        doubt: &Doubt<'_>,
    ) -> Result<Findings, ReadError> {
        let list =
            doubt.call.spec().listed_in.filter(|&list| self.can_list(list)).ok_or(ReadError::Unsupported)?;
        let sent =
            str::from_utf8(doubt.sent_json).map(str::trim).ok().filter(|sent| Fields::parse(sent).is_some());
        let sent = sent.ok_or_else(|| {
            ReadError::Invalid(Failure::new(
                FailureCode::PayloadUnreadable,
                "What was sent is not a JSON object.",
            ))
        })?;
        // Boxed, to keep this rare path out of every job's future.
        match list {
            List::Dossiers => Box::pin(self.look_up_dossier(caller, doubt, sent)).await,
            List::Factures => Box::pin(self.look_up_invoice(caller, doubt, sent)).await,
        }
    }

    async fn look_up_invoice(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        doubt: &Doubt<'_>,
        sent: &str,
    ) -> Result<Findings, ReadError> {
        let (arrived, shelf) = (Instant::now(), self.invoice_listings.of(caller.tenant));
        let mut shelf = shelf.lock().await;
        let (listing, _) = shelf.open(arrived, doubt.listed_after, None)?;
        while let Some(cursor) = &listing.next {
            if let Err(error) =
                self.invoice_states(caller, cursor).await.and_then(|page| listing.absorb(page))
            {
                return Err(shelf.fail(error));
            }
        }
        let sent = SentInvoice::read(sent);
        let candidates = listing.rows.values().filter_map(|row| sent.candidate(row)).collect();
        Ok(Findings { listed_at: listing.started, candidates })
    }

    async fn look_up_dossier(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        doubt: &Doubt<'_>,
        sent: &str,
    ) -> Result<Findings, ReadError> {
        let sent = SentDossier::read(sent);
        let (mut same, mut unclear) = (Vec::new(), Vec::new());
        let listed_at = {
            let since = self.offers_read(Read::DossierStatesV2).then(|| doubt.sent_at - CLOCK_MARGIN);
            let (arrived, shelf) = (Instant::now(), self.dossier_listings.of(caller.tenant));
            let mut shelf = shelf.lock().await;
            let (listing, identities) = shelf.open(arrived, doubt.listed_after, since)?;
            if let Err(error) = self.list_dossiers(caller, listing, identities).await {
                return Err(shelf.fail(error));
            }
            for (id, state) in &listing.rows {
                match identities.get(id).map_or(Resemblance::Unclear, |held| sent.identity.compare(held)) {
                    Resemblance::Same => same.push(state.clone()),
                    Resemblance::Unclear => unclear.push(state.clone()),
                    Resemblance::Different => {}
                }
            }
            listing.started
        };
        // Contents are not kept, so the likely ones are read again. An unclear one may have filled out.
        let likely = same.iter().chain(unclear.iter().take(DOSSIERS_PER_READ));
        let ids: Vec<_> = likely.map(|state| state.numero_interne.clone()).collect();
        let dossiers = self.dossiers(caller, &ids).await?;
        let held: HashMap<_, _> =
            dossiers.iter().map(|dossier| (&dossier.state.numero_interne, dossier)).collect();
        let candidates = (same.iter().chain(&unclear))
            .filter_map(|state| sent.candidate(state, held.get(&state.numero_interne).copied()))
            .collect();
        Ok(Findings { listed_at, candidates })
    }

    /// Completes the listing, then learns the identity of each dossier that was not seen before.
    async fn list_dossiers(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        listing: &mut Listing<DossierState>,
        identities: &mut HashMap<String, Identity>,
    ) -> Result<(), ReadError> {
        while let Some(cursor) = &listing.next {
            listing.absorb(self.dossier_states(caller, listing.since, cursor).await?)?;
        }
        let is_new = |id: &&String| !identities.contains_key(*id) && !listing.withheld.contains(*id);
        let mut wanted: Vec<_> = listing.rows.keys().filter(is_new).cloned().collect();
        while !wanted.is_empty() {
            let round = wanted.split_off(wanted.len().saturating_sub(DOSSIERS_PER_READ * PARALLEL_READS));
            let reads: Vec<_> =
                round.chunks(DOSSIERS_PER_READ).map(|ids| self.dossiers(caller, ids)).collect();
            let mut outcome = Ok(());
            for (ids, read) in round.chunks(DOSSIERS_PER_READ).zip(join_all(reads).await) {
                let Ok(dossiers) = read.map_err(|error| outcome = Err(error)) else { continue };
                for Dossier { state, json } in dossiers {
                    identities.insert(state.numero_interne, Identity::of(cerfa(&json)));
                }
                listing.withheld.extend(ids.iter().filter(|id| !identities.contains_key(*id)).cloned());
            }
            outcome?;
        }
        Ok(())
    }
}
