//! The register's entries: what jobs delivered, and how a step finds the entries like its own.
//!
//! Identities, numbers and likenesses are stored as keyed digests, so a copy of the table confirms no guess.

use sqlx::{PgConnection, PgExecutor};
use uuid::Uuid;

use super::{
    Result, Store, Transaction,
    records::{Record, TenantList},
    sealed::{RECEIPT, RECORD},
};
use crate::{
    job::{Job, RegisterKeys, Time},
    paperwork::{Delivered, Numbers, Standing},
    secret::{Location, OpenError},
};

/// Which job delivered an entry, and what the OPCO said. It is stored sealed, so its tags must never change.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Receipt {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) job_id: Vec<u8>,
    /// Tells this job from one that gets its id again after retention.
    #[prost(int64, tag = "2")]
    pub(super) job_created_micros: i64,
    #[prost(uint32, tag = "3")]
    pub(super) step: u32,
    /// The digest of what was sent.
    #[prost(bytes = "vec", tag = "4")]
    pub content: Vec<u8>,
    #[prost(string, optional, tag = "5")]
    pub number: Option<String>,
    /// The OPCO's reply as JSON text, reduced to its status and numbers.
    #[prost(string, tag = "6")]
    pub numbers: String,
    #[prost(int64, tag = "7")]
    pub(super) completed_micros: i64,
    /// The caller's own id for the job.
    #[prost(string, optional, tag = "8")]
    pub reference: Option<String>,
}

impl Receipt {
    pub fn job_id(&self) -> Option<Uuid> {
        Uuid::from_slice(&self.job_id).ok()
    }

    /// Whether the job's present step made this delivery.
    pub fn is_of(&self, job: &Job) -> bool {
        (self.job_id(), self.job_created_micros, self.step as usize)
            == (Some(job.id()), job.created_at().timestamp_micros(), job.step())
    }
}

pub struct Entry {
    pub id: Uuid,
    pub tenant: Uuid,
    /// It is filed under an identity, so a claim that finds it has that identity, and is not merely alike.
    pub has_identity: bool,
    /// More than its row in a list has been read.
    pub has_likeness: bool,
    /// Some read has shown a DECA number, though the one in `record` may have left it out.
    pub has_deca: bool,
    /// None for an entry that is known only from reads.
    pub receipt: Option<Receipt>,
    /// None until a read shows it.
    pub record: Option<Record>,
    /// The OPCO held it by this time.
    pub held_since: Time,
    read_at: Option<Time>,
}

impl Entry {
    pub fn number(&self) -> Option<&str> {
        let read = self.record.as_ref().map(|record| record.number.as_str());
        read.or_else(|| self.receipt.as_ref()?.number.as_deref())
    }

    /// As of the last read.
    pub fn standing(&self) -> Standing {
        Standing::of(self.record.as_ref().and_then(|record| record.etat.as_deref()))
    }

    pub fn was_read_since(&self, time: Time) -> bool {
        self.read_at.is_some_and(|read_at| read_at.timestamp_micros() >= time.timestamp_micros())
    }

    /// Whether a reply or a read has told its state since `time`.
    pub fn is_known_since(&self, time: Time) -> bool {
        self.was_read_since(time)
            || self
                .receipt
                .as_ref()
                .is_some_and(|receipt| receipt.completed_micros >= time.timestamp_micros())
    }
}

#[derive(sqlx::FromRow)]
pub(super) struct EntryRow {
    id: Uuid,
    tenant: Uuid,
    identity: Option<Uuid>,
    likeness: Option<Uuid>,
    deca: Option<Uuid>,
    entered_at: Time,
    sent_at: Option<Time>,
    read_at: Option<Time>,
    receipt: Option<Vec<u8>>,
    record: Option<Vec<u8>>,
}

/// A step's request to be the one that sends its paperwork.
#[derive(Clone)]
pub struct Claim {
    pub identity: Uuid,
    /// The same identity under each key that was merged with the tenant, if it is salted by the tenant.
    merged_identities: Vec<Uuid>,
    pub(super) likenesses: Vec<Uuid>,
    /// How many entries with this identity or likeness were looked at, and found no obstacle. The claim
    /// fails if there are more. None asks for no check, and -1 fails it in any case.
    pub known: Option<i32>,
}

