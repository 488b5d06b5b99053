//! What each of a tenant's rows tells of the contract that it belongs to.
//!
//! All of that is sealed, and an index would tax every job. So an erasure opens every row of its tenant, a page
//! at a time.

use std::sync::Arc;

use uuid::Uuid;

use crate::{
    job::{Cited, Job, Kind, List, Time},
    paperwork::Numbers,
    secret::OpenError,
    service::store::{
        Result, Store, TenantList,
        read::JobRow,
        receipts::{KeptReceipt, receipt_location},
        records::Record,
        register::Receipt,
        sealed::{RECEIPT, RECORD},
    },
};

const ROWS_PER_PAGE: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Row {
    Job {
        id: Uuid,
        fence: i64,
    },
    Entry(Uuid),
    /// The receipt of a job that retention has deleted.
    Receipt,
}

/// Something by which two rows can be about the same paperwork.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Link {
    /// A `numeroInterne`.
    Dossier(String),
    NumeroExterne(String),
    /// A `numeroInterneFacture`.
    Facture(String),
    /// The digest of a dossier's identity, which its refused and rejected versions share.
    DossierIdentity(Uuid),
    OtherIdentity(Uuid),
    Likeness(Uuid),
}

#[derive(Clone)]
pub struct Trace {
    pub row: Row,
    /// None if the row does not tell.
    pub opco: Option<Arc<str>>,
    /// The job that it comes from, and that job's creation time in microseconds, since an id may be used again.
    pub job: Option<(Uuid, i64)>,
    pub reference: Option<String>,
    /// What the row's own paperwork is known by.
    pub is: Vec<Link>,
    /// What that paperwork refers to.
    pub cites: Vec<Link>,
    /// It is a job that has not ended, or waits to be resolved.
    pub is_open: bool,
    /// For an open job, when it first made a call that may have arrived.
    pub doubted_at: Option<Time>,
    /// For an entry that no job delivered, when a read first showed it.
    pub first_read_at: Option<Time>,
}

impl Trace {
    fn new(row: Row, opco: Option<Arc<str>>) -> Self {
        let (is, cites) = (Vec::new(), Vec::new());
        Self {
            row,
            opco,
            job: None,
            reference: None,
            is,
            cites,
            is_open: false,
            doubted_at: None,
            first_read_at: None,
        }
    }

    /// A job that bills or ends an existing dossier shows that dossier's numbers, and yet only cites it.
    fn add_numbers(&mut self, numbers: Numbers, owns_dossier: bool) {
        let dossier = if owns_dossier { &mut self.is } else { &mut self.cites };
        dossier.extend(numbers.numero_interne.map(Link::Dossier));
        dossier.extend(numbers.numero_externe.map(Link::NumeroExterne));
        self.is.extend(numbers.numero_interne_facture.map(Link::Facture));
    }

    fn add_reply(&mut self, kind: Kind, json: &str) {
        let mut numbers = Numbers::default();
        numbers.learn(kind, json);
        self.add_numbers(numbers, kind == Kind::Dossier);
    }

    fn add_cited(&mut self, cited: Option<Box<Cited>>) {
        let Cited { dossiers, numeros_externes, factures } = *cited.unwrap_or_default();
        self.cites.extend(dossiers.into_iter().map(Link::Dossier));
        self.cites.extend(numeros_externes.into_iter().map(Link::NumeroExterne));
        self.cites.extend(factures.into_iter().map(Link::Facture));
    }

    fn add_identity(&mut self, is_dossier: bool, identity: Uuid) {
        self.is.push(if is_dossier {
            Link::DossierIdentity(identity)
        } else {
            Link::OtherIdentity(identity)
        });
    }
}

#[derive(sqlx::FromRow)]
struct EntryRow {
    id: Uuid,
    tenant: Uuid,
    entered_at: Time,
    identity: Option<Uuid>,
    likeness: Option<Uuid>,
    receipt: Option<Vec<u8>>,
    record: Option<Vec<u8>>,
}

impl Store {
    /// The traces of the tenant's jobs, entries and receipts. `opcos` are the configured ones.
    pub async fn traces(&self, tenants: &[Uuid], opcos: &[&str]) -> Result<Vec<Trace>> {
        // Jobs come first: one that is found to have ended has written all its other rows by then.
        let mut traces = self.job_traces(tenants).await?;
        traces.extend(self.entry_traces(tenants, opcos).await?);
        traces.extend(self.receipt_traces(tenants).await?);
        Ok(traces)
    }

    async fn job_traces(&self, tenants: &[Uuid]) -> Result<Vec<Trace>> {
        let ids = sqlx::query_scalar("SELECT id FROM jobs WHERE tenant = ANY ($1)").bind(tenants);
        let (ids, mut traces): (Vec<Uuid>, _) = (ids.fetch_all(&self.pool).await?, Vec::new());
        for ids in ids.chunks(ROWS_PER_PAGE) {
            let page = sqlx::query_as::<_, JobRow>("SELECT * FROM jobs WHERE id = ANY ($1)").bind(ids);
            for row in page.fetch_all(&self.pool).await? {
                match self.decode(row) {
                    Ok((_, Some(missing @ OpenError::MissingKey(_)))) => return Err(missing.into()),
                    Ok((job, _)) if !job.job_type().is_sync() => traces.push(self.job_trace(&job).await?),
                    _ => {}
                }
            }
        }
        Ok(traces)
    }

