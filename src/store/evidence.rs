//! Which job created which number at the OPCO, without storing a number in the clear.

use uuid::Uuid;

use super::{Result, Store, sealed::EVIDENCE};
use crate::job::Job;

/// What the present step of a job turned out to have created.
pub struct Evidence {
    pub mark: i64,
    pub result: String,
}

impl Store {
    /// The keyed digest of a number that the job's present step created.
    pub fn mark(&self, job: &Job, number: &str) -> i64 {
        let field = job.call().spec().number_field.unwrap_or_default();
        let digest = self
            .fingerprinter
            .of(job.tenant(), &[job.opco().as_bytes(), field.as_bytes(), number.to_lowercase().as_bytes()]);
        u128::from_be_bytes(digest) as i64
    }

    /// Those of `marks` that belong to other jobs of the tenant.
    pub async fn marks_of_others(&self, job: &Job, marks: &[i64]) -> Result<Vec<i64>> {
        // Reads all of the tenant's jobs. That is rare, while an index would tax every job.
        let taken = sqlx::query_scalar(
            "SELECT unnest(marks) FROM jobs WHERE tenant = $1 AND id <> $2 AND marks && $3
             UNION SELECT mark FROM evidence WHERE job_id <> $2 AND mark = ANY ($3)",
        );
        Ok(taken.bind(job.tenant()).bind(job.id()).bind(marks).fetch_all(&self.pool).await?)
    }

    /// Needs no fence and changes nothing in the job. The first evidence for a step, and the
    /// first job to claim a number, win: `evidence` tells the result.
    pub async fn keep_evidence(&self, id: Uuid, step: usize, evidence: &Evidence) -> Result<()> {
        sqlx::query(
            "INSERT INTO evidence SELECT id, $2, $3, $4 FROM jobs WHERE id = $1 ON CONFLICT DO NOTHING",
        )
        .bind(id)
        .bind(step as i16)
        .bind(evidence.mark)
        .bind(self.ring.seal(EVIDENCE.at(id, step), evidence.result.as_bytes()))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub async fn evidence(&self, job: &Job) -> Result<Option<Evidence>> {
        let row: Option<(i64, Vec<u8>)> =
            sqlx::query_as("SELECT mark, result FROM evidence WHERE job_id = $1 AND step = $2")
                .bind(job.id())
                .bind(job.step() as i16)
                .fetch_optional(&self.pool)
                .await?;
        let Some((mark, sealed)) = row else { return Ok(None) };
        let result = self.ring.open(EVIDENCE.at(job.id(), job.step()), sealed)?;
        Ok(Some(Evidence { mark, result: String::from_utf8_lossy(&result).into_owned() }))
    }
}
