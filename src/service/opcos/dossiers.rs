//! A caller's reads of dossiers.

use super::{
    Opcos,
    pages::{FULL_PAGE_BYTES, Page, PageQuery, PageStart, Sender},
    request::{ReadFailure, Request, given_text},
};
use crate::{
    job::{FailureCode, List},
    opco::{DOSSIERS_PER_READ, Dossier, DossierState, ReadError, Row},
    paperwork::{Decimal, Echeance, Standing, normalize::plain_state},
    proto,
    refusal::{Code, Refusal},
    service::{
        Tenant,
        paging::page_size,
        store::{Entry, ListedEntry, Record},
    },
};

#[derive(Clone)]
pub struct DossierQuery {
    /// Empty for all states.
    pub etat: String,
    pub is_full: bool,
}

impl Opcos {
    pub async fn dossiers(
        &self,
        tenant: &Tenant,
        query: &DossierQuery,
        page: &PageQuery,
    ) -> Result<Page<proto::Dossier>, Refusal> {
        let request = Request::new(&self.relay, tenant, &page.opco_id, List::Dossiers, page.no_cache)?;
        let wanted = given_text("etat", &query.etat)?.map(plain_state);
        let is_wanted = |etat: Option<&str>| wanted.is_none() || etat.map(plain_state) == wanted;
        let size = match page_size(page.page_size)? {
            // So that no read is spent on a few dossiers at the end of each page.
            size if query.is_full && size > DOSSIERS_PER_READ => size - size % DOSSIERS_PER_READ,
            size => size,
        };
        let filters = [wanted.as_deref().unwrap_or_default()];
        let start = request.page_start(&page.page_token, &filters).await?;
        let has_state = |listed: &ListedEntry| {
            listed.entry.record.as_ref().is_some_and(|record| is_wanted(record.etat.as_deref()))
        };
        let found = request.listed_entries(start, size + 1, has_state).await?;

        let (mut items, mut bytes) = (Vec::new(), 0);
        for listed in found[..size.min(found.len())].chunks(DOSSIERS_PER_READ) {
            let entries = Vec::from_iter(listed.iter().map(|listed| &listed.entry));
            let given = if query.is_full { request.dossiers(&entries).await? } else { [].into() };
            let numbers = Vec::from_iter(entries.iter().filter_map(|entry| entry.number()));
            let merged = request.merged_entries(&numbers).await?;
            for (entry, record) in entries.iter().filter_map(|&entry| Some((entry, entry.record.as_ref()?))) {
                let listed =
                    basic_message(record, Sender::among([entry].into_iter().chain(&merged), &record.number));
                items.push(
                    match given.iter().find(|dossier| dossier.id().eq_ignore_ascii_case(&record.number)) {
                        Some(dossier) => full_message(dossier, listed),
                        None => listed,
                    },
                );
            }
            bytes += given.iter().map(|dossier| dossier.json.len()).sum::<usize>();
            if bytes >= FULL_PAGE_BYTES {
                break;
            }
        }
        let last = found[..items.len()].last().filter(|_| found.len() > items.len());
        let next_page_token =
            last.map(|last| request.token(PageStart { after: last.position, ..start }, &filters));
        // A whole dossier is read after its row, and may have left the state since.
        items.retain(|dossier| is_wanted(dossier.etat.as_deref()));
        Ok(Page { items, next_page_token: next_page_token.unwrap_or_default(), total_size: start.total_size })
    }

