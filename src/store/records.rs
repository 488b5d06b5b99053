//! What reads enter in the register: each dossier and invoice as the OPCO last showed it.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use super::{Entry, Result, Store, Transaction, sealed::RECORD};
use crate::{
    job::{Job, List, Time},
    paperwork::InvoiceSummary,
};

/// One tenant's dossiers, or its invoices, at one OPCO.
#[derive(Clone, Copy)]
pub struct TenantList<'a> {
    pub tenant: Uuid,
    pub opco: &'a str,
    pub list: List,
}

impl<'a> TenantList<'a> {
    pub fn of(job: &'a Job, list: List) -> Self {
        Self { tenant: job.tenant(), opco: job.opco(), list }
    }
}

/// It is stored sealed, so its tags must never change.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Record {
    /// `numeroInterne` or `numeroInterneFacture`.
    #[prost(string, tag = "1")]
    pub number: String,
    /// Its numbers as JSON text, shaped like the reply to its POST.
    #[prost(string, tag = "2")]
    pub numbers: String,
    #[prost(string, optional, tag = "3")]
    pub etat: Option<String>,
    #[prost(message, optional, tag = "4")]
    pub invoice: Option<InvoiceSummary>,
    #[prost(string, optional, tag = "5")]
    pub numero_deca: Option<String>,
}

impl Record {
    /// A whole dossier may leave out a state or a number that its row in the list had.
    pub fn updated_by(self, later: Self) -> Self {
        let numbers = if later.numbers.len() >= self.numbers.len() { later.numbers } else { self.numbers };
        Self {
            numbers,
            etat: later.etat.or(self.etat),
            numero_deca: later.numero_deca.or(self.numero_deca),
            ..self
        }
    }
}

/// One record, as one read showed it.
pub struct Reading {
    pub record: Record,
    /// None if the read shows too little of it, as a list of dossiers does.
    pub likeness: Option<String>,
    pub rank: i32,
}

/// Marks the entries that one pass over a list has shown, so that the pass can count them.
#[derive(Clone, Copy)]
pub enum Stamp {
    None,
    Listing(i64),
    /// `is_news` is whether an entry that no sync has met before raises an event.
    Sync {
        stamp: i64,
        is_news: bool,
    },
}

/// An entry as it was before a read.
#[derive(Clone, Copy, Default)]
pub struct Before {
    /// Its stamp of the same kind.
    pub stamp: Option<i64>,
    pub sent_at: Option<Time>,
}

impl Store {
    pub(super) fn list_id(&self, of: TenantList<'_>) -> Uuid {
        self.digest(of.tenant, "list", of.opco, of.list.kind().name().as_bytes())
    }

    /// An OPCO may spell one number in another case from one call to the next.
    ///
    /// Numbers that differ only in their last four characters get ids that start alike. OPCOs count upwards,
    /// so a tenant's new entries share a few pages of the index, however large the register is.
    pub fn entry_id(&self, of: TenantList<'_>, number: &str) -> Uuid {
        let number = number.to_lowercase().into_bytes();
        let digest = |part| self.digest(of.tenant, of.list.kind().name(), of.opco, part).into_bytes();
        let mut id = digest(&number);
        id[..4].copy_from_slice(&digest(&number[..number.len().saturating_sub(4)])[12..]);
        Uuid::from_bytes(id)
    }

    /// The records that no job delivered, and that no read had shown before `since`. With `likenesses`,
    /// only those that have one of them.
    pub async fn new_records(
        &self,
        of: TenantList<'_>,
        since: Time,
        likenesses: Option<&[String]>,
    ) -> Result<Vec<Entry>> {
        let digest = |likeness: &String| self.likeness(of.tenant, of.opco, likeness);
        let rows = sqlx::query_as(
            "SELECT * FROM register WHERE list = $1 AND sent_at IS NULL AND entered_at >= $2
             AND likeness IS NOT NULL AND ($3::uuid[] IS NULL OR likeness = ANY ($3))",
        );
        let likenesses = likenesses.map(|likenesses| Vec::from_iter(likenesses.iter().map(digest)));
        self.open_entries(
            rows.bind(self.list_id(of)).bind(since).bind(likenesses).fetch_all(&self.pool).await?,
        )
    }