    async fn job_trace(&self, job: &Job) -> Result<Trace> {
        let mut trace = Trace::new(Row::Job { id: job.id(), fence: job.fence() }, Some(job.opco().clone()));
        let kind = job.call().spec().kind;
        trace.job = Some((job.id(), job.created_at().timestamp_micros()));
        trace.reference = job.outcome().reference.clone();
        trace.add_numbers(Numbers::of(job), job.history().steps[0].kind() == Kind::Dossier);
        trace.add_cited(job.outcome().cited.clone());
        if let Ok(identity) = Uuid::from_slice(&job.history().retry.identity) {
            trace.add_identity(kind == Kind::Dossier, identity);
        }
        if job.is_done_with_payload() {
            return Ok(trace);
        }
        (trace.is_open, trace.doubted_at) = (true, job.doubted_call_at());
        // A repeat that has made no claim yet is known only by its payload. Other kinds cite their dossier.
        if matches!(kind, Kind::Dossier | Kind::Facture)
            && let Some(keys) = self.call_body(job).await?.and_then(|body| body.keys)
        {
            let claim = self.claim(job, &keys);
            claim
                .identities()
                .into_iter()
                .for_each(|identity| trace.add_identity(kind == Kind::Dossier, identity));
            trace.cites.extend(claim.likenesses.into_iter().map(Link::Likeness));
        }
        Ok(trace)
    }

    pub(super) async fn entry_traces(&self, tenants: &[Uuid], opcos: &[&str]) -> Result<Vec<Trace>> {
        let ids = sqlx::query_scalar("SELECT id FROM register WHERE tenant = ANY ($1)").bind(tenants);
        let (ids, mut traces): (Vec<Uuid>, _) = (ids.fetch_all(&self.pool).await?, Vec::new());
        for ids in ids.chunks(ROWS_PER_PAGE) {
            let page = sqlx::query_as("SELECT * FROM register WHERE id = ANY ($1)").bind(ids);
            for row in page.fetch_all(&self.pool).await? {
                traces.push(self.entry_trace(row, opcos)?);
            }
        }
        Ok(traces)
    }

    fn entry_trace(&self, row: EntryRow, opcos: &[&str]) -> Result<Trace> {
        let EntryRow { id, tenant, entered_at, identity, likeness, receipt, record } = row;
        let receipt: Option<Receipt> = self.open_if_sound(RECEIPT.at(id, 0), receipt)?;
        let record: Option<Record> = self.open_if_sound(RECORD.at(id, 0), record)?;
        // An entry names neither its OPCO nor its list, but its id is a digest of those and its number.
        let number =
            record.as_ref().map(|record| &record.number).or_else(|| receipt.as_ref()?.number.as_ref());
        let lists = opcos
            .iter()
            .flat_map(|&opco| [List::Dossiers, List::Factures].map(|list| TenantList { tenant, opco, list }));
        let place = number.and_then(|number| lists.clone().find(|&of| self.entry_id(of, number) == id));

        let mut trace = Trace::new(Row::Entry(id), place.map(|of| of.opco.into()));
        let kinds = [Kind::Dossier, Kind::Facture]
            .into_iter()
            .filter(|&kind| place.is_none_or(|of| of.list.kind() == kind));
        for kind in kinds.filter(|_| number.is_some()) {
            receipt.iter().for_each(|receipt| trace.add_reply(kind, &receipt.numbers));
            record.iter().for_each(|record| trace.add_reply(kind, &record.numbers));
        }
        if let Some(identity) = identity {
            trace.add_identity(place.is_some_and(|of| of.list == List::Dossiers), identity);
        }
        trace.is.extend(likeness.map(Link::Likeness));
        if let Some(invoice) = record.and_then(|record| record.invoice) {
            trace.cites.extend(invoice.dossiers().iter().cloned().map(Link::NumeroExterne));
        }
        match receipt {
            Some(receipt) => {
                trace.job = receipt.job_id().map(|job| (job, receipt.job_created_micros));
                trace.reference = receipt.reference;
            }
            None => trace.first_read_at = Some(entered_at),
        }
        Ok(trace)
    }

    async fn receipt_traces(&self, tenants: &[Uuid]) -> Result<Vec<Trace>> {
        let ids =
            sqlx::query_scalar("SELECT DISTINCT job_id FROM receipts WHERE tenant = ANY ($1)").bind(tenants);
        let (ids, mut traces): (Vec<Uuid>, _) = (ids.fetch_all(&self.pool).await?, Vec::new());
        for ids in ids.chunks(ROWS_PER_PAGE) {
            let page = sqlx::query_as(
                "SELECT job_id, created_micros, content FROM receipts WHERE job_id = ANY ($1) AND tenant = ANY ($2)",
            );
            for (id, created, sealed) in page.bind(ids).bind(tenants).fetch_all(&self.pool).await? {
                let kept = self.open_if_sound(receipt_location(id, created), sealed)?;
                traces.extend(kept.map(|kept| Trace { job: Some((id, created)), ..receipt_trace(kept) }));
            }
        }
        Ok(traces)
    }
}

fn receipt_trace(KeptReceipt { receipt, cited, dossier_identity }: KeptReceipt) -> Trace {
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let mut trace = Trace::new(Row::Receipt, Some(receipt.opco_id.into()));
    trace.reference = given(receipt.reference);
    trace.add_cited(cited);
    trace.is.extend(Uuid::from_slice(&dossier_identity).map(Link::DossierIdentity));
    let shown = receipt.numbers.unwrap_or_default();
    let numbers = Numbers {
        numero_interne: given(shown.numero_interne),
        numero_externe: given(shown.numero_externe),
        numero_interne_facture: given(shown.numero_interne_facture),
        ..Numbers::default()
    };
    trace.add_numbers(numbers, receipt.steps.iter().any(|step| step.name == Kind::Dossier.name()));
    trace
}
