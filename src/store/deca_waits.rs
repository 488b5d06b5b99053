//! Which dossier each job that lacks a DECA number is waiting on.

use uuid::Uuid;

use super::{Result, Store, TenantList};
use crate::job::{Job, List};

impl Store {
    /// Does nothing if a read has shown a number already. The job has then found it gone, and to wake it for that
    /// again and again would restart its patience each time.
    pub async fn watch_for_deca(&self, job: &Job, numero_interne: &str) -> Result<()> {
        let entry = self.entry_id(TenantList::of(job, List::Dossiers), numero_interne);
        let watch = sqlx::query(
            "INSERT INTO deca_waits SELECT $1, $2 WHERE NOT EXISTS (SELECT FROM register WHERE id = $2 AND deca IS NOT NULL)
             ON CONFLICT (job_id) DO UPDATE SET entry = $2 WHERE deca_waits.entry <> $2",
        );
        watch.bind(job.id()).bind(entry).execute(&self.pool).await?;
        Ok(())
    }

    /// Up to `limit` jobs whose dossier a read has since shown with a DECA number.
    pub async fn jobs_given_deca(&self, limit: i64) -> Result<Vec<Uuid>> {
        // The subquery makes this one probe for each wait, however large the register is.
        let jobs = sqlx::query_scalar(
            "SELECT job_id FROM deca_waits w
             WHERE (SELECT deca IS NOT NULL FROM register WHERE id = w.entry) LIMIT $1",
        );
        Ok(jobs.bind(limit).fetch_all(&self.pool).await?)
    }

    pub async fn stop_watching_for_deca(&self, jobs: &[Uuid]) -> Result<()> {
        sqlx::query("DELETE FROM deca_waits WHERE job_id = ANY ($1)").bind(jobs).execute(&self.pool).await?;
        Ok(())
    }
}
