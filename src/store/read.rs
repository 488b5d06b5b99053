//! Reading jobs by id, for callers and for workers.

use std::collections::HashMap;

use prost::Message;
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::{
    Result, Store,
    batcher::Statement,
    sealed::{API_KEY, OUTCOME},
};
use crate::{
    job::{CallBody, Header, History, Job, Outcome, StoredState, Time},
    secret::{OpenError, Secret},
};

/// The sealed API key and call body of one step.
pub struct Payload {
    pub(super) step: usize,
    pub(super) api_key: Vec<u8>,
    pub(super) bytes: usize,
    /// None for a large body, which [`Store::unseal`] fetches.
    pub(super) call_body: Option<Vec<u8>>,
}

impl Payload {
    /// How many bytes `Store::unseal` will bring into memory.
    pub fn bytes_to_fetch(&self) -> usize {
        if self.call_body.is_some() { 0 } else { self.bytes }
    }
}

/// A job as a worker needs it.
pub struct Work {
    pub job: Job,
    /// The present step's payload, and later steps' too if the job came from memory. Empty once purged.
    pub payloads: Vec<Payload>,
    /// The replica that claimed the job has lost its lease.
    pub holder_lost: bool,
    /// Why the job's outcome could not be decrypted. `job` then has an empty one.
    pub unreadable: Option<OpenError>,
    settings_version: i64,
}

impl Work {
    /// Removes and returns the present step's payload.
    pub fn take_payload(&mut self) -> Option<Payload> {
        let step = self.job.payload_step();
        let at = self.payloads.iter().position(|payload| payload.step == step)?;
        Some(self.payloads.swap_remove(at))
    }
}

#[derive(Clone, sqlx::FromRow)]
pub struct JobRow {
    pub(super) id: Uuid,
    tenant: Uuid,
    fence: i64,
    created_at: Time,
    due_at: Option<Time>,
    job_type: i16,
    priority: i16,
    holder: Option<Uuid>,
    resumes: Option<Uuid>,
    opco: String,
    #[sqlx(rename = "ledger")]
    history: Vec<u8>,
    outcome: Option<Vec<u8>>,
}

#[derive(Clone, sqlx::FromRow)]
pub struct WorkRow {
    #[sqlx(flatten)]
    job: JobRow,
    holder_lost: bool,
    api_key: Option<Vec<u8>>,
    #[sqlx(rename = "parcel_bytes")]
    call_body_bytes: Option<i32>,
    #[sqlx(rename = "parcel")]
    call_body: Option<Vec<u8>>,
}

pub struct ReadJobs {
    inline_bytes: Option<i32>,
}

impl ReadJobs {
    pub const BARE: Self = Self { inline_bytes: None };
    pub const WITH_PAYLOADS: Self = Self { inline_bytes: Some(32 << 10) };
}

impl Statement for ReadJobs {
    type Row = Uuid;
    type Reply = Option<WorkRow>;

    fn bytes(_: &Uuid) -> usize {
        0
    }

    async fn run(&self, connection: &mut PgConnection, ids: &[Uuid]) -> sqlx::Result<Vec<Option<WorkRow>>> {
        let rows: Vec<WorkRow> = sqlx::query_as("SELECT * FROM read_jobs($1, $2)")
            .bind(ids)
            .bind(self.inline_bytes)
            .fetch_all(connection)
            .await?;
        let by_id: HashMap<_, _> = rows.into_iter().map(|row| (row.job.id, row)).collect();
        Ok(ids.iter().map(|id| by_id.get(id).cloned()).collect())
    }
}

impl Store {
    pub async fn job(&self, id: Uuid) -> Result<Option<Job>> {
        let Some(row) = self.reads.run(id).await.1? else { return Ok(None) };
        match self.decode(row.job)? {
            (job, None) => Ok(Some(job)),
            (_, Some(unreadable)) => Err(unreadable.into()),
        }
    }

    pub async fn fence(&self, id: Uuid) -> Result<Option<i64>> {
        Ok(self.reads.run(id).await.1?.map(|row| row.job.fence))
    }

    /// The fence of each job among `ids`: a cheap way to see which jobs have changed.
    pub async fn fences(&self, ids: &[Uuid]) -> Result<Vec<(Uuid, i64)>> {
        let fences = sqlx::query_as("SELECT id, fence FROM jobs WHERE id = ANY ($1)");
        Ok(fences.bind(ids).fetch_all(&self.pool).await?)
    }

