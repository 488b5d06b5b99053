//! Deleting a tenant's rows. Each step can be repeated, and deletes what leads to other rows after those.

use sqlx::{AssertSqlSafe, PgConnection, PgExecutor};
use uuid::Uuid;

use super::Erased;
use crate::{
    job::TenantHash,
    secret::Secret,
    service::store::{Result, Store},
};

/// The tables that have a `tenant` column, and whose rows are not counted.
const OTHER_TABLES: [&str; 8] =
    ["payloads", "claims", "listings", "invoice_rows", "polls", "syncs", "working_keys", "tenant_names"];
/// A group commit that has one of these jobs waits for their deletion, with other tenants' jobs in it.
const OPEN_JOBS_PER_BATCH: usize = 100;

impl Store {
    pub(in crate::service::store) async fn load_deletions(
        &self,
        connection: &mut PgConnection,
    ) -> sqlx::Result<()> {
        let tenants = sqlx::query_scalar("SELECT tenant FROM tenant_deletions").fetch_all(connection).await?;
        self.activity.set_deletions(tenants);
        Ok(())
    }

    pub(in crate::service::store) async fn is_any_being_deleted(
        &self,
        executor: impl PgExecutor<'_>,
        keys: [TenantHash; 2],
    ) -> Result<bool> {
        let is = sqlx::query_scalar("SELECT EXISTS (SELECT FROM tenant_deletions WHERE tenant = ANY ($1))");
        Ok(is.bind(keys.map(|key| key.tenant())).fetch_one(executor).await?)
    }

    /// Marks the tenant of `api_key` as being deleted, and stops its hooks. Returns the hash of every key that
    /// it has had, and the new version of the cached settings. None if the key is retired.
    pub async fn begin_deletion(&self, api_key: &Secret) -> Result<Option<(Vec<TenantHash>, i64)>> {
        let (mut change, version) = self.change_settings().await?;
        let (key, known) = (TenantHash::of(api_key.expose()), self.load_api_keys(&mut change).await?);
        let keys = match known.get(&key) {
            Some(row) if row.is_retired => return Ok(None),
            Some(row) => {
                known.iter().filter(|(_, other)| other.tenant == row.tenant).map(|(&key, _)| key).collect()
            }
            None => vec![key],
        };
        sqlx::query(
            "WITH marked AS (INSERT INTO tenant_deletions SELECT unnest($1::uuid[]), $2 ON CONFLICT DO NOTHING)
             UPDATE webhooks SET deleted_at = now(), target = NULL WHERE tenant = ANY ($1) AND deleted_at IS NULL",
        )
        .bind(Vec::from_iter(keys.iter().map(TenantHash::tenant)))
        .bind(version)
        .execute(&mut *change)
        .await?;
        change.commit().await?;
        Ok(Some((keys, version)))
    }

    /// Records that `replica` has no work of `tenants` left, as of this version of the cached settings. A
    /// later deletion of the same tenant is not covered.
    pub async fn report_drained(&self, replica: Uuid, tenants: &[Uuid], version: i64) -> Result<()> {
        let report = sqlx::query(
            "UPDATE tenant_deletions SET drained = drained || $1
             WHERE tenant = ANY ($2) AND version <= $3 AND $1 <> ALL (drained)",
        );
        report.bind(replica).bind(tenants).bind(version).execute(&self.pool).await?;
        Ok(())
    }