    /// The dossier that has `numero` as any of its three numbers. The register only says which to ask for: it is
    /// the OPCO that gives it to this key, or not.
    pub async fn dossier(
        &self,
        tenant: &Tenant,
        opco_id: &str,
        numero: &str,
        no_cache: bool,
    ) -> Result<proto::Dossier, Refusal> {
        let request = Request::new(&self.relay, tenant, opco_id, List::Dossiers, no_cache)?;
        let numero =
            given_text("numero", numero)?.ok_or_else(|| Refusal::invalid("numero", "is required"))?;
        let numbered = || self.relay.store.dossiers_numbered(request.tenant_list(), numero);
        let mut entries = match self.relay.store.entry(request.tenant_list(), numero).await? {
            Some(entry) => vec![entry],
            None => numbered().await?,
        };
        let asked = likeliest(&entries, numero).unwrap_or(numero).to_owned();
        let mut read = request.dossier(&asked).await;
        let needs_listing = match &read {
            Ok(dossier) => !has_number(&dossier.state, numero),
            // It was asked for as a numeroInterne, which it may not be.
            Err(ReadFailure::Opco(ReadError::Refused(_) | ReadError::Invalid(_) | ReadError::Page(_))) => {
                entries.is_empty()
            }
            Err(_) => false,
        };
        if needs_listing && request.opco.can_list(List::Dossiers) {
            request.listing().await?;
            entries = numbered().await?;
            let listed = likeliest(&entries, numero).ok_or_else(not_found)?;
            if listed != asked {
                read = request.dossier(listed).await;
            }
        }
        let dossier =
            Some(read.map_err(refusal_of_one)?).filter(|dossier| has_number(&dossier.state, numero));
        let dossier = dossier.ok_or_else(not_found)?;
        // A merged key's delivery may be filed under the numeroInterne alone.
        entries.extend(request.merged_entries(&[dossier.id()]).await?);
        let Sender { job_id, reference } = Sender::among(&entries, dossier.id());
        Ok(full_message(&dossier, proto::Dossier { job_id, reference, ..Default::default() }))
    }
}

fn not_found() -> Refusal {
    Refusal::new(Code::NotFound, "The OPCO shows this key no dossier with this number.")
}

/// Some OPCOs answer 400 for a dossier that they do not have.
fn refusal_of_one(failure: ReadFailure) -> Refusal {
    match failure {
        ReadFailure::Opco(ReadError::Refused(failure)) if failure.code() != FailureCode::OpcoForbidden => {
            Refusal::new(Code::NotFound, format!("{} {}", not_found(), failure.message))
        }
        other => other.into(),
    }
}

/// The numeroInterne of the entry that `numero` most likely means. A contract may share its DECA number with its
/// amendments, and then it is the latest that is neither refused nor cancelled.
fn likeliest<'e>(entries: &'e [Entry], numero: &str) -> Option<&'e str> {
    let is_it = |number: Option<&str>| number.is_some_and(|number| number.eq_ignore_ascii_case(numero));
    let likeliest = entries.iter().max_by_key(|entry| {
        let externe = entry.record.as_ref().and_then(Record::numero_externe);
        (
            is_it(entry.number()),
            is_it(externe.as_deref()),
            entry.standing() != Standing::Void,
            entry.held_since,
        )
    });
    likeliest?.number()
}

fn has_number(state: &DossierState, numero: &str) -> bool {
    let others = [&state.numbers.numero_externe, &state.numbers.numero_deca].into_iter().flatten();
    others.chain([&state.numero_interne]).any(|number| number.eq_ignore_ascii_case(numero))
}

fn basic_message(record: &Record, Sender { job_id, reference }: Sender) -> proto::Dossier {
    proto::Dossier {
        numero_interne: record.number.clone(),
        numero_externe: record.numero_externe(),
        numero_deca: record.numero_deca.clone(),
        etat: record.etat.clone(),
        job_id,
        reference,
        ..Default::default()
    }
}

fn full_message(dossier: &Dossier, basic: proto::Dossier) -> proto::Dossier {
    let DossierState { numero_interne, numbers } = dossier.state.clone();
    proto::Dossier {
        numero_interne,
        numero_externe: numbers.numero_externe,
        numero_deca: numbers.numero_deca,
        etat: numbers.etat.or(basic.etat),
        json: Some(dossier.json.clone()),
        commentaire_etat: dossier.commentaire_etat(),
        echeances: dossier.echeances().into_iter().map(echeance_message).collect(),
        ..basic
    }
}

fn echeance_message(echeance: Echeance) -> proto::Echeance {
    let day = |day: Option<chrono::NaiveDate>| day.map(|day| day.to_string());
    let amount = |amount: Option<Decimal>| amount.map(|amount| amount.as_str().to_owned());
    proto::Echeance {
        numero: echeance.numero,
        codification: echeance.codification,
        date_ouverture: day(echeance.date_ouverture),
        date_debut: day(echeance.date_debut),
        date_fin: day(echeance.date_fin),
        montant_total: amount(echeance.montant_total),
        montant_regle: amount(echeance.montant_regle),
        montant_en_cours_instruction: amount(echeance.montant_en_cours_instruction),
        dont_montant_pedagogie: amount(echeance.dont_montant_pedagogie),
        dont_majoration_rqth: amount(echeance.dont_majoration_rqth),
        siret_cfa: echeance.siret_cfa,
    }
}
