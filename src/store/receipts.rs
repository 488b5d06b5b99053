//! The receipts of jobs that retention has deleted.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{FromRow, Row};
use uuid::Uuid;

use crate::{
    job::{Cited, FailureCode, Job, Kind, Time},
    proto::Receipt,
    secret::{Location, OpenError},
    service::store::{Result, Store, StoreError, read::JobRow, sealed::JOB_RECEIPT},
};

/// It is stored sealed, so its tags must never change.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct KeptReceipt {
    #[prost(message, required, tag = "1")]
    pub receipt: Receipt,
    #[prost(message, optional, boxed, tag = "2")]
    pub cited: Option<Box<Cited>>,
    /// Set for a dossier that was claimed and not delivered, which has no number for an erasure to find it by.
    #[prost(bytes = "vec", tag = "3")]
    pub dossier_identity: Vec<u8>,
}

impl KeptReceipt {
    fn new(job: &Job, receipt: Receipt) -> Self {
        let is_dossier = job.call().spec().kind == Kind::Dossier;
        let dossier_identity = if is_dossier { job.history().retry.identity.clone() } else { Vec::new() };
        Self { receipt, cited: job.outcome().cited.clone(), dossier_identity }
    }
}

struct NewReceipt {
    job_id: Uuid,
    created_micros: i64,
    tenant: Uuid,
    finished_at: Time,
    reference: Option<Uuid>,
    content: Vec<u8>,
}

pub fn receipt_location(job_id: Uuid, created_micros: i64) -> Location {
    Location { part: created_micros, ..JOB_RECEIPT.at(job_id, 0) }
}

impl Store {
    /// Deletes up to `limit` jobs that ended more than `retention` ago, keeps their receipts in the same
    /// transaction, and returns how many. A job that failed with `OUTCOME_UNKNOWN` stays until it is resolved.
    pub async fn delete_expired(
        &self,
        retention: Duration,
        limit: i64,
        receipt_of: impl Fn(&Job) -> Option<Receipt>,
    ) -> Result<u64> {
        let mut transaction = self.begin().await?;
        let delete = sqlx::query(
            "DELETE FROM jobs WHERE id = ANY (ARRAY(
                 SELECT id FROM jobs
                 WHERE created_at < $1 AND finished_at < $1 AND error_code IS DISTINCT FROM $2
                 ORDER BY created_at LIMIT $3 FOR UPDATE SKIP LOCKED))
             RETURNING *",
        );
        let delete = delete.bind(self.now() - retention).bind(FailureCode::OutcomeUnknown.name()).bind(limit);
        // Streamed, since a job holds the OPCO's whole replies and may be far larger than its receipt.
        let (mut rows, mut deleted, mut receipts) =
            (delete.fetch(&mut *transaction.transaction), 0, Vec::new());
        while let Some(row) = rows.try_next().await? {
            deleted += 1;
            let job = match self.decode(JobRow::from_row(&row)?) {
                Ok((_, Some(missing @ OpenError::MissingKey(_)))) => return Err(missing.into()),
                Ok((job, _)) => job,
                // Nothing can be told of such a job, and it must not hold up retention.
                Err(StoreError::Sealed(OpenError::Damaged)) => continue,
                Err(error) => return Err(error),
            };
            let Some(receipt) = receipt_of(&job) else { continue };
            let kept = KeptReceipt::new(&job, receipt);
            let (job_id, created_micros) = (job.id(), job.created_at().timestamp_micros());
            receipts.push(NewReceipt {
                job_id,
                created_micros,
                tenant: job.tenant(),
                finished_at: row.try_get("finished_at")?,
                reference: row.try_get("reference")?,
                content: self.ring.seal_message(receipt_location(job_id, created_micros), &kept),
            });
        }
        drop(rows);
        if !receipts.is_empty() {
            sqlx::query(
                "INSERT INTO receipts (job_id, created_micros, tenant, finished_at, reference, content)
                 SELECT * FROM unnest($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            )
            .bind(Vec::from_iter(receipts.iter().map(|receipt| receipt.job_id)))
            .bind(Vec::from_iter(receipts.iter().map(|receipt| receipt.created_micros)))
            .bind(Vec::from_iter(receipts.iter().map(|receipt| receipt.tenant)))
            .bind(Vec::from_iter(receipts.iter().map(|receipt| receipt.finished_at)))
            .bind(Vec::from_iter(receipts.iter().map(|receipt| receipt.reference)))
            .bind(Vec::from_iter(receipts.iter().map(|receipt| &receipt.content[..])))
            .execute(&mut *transaction.transaction)
            .await?;
        }
        transaction.commit(&[]).await?;
        Ok(deleted)
    }

    /// The receipts of deleted jobs that had this id, newest first. With no `tenant`, they may be any tenant's.
    pub async fn receipts(&self, job_id: Uuid, tenant: Option<Uuid>) -> Result<Vec<Receipt>> {
        let rows = sqlx::query_as(
            "SELECT created_micros, tenant, content FROM receipts WHERE job_id = $1 ORDER BY created_micros DESC",
        );
        let rows: Vec<(i64, Uuid, Vec<u8>)> = rows.bind(job_id).fetch_all(&self.pool).await?;
        let settings = self.cached_settings();
        rows.into_iter()
            .filter(|(_, owner, _)| tenant.is_none_or(|tenant| tenant == settings.surviving_tenant(*owner)))
            .map(|(micros, _, content)| {
                Ok(self.ring.open_message::<KeptReceipt>(receipt_location(job_id, micros), content)?.receipt)
            })
            .collect()
    }

    /// Deletes up to `limit` receipts of jobs that ended more than `retention` ago, and returns how many.
    pub async fn delete_expired_receipts(&self, retention: Duration, limit: i64) -> Result<u64> {
        let delete = sqlx::query(
            "DELETE FROM receipts WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM receipts WHERE finished_at < $1 ORDER BY finished_at LIMIT $2 FOR UPDATE SKIP LOCKED))",
        );
        Ok(delete.bind(self.now() - retention).bind(limit).execute(&self.pool).await?.rows_affected())
    }
}
