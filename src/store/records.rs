//! What reads enter in the register: each dossier and invoice as the OPCO last showed it.

mod by_number;
mod pages;

use std::collections::{BTreeMap, HashMap};

use sqlx::PgExecutor;
use uuid::Uuid;

pub use self::pages::{ListedEntry, Position};
use super::{Entry, Result, Store, Transaction, sealed::RECORD};
use crate::{
    job::{Job, List, Time},
    paperwork::{InvoiceSummary, fields::Fields},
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
    pub fn numero_externe(&self) -> Option<String> {
        Fields::parse(&self.numbers)?.text("numeroExterne")
    }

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
    /// `modified_since` is the listing's filter.
    Listing {
        stamp: i64,
        modified_since: Option<Time>,
    },
    /// `is_news` is whether an entry that no sync has met before raises an event.
    Sync {
        stamp: i64,
        is_news: bool,
    },
}

/// Selects the records that a call in doubt may have created: those that no job delivered, and that no read
/// had shown before the call.
#[derive(Clone, Copy)]
pub struct NewRecords<'a> {
    pub of: TenantList<'a>,
    /// When the call left.
    pub since: Time,
    /// Keeps only those that a listing with this filter, or a narrower one, has shown.
    pub modified_since: Option<Time>,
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

    /// With `likenesses`, only those that have one of them.
    pub async fn new_records(
        &self,
        new: NewRecords<'_>,
        likenesses: Option<&[String]>,
    ) -> Result<Vec<Entry>> {
        let digest = |likeness: &String| self.likeness(new.of.tenant, new.of.opco, likeness);
        let rows = sqlx::query_as(
            "SELECT * FROM register WHERE list = $1 AND sent_at IS NULL AND entered_at >= $2
             AND ($3::timestamptz IS NULL OR changed_since >= $3)
             AND likeness IS NOT NULL AND ($4::uuid[] IS NULL OR likeness = ANY ($4))",
        );
        let likenesses = likenesses.map(|likenesses| Vec::from_iter(likenesses.iter().map(digest)));
        let rows = rows.bind(self.list_id(new.of)).bind(new.since).bind(new.modified_since).bind(likenesses);
        self.open_entries(rows.fetch_all(&self.pool).await?)
    }

    /// Those of the new records that were only listed so far, the likeliest to be recent first.
    pub async fn unread_records(&self, new: NewRecords<'_>, limit: i64) -> Result<Vec<Entry>> {
        let rows = sqlx::query_as(
            "SELECT * FROM register WHERE list = $1 AND sent_at IS NULL AND entered_at >= $2
             AND ($3::timestamptz IS NULL OR changed_since >= $3) AND likeness IS NULL AND record IS NOT NULL
             ORDER BY rank DESC LIMIT $4",
        );
        let rows = rows.bind(self.list_id(new.of)).bind(new.since).bind(new.modified_since).bind(limit);
        self.open_entries(rows.fetch_all(&self.pool).await?)
    }

    /// The entry with this number, if there is one.
    pub async fn entry(&self, of: TenantList<'_>, number: &str) -> Result<Option<Entry>> {
        // PostgreSQL plans `= ANY` anew each time, and this only once.
        let row = sqlx::query_as("SELECT * FROM register WHERE id = $1").bind(self.entry_id(of, number));
        Ok(self.open_entries(row.fetch_all(&self.pool).await?)?.pop())
    }

    /// The entries that have one of these numbers, in any order.
    pub async fn entries(&self, of: TenantList<'_>, numbers: &[&str]) -> Result<Vec<Entry>> {
        let ids = Vec::from_iter(numbers.iter().map(|number| self.entry_id(of, number)));
        let rows = sqlx::query_as("SELECT * FROM register WHERE id = ANY ($1)");
        self.open_entries(rows.bind(ids).fetch_all(&self.pool).await?)
    }

    /// Enters what a read outside a listing showed. The commit does not wait for the disk, since a reading
    /// that a crash loses is only read again.
    pub async fn enter_readings(
        &self,
        of: TenantList<'_>,
        readings: &[Reading],
        read_at: Time,
    ) -> Result<()> {
        self.enter_with(&self.pool, of, readings, read_at, Stamp::None, false).await.map(drop)
    }

    async fn enter_with(
        &self,
        executor: impl PgExecutor<'_>,
        of: TenantList<'_>,
        readings: &[Reading],
        read_at: Time,
        stamp: Stamp,
        is_durable: bool,
    ) -> Result<HashMap<Uuid, Before>> {
        // Without repeats, which one statement cannot take, and in the order in which all writers lock.
        let by_id =
            readings.iter().zip(0..).map(|(one, at)| (self.entry_id(of, &one.record.number), (one, at)));
        let by_id = BTreeMap::from_iter(by_id);
        let (readings, order): (Vec<&Reading>, Vec<i32>) = by_id.values().copied().unzip();
        let seal = |(&id, one): (&Uuid, &&Reading)| self.ring.seal_message(RECORD.at(id, 0), &one.record);
        let likeness = |one: &&Reading| Some(self.likeness(of.tenant, of.opco, one.likeness.as_ref()?));
        let externe = |one: &&Reading| Some(self.number_digest(of, &one.record.numero_externe()?));
        let deca = |one: &&Reading| Some(self.number_digest(of, one.record.numero_deca.as_ref()?));
        let (listing_stamp, changed_since, sync_stamp, is_news) = match stamp {
            Stamp::None => (None, None, None, None),
            Stamp::Listing { stamp, modified_since } => (Some(stamp), modified_since, None, None),
            Stamp::Sync { stamp, is_news } => (None, None, Some(stamp), Some(is_news)),
        };
        // New entries are a microsecond apart, so that `entered_at` keeps the order of the OPCO's list.
        let before: Vec<(Uuid, Option<i64>, Option<Time>)> = sqlx::query_as(
            "WITH entered AS (
                 INSERT INTO register AS old (id, record, likeness, rank, read_at, externe, deca, entered_at, tenant,
                                              list, listing_stamp, listed_at, changed_since, sync_stamp, is_news)
                 SELECT id, record, likeness, rank, read_at, externe, deca,
                        statement_timestamp() + place * interval '1 microsecond', $9, $10, $11, $12, $13, $14, $15
                 FROM unnest($1::uuid[], $2::bytea[], $3::uuid[], $4::integer[], $5::timestamptz[], $6::uuid[],
                             $7::uuid[], $8::integer[]) AS shown (id, record, likeness, rank, read_at, externe, deca, place)
                 WHERE CASE WHEN $16 THEN true ELSE set_config('synchronous_commit', 'off', true) = 'off' END
                 ON CONFLICT (id) DO UPDATE SET list = $10,
                     record = CASE WHEN old.read_at > coalesce(excluded.read_at, '-infinity') THEN old.record
                                   ELSE excluded.record END,
                     read_at = greatest(old.read_at, excluded.read_at),
                     likeness = CASE WHEN old.identity IS NULL THEN coalesce(excluded.likeness, old.likeness)
                                     ELSE old.likeness END,
                     externe = coalesce(excluded.externe, old.externe), deca = coalesce(excluded.deca, old.deca),
                     listing_stamp = coalesce($11, old.listing_stamp), listed_at = greatest($12, old.listed_at),
                     changed_since = greatest($13, old.changed_since),
                     sync_stamp = coalesce($14, old.sync_stamp), is_news = coalesce(old.is_news, $15)
             )
             SELECT id, CASE WHEN $11 IS NULL THEN sync_stamp ELSE listing_stamp END, sent_at
             FROM register WHERE id = ANY ($1)",
        )
        .bind(Vec::from_iter(by_id.keys()))
        .bind(Vec::from_iter(by_id.keys().zip(&readings).map(seal)))
        .bind(Vec::from_iter(readings.iter().map(likeness)))
        .bind(Vec::from_iter(readings.iter().map(|one| one.rank)))
        // A reading with no state gets no time, and so replaces no record that has one.
        .bind(Vec::from_iter(readings.iter().map(|one| one.record.etat.as_ref().map(|_| read_at))))
        .bind(Vec::from_iter(readings.iter().map(externe)))
        .bind(Vec::from_iter(readings.iter().map(deca)))
        .bind(order)
        .bind(of.tenant)
        .bind(self.list_id(of))
        .bind(listing_stamp)
        .bind(listing_stamp.map(|_| read_at))
        .bind(changed_since)
        .bind(sync_stamp)
        .bind(is_news)
        .bind(is_durable)
        .fetch_all(executor)
        .await?;
        Ok(before.into_iter().map(|(id, stamp, sent_at)| (id, Before { stamp, sent_at })).collect())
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
        self.store.enter_with(&mut *self.transaction, of, readings, read_at, stamp, true).await
    }
}