impl Claim {
    pub fn identities(&self) -> Vec<Uuid> {
        [&[self.identity], &self.merged_identities[..]].concat()
    }
}

/// A delivery, sealed and ready to be entered.
#[derive(Clone)]
pub struct NewEntry {
    pub(super) id: Uuid,
    pub(super) job: Uuid,
    pub(super) tenant: Uuid,
    pub(super) identity: Uuid,
    pub(super) alias: Option<Uuid>,
    pub(super) sent_at: Time,
    pub(super) receipt: Vec<u8>,
}

/// Names a step by the request that it came from. Version 0.1.0 kept nothing else of what it delivered,
/// so this is the likeness and the content of the entries made from its jobs.
pub fn request_key(job: &Job, step: usize) -> String {
    let dossier = if step > 0 { Numbers::of(job).numero_interne } else { None };
    ["request ", &hex::encode(&job.history().steps[step].fingerprint), &dossier.unwrap_or_default()].concat()
}

impl Store {
    pub(super) fn digest(&self, tenant: Uuid, purpose: &str, opco: &str, value: &[u8]) -> Uuid {
        Uuid::from_bytes(self.fingerprinter.of(tenant, &[purpose.as_bytes(), opco.as_bytes(), value]))
    }

    fn identity(&self, job: &Job, keys: &RegisterKeys) -> Uuid {
        let salt = if keys.is_local { job.tenant() } else { Uuid::nil() };
        self.digest(salt, "identity", job.opco(), &keys.identity)
    }

    pub(super) fn likeness(&self, tenant: Uuid, opco: &str, likeness: &str) -> Uuid {
        self.digest(tenant, "likeness", opco, likeness.as_bytes())
    }

    /// The claim of the job's present step, with no entry known yet.
    pub fn claim(&self, job: &Job, keys: &RegisterKeys) -> Claim {
        let request = request_key(job, job.step());
        let likenesses = keys.likenesses.iter().chain([&request]);
        let merged = self.cached_settings().merged_with(job.tenant());
        let salts = || [job.tenant()].into_iter().chain(merged.iter().copied());
        let identity = |&salt: &Uuid| self.digest(salt, "identity", job.opco(), &keys.identity);
        let merged_identities = Vec::from_iter(merged.iter().filter(|_| keys.is_local).map(identity));
        Claim {
            identity: self.identity(job, keys),
            likenesses: likenesses
                .flat_map(|likeness| salts().map(move |salt| self.likeness(salt, job.opco(), likeness)))
                .collect(),
            // The claim's statement looks for one identity only, so it must leave the others to the check.
            known: Some(if merged_identities.is_empty() { 0 } else { -1 }),
            merged_identities,
        }
    }

    /// `sent_at` is when the call that delivered it left, or an earlier time if that is not known.
    pub fn new_entry(&self, job: &Job, delivered: Delivered, sent_at: Time, completed_at: Time) -> NewEntry {
        let id = match delivered.call.spec().listed_in.zip(delivered.number.as_ref()) {
            Some((list, number)) => self.entry_id(TenantList::of(job, list), number),
            None => self.digest(job.tenant(), "unnumbered", job.opco(), &delivered.keys.identity),
        };
        self.new_entry_at(id, job, delivered, sent_at, completed_at)
    }

    pub(super) fn new_entry_at(
        &self,
        id: Uuid,
        job: &Job,
        delivered: Delivered,
        sent_at: Time,
        completed_at: Time,
    ) -> NewEntry {
        let Delivered { step, keys, number, numbers, .. } = delivered;
        let (tenant, identity) = (job.tenant(), self.identity(job, &keys));
        let alias = keys.alias.map(|alias| self.likeness(tenant, job.opco(), &alias));
        let receipt = Receipt {
            job_id: job.id().into(),
            job_created_micros: job.created_at().timestamp_micros(),
            step: step as u32,
            content: keys.content,
            number,
            numbers,
            completed_micros: completed_at.timestamp_micros(),
            reference: job.outcome().reference.clone(),
        };
        NewEntry {
            id,
            job: job.id(),
            tenant,
            identity,
            alias,
            sent_at,
            receipt: self.ring.seal_message(RECEIPT.at(id, 0), &receipt),
        }
    }