    /// Those of the new records that were only listed so far, the likeliest to be recent first.
    pub async fn unread_records(&self, of: TenantList<'_>, since: Time, limit: i64) -> Result<Vec<Entry>> {
        let rows = sqlx::query_as(
            "SELECT * FROM register WHERE list = $1 AND sent_at IS NULL AND entered_at >= $2 AND likeness IS NULL AND record IS NOT NULL
             ORDER BY rank DESC LIMIT $3",
        );
        self.open_entries(rows.bind(self.list_id(of)).bind(since).bind(limit).fetch_all(&self.pool).await?)
    }

    /// The entry with this number, if there is one.
    pub async fn entry(&self, of: TenantList<'_>, number: &str) -> Result<Option<Entry>> {
        let rows = sqlx::query_as("SELECT * FROM register WHERE id = $1");
        Ok(self.open_entries(rows.bind(self.entry_id(of, number)).fetch_all(&self.pool).await?)?.pop())
    }
}

impl Transaction<'_> {
    pub fn entry_id(&self, of: TenantList<'_>, number: &str) -> Uuid {
        self.store.entry_id(of, number)
    }

    /// Enters what a read that began at `read_at` showed. Gives the entries that existed before, by id.
    pub async fn enter_readings(
        &mut self,
        of: TenantList<'_>,
        readings: &[Reading],
        read_at: Time,
        stamp: Stamp,
    ) -> Result<HashMap<Uuid, Before>> {
        let store = self.store;
        // Without repeats, which one statement cannot take, and in the order in which all writers lock.
        let by_id =
            BTreeMap::from_iter(readings.iter().map(|one| (store.entry_id(of, &one.record.number), one)));
        let seal = |(&id, one): (&Uuid, &&Reading)| store.ring.seal_message(RECORD.at(id, 0), &one.record);
        let likeness = |one: &&Reading| Some(store.likeness(of.tenant, of.opco, one.likeness.as_ref()?));
        let (listing_stamp, sync_stamp, is_news) = match stamp {
            Stamp::None => (None, None, None),
            Stamp::Listing(stamp) => (Some(stamp), None, None),
            Stamp::Sync { stamp, is_news } => (None, Some(stamp), Some(is_news)),
        };
        let before: Vec<(Uuid, Option<i64>, Option<Time>)> = sqlx::query_as(
            "WITH entered AS (
                 INSERT INTO register AS old (id, record, likeness, rank, read_at, tenant, list, listing_stamp,
                                              sync_stamp, is_news, entered_at)
                 SELECT *, $5, $6, $8, $9, $10, clock_timestamp()
                 FROM unnest($1::uuid[], $2::bytea[], $3::uuid[], $4::integer[], $7::timestamptz[])
                 ON CONFLICT (id) DO UPDATE SET list = $6,
                     record = CASE WHEN old.read_at > coalesce(excluded.read_at, '-infinity') THEN old.record
                                   ELSE excluded.record END,
                     read_at = greatest(old.read_at, excluded.read_at),
                     likeness = CASE WHEN old.identity IS NULL THEN coalesce(excluded.likeness, old.likeness)
                                     ELSE old.likeness END,
                     listing_stamp = coalesce($8, old.listing_stamp),
                     sync_stamp = coalesce($9, old.sync_stamp), is_news = coalesce(old.is_news, $10)
             )
             SELECT id, CASE WHEN $8 IS NULL THEN sync_stamp ELSE listing_stamp END, sent_at
             FROM register WHERE id = ANY ($1)",
        )
        .bind(Vec::from_iter(by_id.keys()))
        .bind(Vec::from_iter(by_id.iter().map(seal)))
        .bind(Vec::from_iter(by_id.values().map(likeness)))
        .bind(Vec::from_iter(by_id.values().map(|one| one.rank)))
        .bind(of.tenant)
        .bind(store.list_id(of))
        // A reading with no state gets no time, and so replaces no record that has one.
        .bind(Vec::from_iter(by_id.values().map(|one| one.record.etat.as_ref().map(|_| read_at))))
        .bind(listing_stamp)
        .bind(sync_stamp)
        .bind(is_news)
        .fetch_all(&mut *self.transaction)
        .await?;
        Ok(before.into_iter().map(|(id, stamp, sent_at)| (id, Before { stamp, sent_at })).collect())
    }
}
