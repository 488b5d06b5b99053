//! `opcos`, `dossiers`, `dossier` and `factures`: what an OPCO offers and holds.

use serde::Serialize;
use tonic::Status;

use super::{
    args::{Caller, DossierFilter, FactureFilter, ReadOptions},
    error::{Exit, Result},
    output::{Output, PagedTable, fields, is_closed, line, object, progress_bar, table},
    retry::with_retries,
};
use crate::{
    proto::{
        self, Dossier, Echeance, GetDossierRequest, ListDossiersRequest, ListFacturesRequest,
        ListOpcosRequest, Opco, opco_service_client::OpcoServiceClient,
    },
    view::{DossierView, FactureView, OpcoView},
};

const PAGE_SIZE: i32 = 500;
/// Four of the OPCO's reads, so that progress shows and a page stays small.
const FULL_PAGE_SIZE: i32 = 120;

struct Page<T> {
    records: Vec<T>,
    next_token: String,
    /// The size of the OPCO's list, before any filter.
    total: u32,
}

pub async fn opcos(caller: &Caller, out: Output) -> Result<Exit> {
    let mut client = OpcoServiceClient::new(caller.connect().await?);
    let opcos = client.list_opcos(ListOpcosRequest {}).await?.into_inner().opcos;
    if out.json {
        opcos.into_iter().try_for_each(|opco| object(None, OpcoView::from(opco)))?;
    } else {
        let row = |opco: Opco| [opco.id, opco.calls.join(","), opco.reads.join(",")];
        table(["OPCO", "CALLS", "READS"], opcos.into_iter().map(row))?;
    }
    Ok(Exit::Done)
}

pub async fn dossiers(
    filter: DossierFilter,
    read: ReadOptions,
    caller: &Caller,
    out: Output,
) -> Result<Exit> {
    let client = OpcoServiceClient::new(caller.connect().await?);
    let mut request = ListDossiersRequest {
        opco_id: read.opco.clone().unwrap_or_default(),
        etat: filter.etat.unwrap_or_default().to_uppercase(),
        page_size: PAGE_SIZE,
        no_cache: read.no_cache,
        ..Default::default()
    };
    if filter.full {
        request.set_view(proto::DossierView::Full);
        request.page_size = FULL_PAGE_SIZE;
    }
    let fetch = async |page_token| {
        let request = ListDossiersRequest { page_token, ..request.clone() };
        let page = client.clone().list_dossiers(request).await?.into_inner();
        Ok(Page { records: page.dossiers, next_token: page.next_page_token, total: page.total_size })
    };
    let table = PagedTable::new(["INTERNE", "EXTERNE", "DECA", "ETAT", "JOB", "REFERENCE"]);
    let row = |Dossier { numero_interne, numero_externe, numero_deca, etat, job_id, reference, .. }| {
        [Some(numero_interne), numero_externe, numero_deca, etat, job_id, reference]
    };
    print_pages(fetch, DossierView::from, table, row, &read, out).await
}

pub async fn factures(
    filter: FactureFilter,
    read: ReadOptions,
    caller: &Caller,
    out: Output,
) -> Result<Exit> {
    let client = OpcoServiceClient::new(caller.connect().await?);
    let request = ListFacturesRequest {
        opco_id: read.opco.clone().unwrap_or_default(),
        numero_interne_dossier: filter.dossier.unwrap_or_default(),
        numero: filter.numero.unwrap_or_default(),
        page_size: PAGE_SIZE,
        no_cache: read.no_cache,
        ..Default::default()
    };
    let fetch = async |page_token| {
        let request = ListFacturesRequest { page_token, ..request.clone() };
        let page = client.clone().list_factures(request).await?.into_inner();
        Ok(Page { records: page.factures, next_token: page.next_page_token, total: page.total_size })
    };
    let table = PagedTable::new(["INTERNE", "NUMERO", "ETAT", "MONTANT", "JOB", "REFERENCE"]);
    let row = |proto::Facture {
                   numero_interne_facture, numero, etat, montant, job_id, reference, ..
               }| { [Some(numero_interne_facture), numero, etat, montant, job_id, reference] };
    print_pages(fetch, FactureView::from, table, row, &read, out).await
}

/// Holds one page at a time. A page that fails is asked for again, so no record is printed twice.
async fn print_pages<T, View: Serialize, const N: usize>(
    fetch: impl AsyncFn(String) -> Result<Page<T>, Status>,
    view: impl Fn(T) -> View,
    mut table: PagedTable<N>,
    row: impl Fn(T) -> [Option<String>; N],
    read: &ReadOptions,
    out: Output,
) -> Result<Exit> {
    let bar = progress_bar("reading", 0);
    let mut token = String::new();
    loop {
        let page = with_retries(read.retry, async || fetch(token.clone()).await).await?;
        let count = page.records.len() as u64;
        let mut records = page.records.into_iter();
        bar.suspend(|| {
            if out.json {
                records.try_for_each(|record| object(None, view(record)))
            } else {
                table.print(records.map(|record| row(record).map(Option::unwrap_or_default)))
            }
        })?;
        // The OPCO's reads are too scarce to spend on pages that nobody will see.
        if page.next_token.is_empty() || is_closed() {
            return Ok(Exit::Done);
        }
        token = page.next_token;
        bar.set_length(page.total.into());
        bar.inc(count);
    }
}

pub async fn dossier(numero: String, read: ReadOptions, caller: &Caller, out: Output) -> Result<Exit> {
    let mut client = OpcoServiceClient::new(caller.connect().await?);
    let request =
        GetDossierRequest { opco_id: read.opco.unwrap_or_default(), numero, no_cache: read.no_cache };
    let reply = with_retries(read.retry, async || client.get_dossier(request.clone()).await).await?;
    let dossier = reply.into_inner().dossier.unwrap_or_default();
    if out.json {
        object(None, DossierView::from(dossier))?;
        return Ok(Exit::Done);
    }
    fields([
        ("numeroInterne", dossier.numero_interne.as_str()),
        ("numeroExterne", dossier.numero_externe()),
        ("numeroDeca", dossier.numero_deca()),
        ("etat", dossier.etat()),
        ("commentaireEtat", dossier.commentaire_etat()),
        ("job", dossier.job_id()),
        ("reference", dossier.reference()),
    ])?;
    if !dossier.echeances.is_empty() {
        line("")?;
        let header = ["ECHEANCE", "CODIFICATION", "OPENS", "TOTAL", "IN REVIEW", "PAID"];
        table(header, dossier.echeances.into_iter().map(instalment_row))?;
    }
    Ok(Exit::Done)
}

fn instalment_row(echeance: Echeance) -> [String; 6] {
    [
        echeance.numero.map(|numero| numero.to_string()),
        echeance.codification,
        echeance.date_ouverture,
        echeance.montant_total,
        echeance.montant_en_cours_instruction,
        echeance.montant_regle,
    ]
    .map(Option::unwrap_or_default)
}
