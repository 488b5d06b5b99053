//! Merging into a tenant what its new API key did as a tenant of its own.
//!
//! Jobs, hooks, polls, claims and the name move. A job keeps its id and its fence, so a call that is out is
//! recorded as usual, and its ticket in Redis, whose tenant only decides its turn.
//!
//! The register's entries and the steps' fingerprints stay as they are: they are digests salted by the
//! tenant, of values that are no longer known. So whoever compares them tries the salt of each merged key
//! too. See [`super::CachedSettings::merged_with`]. Receipts and events also keep the merged key's id.

use sqlx::PgConnection;
use uuid::Uuid;

use super::{Result, Snapshot, Store, TenantList, Transaction, read::JobRow, sealed::SNAPSHOT};
use crate::{
    job::{Job, JobType, TenantHash, Time},
    secret::Secret,
};

impl Store {
    pub(super) async fn has_rows_to_move(&self, tenant: Uuid) -> Result<bool> {
        let has = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM jobs WHERE tenant = $1)
             OR EXISTS (SELECT FROM webhooks WHERE tenant = $1 AND deleted_at IS NULL)
             OR EXISTS (SELECT FROM polls WHERE tenant = $1) OR EXISTS (SELECT FROM claims WHERE tenant = $1)
             OR EXISTS (SELECT FROM tenant_names WHERE tenant = $1)",
        );
        Ok(has.bind(tenant).fetch_one(&self.pool).await?)
    }

    /// The tenant's syncs that have not ended.
    pub async fn open_syncs(&self, tenant: Uuid) -> Result<Vec<Uuid>> {
        let open = "SELECT id FROM jobs WHERE tenant = $1 AND job_type = $2 AND finished_at IS NULL";
        Ok(sqlx::query_scalar(open)
            .bind(tenant)
            .bind(JobType::SyncDiscovery as i16)
            .fetch_all(&self.pool)
            .await?)
    }

    /// Moves to `tenant` whatever its `api_key` still has as a tenant of its own. Returns the new version of
    /// the cached settings, if there was anything.
    pub async fn merge_key(&self, api_key: &Secret, tenant: Uuid) -> Result<Option<i64>> {
        if !self.has_rows_to_move(TenantHash::of(api_key.expose()).tenant()).await? {
            return Ok(None);
        }
        let (mut transaction, version) = self.change_settings().await?;
        self.move_rows(&mut transaction, api_key, tenant).await?;
        transaction.commit().await?;
        Ok(Some(version))
    }

    /// A sync that has not ended is left behind, since a tenant must not have two at one OPCO.
    pub(super) async fn move_rows(
        &self,
        connection: &mut PgConnection,
        api_key: &Secret,
        to: Uuid,
    ) -> Result<()> {
        let key = TenantHash::of(api_key.expose());
        let from = key.tenant();
        let mark = sqlx::query("UPDATE api_keys SET merged = true WHERE id = $1").bind(self.api_key_id(key));
        mark.execute(&mut *connection).await?;
        // Checkpoints, claims, then jobs in order of id: the order in which the other writers lock.
        sqlx::query(
            "WITH moved AS (DELETE FROM syncs WHERE tenant = $1 RETURNING *)
             INSERT INTO syncs AS kept SELECT $2, opco, job_id, knows_dossiers, knows_factures FROM moved
             ON CONFLICT (tenant, opco) DO UPDATE SET knows_dossiers = kept.knows_dossiers OR excluded.knows_dossiers,
                 knows_factures = kept.knows_factures OR excluded.knows_factures",
        )
        .bind(from)
        .bind(to)
        .execute(&mut *connection)
        .await?;
        self.move_claims(connection, from, to).await?;
        sqlx::query(
            "WITH moved AS (
                 UPDATE jobs SET tenant = $2 WHERE id = ANY (ARRAY(
                     SELECT id FROM jobs WHERE tenant = $1 AND (job_type <> $3 OR finished_at IS NOT NULL)
                     ORDER BY id FOR NO KEY UPDATE))
                 RETURNING id
             )
             UPDATE payloads SET tenant = $2 WHERE job_id IN (TABLE moved)",
        )
        .bind(from)
        .bind(to)
        .bind(JobType::SyncDiscovery as i16)
        .execute(&mut *connection)
        .await?;
        for statement in [
            "UPDATE webhooks SET tenant = $2 WHERE tenant = $1",
            "WITH moved AS (DELETE FROM working_keys WHERE tenant = $1 RETURNING opco)
             INSERT INTO working_keys SELECT $2, opco FROM moved ON CONFLICT DO NOTHING",
        ] {
            sqlx::query(statement).bind(from).bind(to).execute(&mut *connection).await?;
        }
        self.move_name(connection, from, to).await?;
        self.move_polls(connection, from, to, api_key).await
    }

    /// Where a job of each tenant claims the same paperwork, the claim goes to the one whose call may have
    /// arrived. The other then waits for it.
    async fn move_claims(&self, connection: &mut PgConnection, from: Uuid, to: Uuid) -> Result<()> {
        let rivals = sqlx::query_as(
            "SELECT j.* FROM claims ours JOIN claims theirs USING (identity)
             JOIN jobs j ON j.id IN (ours.job_id, theirs.job_id) WHERE ours.tenant = $2 AND theirs.tenant = $1",
        );
        let rivals: Vec<JobRow> = rivals.bind(from).bind(to).fetch_all(&mut *connection).await?;
        let rivals = Vec::from_iter(rivals.into_iter().filter_map(|row| Some(self.decode(row).ok()?.0)));
        let is_in_doubt = |job: &Job| job.history().retry.may_have_arrived;
        let yields = |job: &&Job| {
            let has_rival_in_doubt = rivals
                .iter()
                .any(|rival| rival.claimed_identity() == job.claimed_identity() && is_in_doubt(rival));
            !is_in_doubt(job) && (job.holder().is_none() || has_rival_in_doubt)
        };
        sqlx::query(
            "WITH moved AS (DELETE FROM claims WHERE tenant = $1 RETURNING identity, job_id)
             INSERT INTO claims AS kept SELECT identity, $2, job_id FROM moved ORDER BY identity
             ON CONFLICT (identity, tenant) DO UPDATE SET job_id = excluded.job_id WHERE kept.job_id = ANY ($3)",
        )
        .bind(from)
        .bind(to)
        .bind(Vec::from_iter(rivals.iter().filter(yields).map(|job| job.id())))
        .execute(connection)
        .await?;
        Ok(())
    }
}

