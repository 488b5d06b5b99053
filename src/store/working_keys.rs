//! Which OPCOs have accepted a tenant's API key, and whether they refuse it now.

use uuid::Uuid;

use super::{Result, Store, Transaction};

impl Store {
    /// Does nothing for a tenant with no job: it may have been deleted while this replica was frozen.
    pub async fn note_key_works(&self, tenant: Uuid, opco: &str) -> Result<()> {
        let note = sqlx::query(
            "INSERT INTO working_keys SELECT $1, $2 WHERE EXISTS (SELECT FROM jobs WHERE tenant = $1)
             ON CONFLICT (tenant, opco) DO UPDATE SET refused_at = NULL WHERE working_keys.refused_at IS NOT NULL",
        );
        note.bind(tenant).bind(opco).execute(&self.pool).await?;
        Ok(())
    }

    /// The tenant has a new key, whose refusal would be news.
    pub async fn forget_refusals(&self, tenant: Uuid) -> Result<()> {
        let forget = sqlx::query("UPDATE working_keys SET refused_at = NULL WHERE tenant = $1");
        forget.bind(tenant).execute(&self.pool).await?;
        Ok(())
    }

    /// The OPCOs at which the tenant's key has worked (true), or at which it only has open jobs (false).
    pub async fn opcos_of(&self, tenant: Uuid) -> Result<Vec<(String, bool)>> {
        let opcos = sqlx::query_as(
            "SELECT opco, bool_or(has_worked) FROM (
                 SELECT opco, true AS has_worked FROM working_keys WHERE tenant = $1
                 UNION ALL
                 SELECT opco, false FROM jobs WHERE id = ANY (ARRAY(SELECT job_id FROM payloads WHERE tenant = $1))
             ) used GROUP BY opco ORDER BY 2 DESC, 1",
        );
        Ok(opcos.bind(tenant).fetch_all(&self.pool).await?)
    }

    pub async fn has_key_worked(&self, tenant: Uuid, opco: &str) -> Result<bool> {
        let has =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM working_keys WHERE tenant = $1 AND opco = $2)");
        Ok(has.bind(tenant).bind(opco).fetch_one(&self.pool).await?)
    }
}

impl Transaction<'_> {
    /// Says whether this is the first refusal since the key last worked.
    pub async fn note_key_refused(&mut self, tenant: Uuid, opco: &str) -> Result<bool> {
        let note = sqlx::query(
            "UPDATE working_keys SET refused_at = now() WHERE tenant = $1 AND opco = $2 AND refused_at IS NULL",
        );
        Ok(note.bind(tenant).bind(opco).execute(&mut *self.transaction).await?.rows_affected() > 0)
    }
}