    /// The other job of the tenant that holds the claim on this identity, if any.
    pub async fn other_claimant(&self, job: &Job, identity: Uuid) -> Result<Option<Uuid>> {
        // A job that has ended has released its claim. One that was deleted by hand has not.
        let claimant = sqlx::query_scalar(
            "WITH orphan AS (
                 DELETE FROM claims c WHERE identity = $1 AND tenant = $2
                 AND NOT EXISTS (SELECT FROM payloads WHERE job_id = c.job_id) RETURNING job_id
             )
             SELECT job_id FROM claims WHERE identity = $1 AND tenant = $2 AND job_id <> $3 EXCEPT TABLE orphan",
        );
        Ok(claimant.bind(identity).bind(job.tenant()).bind(job.id()).fetch_optional(&self.pool).await?)
    }

    /// The entries that a claim is checked against, of any tenant, newest first.
    pub async fn entries_like(&self, claim: &Claim) -> Result<Vec<Entry>> {
        self.entries_by(&claim.identities(), &claim.likenesses).await
    }

    /// The receipt of the job's present step, if its call in doubt turned out to have arrived.
    pub async fn own_receipt(&self, job: &Job) -> Result<Option<Receipt>> {
        let Some(identity) = job.claimed_identity() else { return Ok(None) };
        let mut receipts =
            self.entries_by(&[identity], &[]).await?.into_iter().filter_map(|entry| entry.receipt);
        Ok(receipts.find(|receipt| receipt.is_of(job)))
    }

    async fn entries_by(&self, identities: &[Uuid], likenesses: &[Uuid]) -> Result<Vec<Entry>> {
        let rows = sqlx::query_as(
            "SELECT * FROM register WHERE identity = ANY ($1) UNION ALL SELECT * FROM register WHERE likeness = ANY ($2)
             ORDER BY entered_at DESC",
        );
        self.open_entries(rows.bind(identities).bind(likenesses).fetch_all(&self.pool).await?)
    }

    pub(super) fn open_entries(&self, rows: Vec<EntryRow>) -> Result<Vec<Entry>> {
        let open = |EntryRow {
                        id,
                        tenant,
                        identity,
                        likeness,
                        deca,
                        entered_at,
                        sent_at,
                        read_at,
                        receipt,
                        record,
                    }| {
            // A damaged receipt still shows that something was delivered.
            let is_delivered = receipt.is_some();
            let receipt =
                self.open_if_sound(RECEIPT.at(id, 0), receipt)?.or(is_delivered.then(Receipt::default));
            let record = self.open_if_sound(RECORD.at(id, 0), record)?;
            let (has_identity, has_likeness) = (identity.is_some(), likeness.is_some());
            let (has_deca, held_since) = (deca.is_some(), sent_at.unwrap_or(entered_at));
            Ok(Entry {
                id,
                tenant,
                has_identity,
                has_likeness,
                has_deca,
                receipt,
                record,
                held_since,
                read_at,
            })
        };
        rows.into_iter().map(open).collect()
    }

    /// None for a value that is absent or damaged. One whose key only other replicas have is an error.
    pub(super) fn open_if_sound<M>(&self, location: Location, sealed: Option<Vec<u8>>) -> Result<Option<M>>
    where
        M: prost::Message + Default,
    {
        match sealed.map(|sealed| self.ring.open_message(location, sealed)).transpose() {
            Err(OpenError::Damaged) => Ok(None),
            opened => Ok(opened?),
        }
    }

    /// Deletes up to `limit` entries that were neither sent nor read within `retention`, and says how many.
    pub async fn delete_expired_entries(&self, retention: std::time::Duration, limit: i64) -> Result<u64> {
        // This reads the whole table. That is rare, while an index would tax every delivery.
        let delete = sqlx::query(
            "WITH idle AS (DELETE FROM listings WHERE locked_until < $1)
             DELETE FROM register WHERE id = ANY (ARRAY(
                 SELECT id FROM register WHERE greatest(entered_at, sent_at, read_at) < $1
                 LIMIT $2 FOR UPDATE SKIP LOCKED))",
        );
        Ok(delete.bind(self.now() - retention).bind(limit).execute(&self.pool).await?.rows_affected())
    }
}