impl Transaction<'_> {
    /// Takes over what the syncs of a merged key last saw of these numbers, unless the tenant has seen them
    /// since. So each change that straddles the merge is announced once.
    pub async fn adopt_merged_snapshots(&mut self, of: TenantList<'_>, numbers: &[&str]) -> Result<()> {
        let store = self.store;
        for tenant in store.cached_settings().merged_with(of.tenant) {
            let ids = numbers.iter().map(|number| store.entry_id(TenantList { tenant, ..of }, number));
            let taken = sqlx::query_as(
                "UPDATE register r SET sync_stamp = NULL, is_news = NULL, snapshot = NULL FROM register old
                 WHERE r.id = ANY ($1) AND old.id = r.id AND r.is_news IS NOT NULL
                 RETURNING r.id, array_position($1, r.id), r.entered_at, r.read_at, old.is_news, old.snapshot",
            );
            let taken: Vec<(Uuid, i32, Time, Option<Time>, bool, _)> =
                taken.bind(Vec::from_iter(ids)).fetch_all(&mut *self.transaction).await?;
            for (old_id, position, entered_at, read_at, is_news, sealed) in taken {
                let id = store.entry_id(of, numbers[position as usize - 1]);
                let snapshot = store.open_if_sound::<Snapshot>(SNAPSHOT.at(old_id, 0), sealed)?;
                sqlx::query(
                    "INSERT INTO register AS kept (id, tenant, entered_at, is_news, snapshot) VALUES ($1, $2, $3, $4, $5)
                     ON CONFLICT (id) DO UPDATE SET is_news = coalesce(kept.is_news, $4), snapshot = coalesce($5, kept.snapshot)
                     WHERE kept.snapshot IS NULL OR kept.read_at < $6",
                )
                .bind(id)
                .bind(of.tenant)
                .bind(entered_at)
                .bind(is_news)
                .bind(snapshot.map(|snapshot| store.ring.seal_message(SNAPSHOT.at(id, 0), &snapshot)))
                .bind(read_at)
                .execute(&mut *self.transaction)
                .await?;
            }
        }
        Ok(())
    }
}
