//! Moves what version 0.1.0 stored into the register. SQL alone cannot, since it takes the sealing keys.

use anyhow::ensure;
use prost::Message;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    Result, Store, TenantList, Transaction,
    read::JobRow,
    register::{request_key, take_claim},
    sealed::{CALL_BODY, OLD_SNAPSHOT, SNAPSHOT},
};
use crate::{
    job::{Job, JobType, RegisterKeys, TenantHash},
    paperwork::{self, Delivered, Numbers},
    secret::Location,
};

/// The migration that makes the register. The next one drops the tables that are read here.
pub const REGISTER_MIGRATION: i64 = 4;
const JOBS_PER_PAGE: i64 = 2_000;

/// Whether the database is still that of version 0.1.0.
pub async fn is_needed(connection: &mut PgConnection) -> anyhow::Result<bool> {
    let has_evidence = sqlx::query_scalar("SELECT to_regclass('evidence') IS NOT NULL");
    if !has_evidence.fetch_one(&mut *connection).await? {
        return Ok(false);
    }
    // Such a replica could no longer record the calls that it has out.
    let running = sqlx::query_scalar("SELECT count(*) FROM replicas WHERE lease_until > now()");
    let running: i64 = running.fetch_one(connection).await?;
    ensure!(
        running == 0,
        "{running} replicas of version 0.1.0 still hold a lease. Stop them all, then start this one"
    );
    Ok(true)
}

impl Store {
    pub(super) fn old_snapshot_id(&self, of: TenantList<'_>, number: &str) -> Uuid {
        let parts = ["snapshot", of.opco, of.list.kind().name(), number].map(str::as_bytes);
        Uuid::from_bytes(self.fingerprinter.of(of.tenant, &parts))
    }

    pub(super) async fn fill_register(&self, connection: &mut PgConnection) -> Result<()> {
        let api_keys = sqlx::query_as("SELECT hash, tenant_hash, retired FROM plain_api_keys");
        for (hash, tenant_hash, retired) in api_keys.fetch_all(&mut *connection).await? {
            self.keep_api_key(connection, TenantHash(hash), TenantHash(tenant_hash), retired).await?;
        }
        let mut after = Uuid::nil();
        loop {
            let page =
                sqlx::query_as("SELECT * FROM jobs WHERE id > $1 AND job_type <= $2 ORDER BY id LIMIT $3");
            let page = page.bind(after).bind(JobType::Composite as i16).bind(JOBS_PER_PAGE);
            let page: Vec<JobRow> = page.fetch_all(&mut *connection).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.id;
            // A damaged job says nothing of what it delivered.
            let mut jobs = Vec::from_iter(page.into_iter().filter_map(|row| Some(self.decode(row).ok()?.0)));
            self.enter_completed_steps(connection, &jobs).await?;
            for job in jobs.iter_mut().filter(|job| job.holder().is_some() || job.doubted_call_at().is_some())
            {
                self.claim_doubted_step(connection, job).await?;
            }
            for job in &mut jobs {
                if job.doubt_trusted_server_error() {
                    save_history(connection, job).await?;
                }
            }
        }
    }

    /// Their payloads are gone, so they have no identity. Each gets two entries: one that its request finds,
    /// and one under its number, to which reads give a likeness.
    async fn enter_completed_steps(&self, connection: &mut PgConnection, jobs: &[Job]) -> Result<()> {
        let (mut entries, mut likenesses) = (Vec::new(), Vec::new());
        for job in jobs {
            for (&step, result) in &job.outcome().results {
                let (step, request) = (step as usize, request_key(job, step as usize));
                let keys = RegisterKeys { content: request.clone().into(), ..RegisterKeys::default() };
                let delivered = Delivered::new(step, job.call_of(step), keys, result);
                let (list, sent_at) = (delivered.call.spec().listed_in, job.created_at());
                let by_request = self.digest(job.id(), "request", job.opco(), request.as_bytes());
                entries.push(self.new_entry_at(by_request, job, delivered.clone(), sent_at, sent_at));
                likenesses.push(Some(self.likeness(job.tenant(), job.opco(), &request)));
                if list.is_some() && delivered.number.is_some() {
                    entries.push(self.new_entry(job, delivered, sent_at, sent_at));
                    likenesses.push(None);
                }
            }
        }
        sqlx::query(
            "INSERT INTO register (id, tenant, sent_at, receipt, likeness, entered_at)
             SELECT *, now() FROM unnest($1::uuid[], $2::uuid[], $3::timestamptz[], $4::bytea[], $5::uuid[])
             ON CONFLICT DO NOTHING",
        )
        .bind(Vec::from_iter(entries.iter().map(|entry| entry.id)))
        .bind(Vec::from_iter(entries.iter().map(|entry| entry.tenant)))
        .bind(Vec::from_iter(entries.iter().map(|entry| entry.sent_at)))
        .bind(Vec::from_iter(entries.iter().map(|entry| &entry.receipt[..])))
        .bind(likenesses)
        .execute(connection)
        .await?;
        Ok(())
    }

