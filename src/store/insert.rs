//! Inserting a new job, and rolling it back if it cannot be added to its lane.

use prost::Message;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{Payload, Result, Store, Transaction, batcher::Statement, sealed::API_KEY};
use crate::{
    job::{CallBody, Job},
    secret::Secret,
};

/// A job with its payloads sealed, ready to be inserted.
pub struct NewJob {
    job: Job,
    history: Vec<u8>,
    outcome: Option<Vec<u8>>,
    reference: Option<Uuid>,
    payloads: Vec<Payload>,
}

impl NewJob {
    pub fn job(&self) -> &Job {
        &self.job
    }
}

pub enum Inserted {
    Created,
    /// A job has this id already. That job is now pinned: see [`Store::pin`].
    Exists {
        stored: Box<Job>,
        new: Box<NewJob>,
    },
    /// The job that this one resumes was already resumed by the job with this id.
    ResumedBy(Uuid),
}

pub struct InsertJobs;

impl Statement for InsertJobs {
    type Row = Box<NewJob>;
    type Reply = bool;

    fn bytes(new: &Box<NewJob>) -> usize {
        new.payloads.iter().map(|payload| payload.bytes).sum()
    }

    async fn run(&self, connection: &mut PgConnection, rows: &[Box<NewJob>]) -> sqlx::Result<Vec<bool>> {
        // Rows are locked in order of id, so that two batches with the same ids cannot deadlock.
        let mut sorted: Vec<&NewJob> = rows.iter().map(Box::as_ref).collect();
        sorted.sort_by_key(|new| new.job.id());
        let jobs = || sorted.iter().map(|new| &new.job);
        let payloads =
            || (1i32..).zip(&sorted).flat_map(|(at, new)| new.payloads.iter().map(move |p| (at, p)));
        let added: Vec<i64> = sqlx::query_scalar(
            "SELECT insert_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)",
        )
        .bind(Vec::from_iter(jobs().map(|job| job.id())))
        .bind(Vec::from_iter(jobs().map(|job| job.tenant())))
        .bind(Vec::from_iter(jobs().map(|job| job.fence())))
        .bind(Vec::from_iter(jobs().map(|job| job.created_at())))
        .bind(Vec::from_iter(jobs().map(|job| job.job_type() as i16)))
        .bind(Vec::from_iter(jobs().map(|job| job.priority() as i16)))
        .bind(Vec::from_iter(jobs().map(|job| job.payload_step() as i16)))
        .bind(Vec::from_iter(jobs().map(|job| job.resumes())))
        .bind(Vec::from_iter(jobs().map(|job| &**job.opco())))
        .bind(Vec::from_iter(sorted.iter().map(|new| &new.history[..])))
        .bind(Vec::from_iter(sorted.iter().map(|new| new.outcome.as_deref())))
        .bind(Vec::from_iter(payloads().map(|(at, _)| at)))
        .bind(Vec::from_iter(payloads().map(|(_, payload)| payload.step as i16)))
        .bind(Vec::from_iter(payloads().map(|(_, payload)| &payload.api_key[..])))
        .bind(Vec::from_iter(payloads().map(|(_, payload)| payload.call_body.as_deref())))
        .bind(Vec::from_iter(sorted.iter().map(|new| new.reference)))
        .fetch_one(connection)
        .await?;
        Ok(rows.iter().map(|new| added.contains(&new.job.fence())).collect())
    }
}

impl Store {
    /// Seals a job for insertion. Each call body comes with the index of its step.
    pub fn seal(&self, job: Job, api_key: &Secret, call_bodies: Vec<(usize, CallBody)>) -> Box<NewJob> {
        let seal = |(step, call_body): (usize, CallBody)| {
            let call_body = self.seal_call_body(job.id(), step, call_body);
            let api_key = self.ring.seal(API_KEY.at(job.id(), step), api_key.expose().as_bytes());
            Payload { step, api_key, bytes: call_body.len(), call_body: Some(call_body) }
        };
        let payloads = call_bodies.into_iter().map(seal).collect();
        Box::new(NewJob {
            history: job.history().encode_to_vec(),
            outcome: self.seal_outcome(&job),
            reference: job.reference().map(|reference| self.reference_digest(reference)),
            payloads,
            job,
        })
    }

    pub async fn insert(&self, mut new: Box<NewJob>) -> Result<Inserted> {
        loop {
            let added;
            (new, added) = self.inserts.run(new).await;
            if added? {
                self.recent_jobs.put(new.job, new.payloads);
                return Ok(Inserted::Created);
            }
            if let Some(stored) = Box::pin(self.pin(new.job.id())).await? {
                // The row is our own if the statement was repeated after its reply was lost.
                let is_ours = stored.fence() == new.job.fence();
                return Ok(if is_ours {
                    Inserted::Created
                } else {
                    Inserted::Exists { stored: stored.into(), new }
                });
            }
            let rival = sqlx::query_scalar("SELECT id FROM jobs WHERE resumes = $1 AND id <> $2")
                .bind(new.job.resumes())
                .bind(new.job.id())
                .fetch_optional(&self.pool);
            if let Some(rival) = Box::pin(rival).await? {
                return Ok(Inserted::ResumedBy(rival));
            }
            // The conflicting row has since been rolled back, so the insert is tried again.
        }
    }

    /// Reads a job and protects it from [`Self::roll_back`], since a duplicate request is about to be told
    /// that it exists.
    pub async fn pin(&self, id: Uuid) -> Result<Option<Job>> {
        let pin = "WITH pin AS (UPDATE jobs SET pinned = true WHERE id = $1 AND NOT pinned RETURNING id)
                   SELECT EXISTS (SELECT FROM pin) OR EXISTS (SELECT FROM jobs WHERE id = $1 AND pinned)";
        while !sqlx::query_scalar::<_, bool>(pin).bind(id).fetch_one(&self.pool).await? {
            // Either there is no row, or another request pinned it while this one waited.
            if self.job(id).await?.is_none() {
                return Ok(None);
            }
        }
        self.job(id).await
    }

    /// Deletes a job that was neither written nor pinned since its insert. Returns whether it did.
    pub async fn roll_back(&self, id: Uuid, fence: i64) -> Result<bool> {
        self.recent_jobs.take(id);
        let deleted = sqlx::query_scalar(
            "WITH job AS (DELETE FROM jobs WHERE id = $1 AND fence = $2 AND NOT pinned RETURNING id),
                  purged AS (DELETE FROM payloads WHERE job_id = (SELECT id FROM job))
             SELECT EXISTS (SELECT FROM job)",
        );
        Ok(deleted.bind(id).bind(fence).fetch_one(&self.pool).await?)
    }
}

impl Transaction<'_> {
    /// Gives the payloads of `new` to the stored job with its id, which has purged its own.
    pub async fn insert_payloads(&mut self, new: &NewJob) -> Result<()> {
        for payload in &new.payloads {
            let insert = sqlx::query("INSERT INTO payloads VALUES ($1, $2, $3, $4, $5)").bind(new.job.id());
            let insert = insert.bind(new.job.tenant()).bind(payload.step as i16).bind(&payload.api_key);
            insert.bind(&payload.call_body).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }
}
