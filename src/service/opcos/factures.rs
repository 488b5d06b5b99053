//! A caller's reads of invoices.

use std::collections::BTreeMap;

use super::{
    Opcos,
    pages::{FULL_PAGE_BYTES, Page, PageQuery, PageStart, Sender},
    request::{Request, given_text},
};
use crate::{
    job::List,
    opco::{InvoiceState, Row},
    paperwork::{Decimal, fields::Fields},
    proto,
    refusal::Refusal,
    service::{
        Tenant,
        paging::{page_size, unknown_token},
        store::{ListedEntry, Position},
    },
};

/// An empty field filters nothing.
#[derive(Clone)]
pub struct FactureQuery {
    pub numero_interne_dossier: String,
    pub numero: String,
}

impl Opcos {
    pub async fn factures(
        &self,
        tenant: &Tenant,
        query: &FactureQuery,
        page: &PageQuery,
    ) -> Result<Page<proto::Facture>, Refusal> {
        let request = Request::new(&self.relay, tenant, &page.opco_id, List::Factures, page.no_cache)?;
        let dossier = given_text("numeroInterneDossier", &query.numero_interne_dossier)?;
        let numero = given_text("numero", &query.numero)?.map(str::to_lowercase);
        let is_wanted = |invoice: &InvoiceState| {
            numero.is_none() || invoice.reference.as_deref().map(str::to_lowercase) == numero
        };
        let size = page_size(page.page_size)?;
        let filters = [dossier.unwrap_or_default(), numero.as_deref().unwrap_or_default()];

        let (start, mut found) = match dossier {
            Some(dossier) => {
                of_dossier(&request, dossier, request.open_token(&page.page_token, &filters)?).await?
            }
            None => {
                let start = request.page_start(&page.page_token, &filters).await?;
                let row = |listed: &ListedEntry| InvoiceState::read(listed.row.as_ref()?);
                let found = request
                    .listed_entries(start, size + 1, |listed| row(listed).is_some_and(|row| is_wanted(&row)));
                (
                    start,
                    found.await?.iter().filter_map(|listed| Some((listed.position, row(listed)?))).collect(),
                )
            }
        };
        found.retain(|(_, invoice)| is_wanted(invoice));

        let mut bytes = 0;
        let fits = |(_, invoice): &&(Position, InvoiceState)| {
            let has_room = bytes < FULL_PAGE_BYTES;
            bytes += invoice.json.len();
            has_room
        };
        let shown = &found[..found.iter().take(size).take_while(fits).count()];
        let numbers = Vec::from_iter(shown.iter().map(|(_, invoice)| invoice.id()));
        let mut entries = self.relay.store.entries(request.tenant_list(), &numbers).await?;
        entries.extend(request.merged_entries(&numbers).await?);
        let items = shown.iter().map(|(_, invoice)| message(invoice, Sender::among(&entries, invoice.id())));
        let last = shown.last().filter(|_| found.len() > shown.len());
        let next_page_token = last.map(|&(after, _)| request.token(PageStart { after, ..start }, &filters));
        Ok(Page {
            items: items.collect(),
            next_page_token: next_page_token.unwrap_or_default(),
            total_size: start.total_size,
        })
    }
}

/// A dossier's invoices from `start` on. The OPCO filters them, which takes one read where a listing takes many.
/// They are put in order of number, so that a page that must read them again neither skips nor repeats.
async fn of_dossier(
    request: &Request<'_>,
    numero_interne: &str,
    start: Option<PageStart>,
) -> Result<(PageStart, Vec<(Position, InvoiceState)>), Refusal> {
    let (store, invoices) = (&request.relay.store, request.invoices_of(numero_interne).await?);
    let in_order =
        BTreeMap::from_iter(invoices.iter().map(|invoice| ((invoice.id().len(), invoice.id()), invoice)));
    let position = |invoice: &InvoiceState| Position {
        id: store.entry_id(request.tenant_list(), invoice.id()),
        ..Position::default()
    };
    let mut found =
        Vec::from_iter(in_order.into_values().map(|invoice| (position(invoice), invoice.clone())));
    let Some(start) = start else {
        let start =
            PageStart { listed_at: store.now(), total_size: found.len() as u32, after: Position::default() };
        return Ok((start, found));
    };
    let last_shown =
        found.iter().position(|(position, _)| position.id == start.after.id).ok_or_else(unknown_token)?;
    Ok((start, found.split_off(last_shown + 1)))
}

fn message(invoice: &InvoiceState, Sender { job_id, reference }: Sender) -> proto::Facture {
    let InvoiceState { numero_interne_facture, reference: numero, etat, json } = invoice.clone();
    let montant = Fields::parse(&json).and_then(|row| Decimal::of_field(&row, "montantFacture"));
    let montant = montant.map(|montant| montant.as_str().to_owned());
    proto::Facture { numero_interne_facture, numero, etat, montant, job_id, reference, json }
}