    /// Makes repeats wait for a step whose call may have arrived, and enters it if it is known to have.
    async fn claim_doubted_step(&self, connection: &mut PgConnection, job: &mut Job) -> Result<()> {
        let stored = sqlx::query_as(
            "SELECT parcel, result FROM payloads LEFT JOIN evidence USING (job_id, step) WHERE job_id = $1 AND step = $2",
        );
        let stored = stored.bind(job.id()).bind(job.step() as i16).fetch_optional(&mut *connection).await?;
        let Some((body, evidence)): Option<(Vec<u8>, Option<Vec<u8>>)> = stored else { return Ok(()) };
        let body = self.open_if_sound(CALL_BODY.at(job.id(), job.step()), Some(body))?;
        let Some(body) = body.and_then(|body| paperwork::prepare(job, &body, || Numbers::of(job)).ok())
        else {
            return Ok(());
        };
        let location = Location { field: "evidence.result", row: job.id(), part: job.step() as i64 };
        if let Some(result) = evidence.and_then(|sealed| self.ring.open(location, sealed).ok()) {
            for delivered in paperwork::delivered(job, &body, &String::from_utf8_lossy(&result)) {
                let entry = self.new_entry(job, delivered, job.created_at(), self.now());
                entry.enter_if_free(&mut *connection, job.created_at()).await?;
            }
        }
        job.note_identity(self.claim(job, &body.keys.unwrap_or_default()).identity);
        take_claim(connection, job).await?;
        save_history(connection, job).await
    }
}

async fn save_history(connection: &mut PgConnection, job: &Job) -> Result<()> {
    let save = sqlx::query("UPDATE jobs SET ledger = $2 WHERE id = $1");
    save.bind(job.id()).bind(job.history().encode_to_vec()).execute(connection).await?;
    Ok(())
}

impl Transaction<'_> {
    /// Moves into the register the snapshots that version 0.1.0 kept for these numbers. They name no
    /// tenant, so only a sync that meets their numbers can.
    pub async fn adopt_snapshots(&mut self, of: TenantList<'_>, numbers: &[&str]) -> Result<()> {
        let store = self.store;
        let old_id = |number: &&str| store.old_snapshot_id(of, number);
        let old = sqlx::query_as(
            "DELETE FROM snapshots WHERE id = ANY ($1) RETURNING id, array_position($1, id), stamp, is_news, content",
        );
        let old: Vec<(Uuid, i32, i64, bool, _)> =
            old.bind(Vec::from_iter(numbers.iter().map(old_id))).fetch_all(&mut *self.transaction).await?;
        for (old_id, position, stamp, is_news, content) in old {
            let id = store.entry_id(of, numbers[position as usize - 1]);
            let snapshot = store.open_if_sound::<super::Snapshot>(OLD_SNAPSHOT.at(old_id, 0), content)?;
            sqlx::query(
                "INSERT INTO register (id, tenant, sync_stamp, is_news, snapshot, entered_at) VALUES ($1, $2, $3, $4, $5, now())
                 ON CONFLICT (id) DO UPDATE SET sync_stamp = $3, is_news = $4, snapshot = $5",
            )
            .bind(id)
            .bind(of.tenant)
            .bind(stamp)
            .bind(is_news)
            .bind(snapshot.map(|snapshot| store.ring.seal_message(SNAPSHOT.at(id, 0), &snapshot)))
            .execute(&mut *self.transaction)
            .await?;
        }
        Ok(())
    }
}