    /// Whether every replica with a live lease has reported that.
    pub async fn is_drained(&self, tenants: &[Uuid]) -> Result<bool> {
        let is = sqlx::query_scalar(
            "SELECT NOT EXISTS (SELECT FROM tenant_deletions d, replicas r
                                WHERE d.tenant = ANY ($1) AND r.lease_until > now() AND r.id <> ALL (d.drained))",
        );
        Ok(is.bind(tenants).fetch_one(&self.pool).await?)
    }

    /// Deletes the jobs that still have a payload, but for those that are being written. Returns how many.
    pub async fn delete_open_jobs(&self, tenants: &[Uuid]) -> Result<u64> {
        let ids = sqlx::query_scalar("SELECT DISTINCT job_id FROM payloads WHERE tenant = ANY ($1)");
        let (ids, mut deleted): (Vec<Uuid>, _) = (ids.bind(tenants).fetch_all(&self.pool).await?, 0);
        for batch in ids.chunks(OPEN_JOBS_PER_BATCH) {
            let delete = sqlx::query_scalar::<_, i64>(
                "WITH deleted AS (
                     DELETE FROM jobs WHERE id = ANY (ARRAY(SELECT id FROM jobs WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED))
                     RETURNING id
                 ), purged AS (DELETE FROM payloads WHERE job_id = ANY (ARRAY(TABLE deleted)))
                 SELECT count(*) FROM deleted",
            );
            deleted += delete.bind(batch).fetch_one(&self.pool).await? as u64;
        }
        Ok(deleted)
    }

    /// Deletes all but the tenant's hooks, keys and mark. `opcos` are the configured ones.
    pub async fn delete_tenant_rows(&self, tenants: &[Uuid], opcos: &[&str]) -> Result<Erased> {
        // Two tables name no tenant, and have ids that are digests of the tenant and the OPCO.
        let synced = sqlx::query_scalar(
            "SELECT opco FROM syncs WHERE tenant = ANY ($1) UNION SELECT unnest($2::text[])",
        );
        let opcos: Vec<String> = synced.bind(tenants).bind(opcos).fetch_all(&self.pool).await?;
        let opcos = Vec::from_iter(opcos.iter().map(String::as_str));
        let polls =
            tenants.iter().flat_map(|&tenant| opcos.iter().map(move |opco| self.poll_id(tenant, opco)));
        let expiries =
            sqlx::query("DELETE FROM key_expiries WHERE id = ANY ($1)").bind(Vec::from_iter(polls));
        expiries.execute(&self.pool).await?;
        if sqlx::query_scalar("SELECT EXISTS (SELECT FROM snapshots)").fetch_one(&self.pool).await? {
            let entries = self.entry_traces(tenants, &opcos).await?;
            self.delete_old_snapshots(
                &self.pool,
                tenants,
                &opcos,
                &Vec::from_iter(entries.iter().flat_map(|entry| &entry.is)),
            )
            .await?;
        }

        let delete = async |table| {
            let delete = sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE tenant = ANY ($1)")));
            delete.bind(tenants).execute(&self.pool).await.map(|deleted| deleted.rows_affected())
        };
        let erased = Erased {
            jobs: delete("jobs").await?,
            entries: delete("register").await?,
            receipts: delete("receipts").await?,
            events: self.delete_events(&self.pool, &self.event_ids(tenants).await?).await?,
        };
        for table in OTHER_TABLES {
            delete(table).await?;
        }
        // A tenant that has snapshots has a checkpoint, so with no checkpoint left they are nobody's.
        sqlx::query("DELETE FROM snapshots WHERE NOT EXISTS (SELECT FROM syncs)").execute(&self.pool).await?;
        Ok(erased)
    }

    /// Forgets the tenant's hooks and keys, and that it was being deleted. Returns the new version of the cached
    /// settings.
    pub async fn finish_deletion(&self, keys: &[TenantHash]) -> Result<i64> {
        let (mut change, version) = self.change_settings().await?;
        sqlx::query(
            "WITH hooks AS (DELETE FROM webhooks WHERE tenant = ANY ($1)),
                  keys AS (DELETE FROM api_keys WHERE id = ANY ($2))
             DELETE FROM tenant_deletions WHERE tenant = ANY ($1)",
        )
        .bind(Vec::from_iter(keys.iter().map(TenantHash::tenant)))
        .bind(Vec::from_iter(keys.iter().map(|&key| self.api_key_id(key))))
        .execute(&mut *change)
        .await?;
        change.commit().await?;
        Ok(version)
    }
}