    /// Loads a job for a worker. A copy from memory may be stale, in which case its first write is fenced.
    pub async fn load(&self, id: Uuid) -> Result<Option<Work>> {
        let settings_version = self.cached_settings().version;
        if let Some((job, payloads)) = self.recent_jobs.take(id) {
            return Ok(Some(Work { job, payloads, holder_lost: false, unreadable: None, settings_version }));
        }
        let Some(row) = self.loads.run(id).await.1? else { return Ok(None) };
        let (job, unreadable) = self.decode(row.job)?;
        let payload = row.api_key.zip(row.call_body_bytes).map(|(api_key, bytes)| Payload {
            step: job.payload_step(),
            api_key,
            bytes: bytes as usize,
            call_body: row.call_body,
        });
        Ok(Some(Work {
            job,
            payloads: Vec::from_iter(payload),
            holder_lost: row.holder_lost,
            unreadable,
            settings_version,
        }))
    }

    /// Keeps a composite in memory for its next step, unless its API key may have been replaced.
    pub fn keep_recent(&self, work: &mut Work) {
        let has_next = work.payloads.iter().any(|payload| payload.step == work.job.payload_step());
        if has_next && work.settings_version == self.cached_settings().version {
            self.recent_jobs.put(work.job.clone(), std::mem::take(&mut work.payloads));
        }
    }

    /// Decrypts a step's API key and call body. None if the payload was purged in the meantime.
    pub async fn unseal(&self, id: Uuid, payload: Payload) -> Result<Option<(Secret, CallBody)>> {
        let call_body = match payload.call_body {
            Some(call_body) => Some(call_body),
            None => Box::pin(self.fetch_call_body(id, payload.step)).await?,
        };
        let Some(call_body) = call_body else { return Ok(None) };
        let call_body = self.open_call_body(id, payload.step, call_body)?;
        Ok(Some((self.open_api_key(id, payload.step, payload.api_key)?, call_body)))
    }

    /// The stored body of the job's present step. None if it has been purged.
    pub async fn call_body(&self, job: &Job) -> Result<Option<CallBody>> {
        let (id, step) = (job.id(), job.payload_step());
        let sealed = self.fetch_call_body(id, step).await?;
        Ok(sealed.map(|sealed| self.open_call_body(id, step, sealed)).transpose()?)
    }

    /// The job's API key, without the cost of opening its file.
    pub fn api_key(&self, work: &Work) -> Result<Secret> {
        let payload = work.payloads.first().ok_or(OpenError::Damaged)?;
        self.open_api_key(work.job.id(), payload.step, payload.api_key.clone())
    }

    fn open_api_key(&self, id: Uuid, step: usize, sealed: Vec<u8>) -> Result<Secret> {
        let api_key = self.ring.open(API_KEY.at(id, step), sealed)?;
        Ok(str::from_utf8(&api_key).map_err(|_| OpenError::Damaged)?.into())
    }

    async fn fetch_call_body(&self, id: Uuid, step: usize) -> Result<Option<Vec<u8>>> {
        let mut connection = self.pool.acquire().await?;
        let call_body = sqlx::query_scalar("SELECT parcel FROM payloads WHERE job_id = $1 AND step = $2")
            .bind(id)
            .bind(step as i16)
            .fetch_optional(&mut *connection)
            .await?;
        // Otherwise each pooled connection would keep a buffer the size of its largest file.
        connection.shrink_buffers();
        Ok(call_body)
    }

    /// Decodes a row. If its outcome cannot be decrypted, the job comes without it, and with the error.
    pub(super) fn decode(&self, row: JobRow) -> Result<(Job, Option<OpenError>)> {
        let history = History::decode(&row.history[..]).ok().filter(|history| !history.steps.is_empty());
        let history = history.ok_or(OpenError::Damaged)?;
        let outcome =
            row.outcome.map(|sealed| self.ring.open_message::<Outcome>(OUTCOME.at(row.id, 0), sealed));
        let unreadable = outcome.as_ref().and_then(|outcome| outcome.as_ref().err().copied());
        let header = Header {
            id: row.id,
            tenant: row.tenant,
            opco: row.opco.into(),
            job_type: i32::from(row.job_type).try_into().map_err(|_| OpenError::Damaged)?,
            priority: i32::from(row.priority).try_into().map_err(|_| OpenError::Damaged)?,
            created_at: row.created_at,
            resumes: row.resumes,
        };
        let outcome = outcome.and_then(Result::ok).unwrap_or_default();
        let state =
            StoredState { fence: row.fence, holder: row.holder, due_at: row.due_at, history, outcome };
        let job = Job::restore(header, state);
        Ok((job, unreadable))
    }
}