impl NewEntry {
    /// Enters it, unless another delivery has its number or a read showed that number before
    /// `not_before`. Says whether it did.
    pub(super) async fn enter_if_free(
        &self,
        executor: impl PgExecutor<'_>,
        not_before: Time,
    ) -> Result<bool> {
        let enter = sqlx::query(
            "INSERT INTO register (id, tenant, identity, sent_at, receipt, likeness, entered_at)
             VALUES ($1, $2, $3, $4, $5, $7, now())
             ON CONFLICT (id) DO UPDATE SET identity = $3, sent_at = $4, receipt = $5, likeness = $7
             WHERE register.sent_at IS NULL AND register.entered_at >= $6",
        );
        let enter = enter.bind(self.id).bind(self.tenant).bind(self.identity).bind(self.sent_at);
        Ok(enter
            .bind(&self.receipt)
            .bind(not_before)
            .bind(self.alias)
            .execute(executor)
            .await?
            .rows_affected()
            > 0)
    }
}

/// Gives the job the claim on the identity that it has noted, unless another job has it. It checks nothing.
pub(super) async fn take_claim(connection: &mut PgConnection, job: &Job) -> Result<()> {
    let take = sqlx::query("INSERT INTO claims VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    take.bind(job.claimed_identity()).bind(job.tenant()).bind(job.id()).execute(connection).await?;
    Ok(())
}

impl Transaction<'_> {
    /// See [`take_claim`].
    pub async fn take_claim(&mut self, job: &Job) -> Result<()> {
        take_claim(&mut self.transaction, job).await
    }

    /// See [`NewEntry::enter_if_free`].
    pub async fn enter_if_free(&mut self, entry: &NewEntry, not_before: Time) -> Result<bool> {
        entry.enter_if_free(&mut *self.transaction, not_before).await
    }

    /// Whether the job's present step has already been entered under the number of `entry`.
    pub async fn is_entry_of(&mut self, entry: &NewEntry, job: &Job) -> Result<bool> {
        let sealed = sqlx::query_scalar("SELECT receipt FROM register WHERE id = $1").bind(entry.id);
        let sealed = sealed.fetch_optional(&mut *self.transaction).await?.flatten();
        Ok(self
            .store
            .open_if_sound(RECEIPT.at(entry.id, 0), sealed)?
            .is_some_and(|receipt: Receipt| receipt.is_of(job)))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::paperwork::InvoiceSummary;

    #[test]
    fn a_receipt_and_a_record_have_their_stored_bytes() {
        let receipt = Receipt {
            job_id: vec![1],
            job_created_micros: 2,
            step: 3,
            content: vec![4],
            number: Some("a".into()),
            numbers: "b".into(),
            completed_micros: 7,
            reference: Some("c".into()),
        };
        assert_eq!(hex::encode(receipt.encode_to_vec()), "0a0101100218032201042a01613201623807420163");
        let row = r#"{"referenceFactureCFA":"d","montantFacture":0.05,"organismeFormation":{"siret":"6"},
            "dossiers":[{"numeroExterneDossier":"e"}],"dateReglement":"f"}"#;
        let record = Record {
            number: "a".into(),
            numbers: "b".into(),
            etat: Some("c".into()),
            invoice: Some(InvoiceSummary::of_row(row)),
            numero_deca: Some("g".into()),
        };
        assert_eq!(
            hex::encode(record.encode_to_vec()),
            "0a01611201621a0163220e0a016410051a01362201652a01662a0167"
        );
    }
}
