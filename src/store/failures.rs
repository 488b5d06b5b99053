//! Counts of the jobs that have failed lately.

use strum::IntoEnumIterator;

use super::{Result, Store};
use crate::job::{FailureCode, JobType, Time};

/// The jobs of one OPCO that failed with one cause.
#[derive(sqlx::FromRow)]
pub struct FailureGroup {
    pub opco: String,
    pub error_code: String,
    pub jobs: i64,
    pub last_failed_at: Time,
    pub oldest_created_at: Time,
}

impl Store {
    /// The failures since `since`, latest first, among the `per_cause` newest jobs of each cause. The time of a
    /// failure has no index, since one would keep every job's last update from staying in its page.
    pub async fn failures_since(&self, since: Time, per_cause: i64) -> Result<Vec<FailureGroup>> {
        let groups = sqlx::query_as(
            "SELECT opco, code AS error_code, count(*) AS jobs, max(finished_at) AS last_failed_at,
                    min(created_at) AS oldest_created_at
             FROM unnest($1::text[]) code,
             LATERAL (SELECT opco, created_at, finished_at FROM jobs WHERE error_code = code AND job_type <> $2
                      ORDER BY created_at DESC LIMIT $3) newest
             WHERE finished_at >= $4 GROUP BY opco, code ORDER BY last_failed_at DESC",
        );
        let codes = Vec::from_iter(FailureCode::iter().map(FailureCode::name));
        let groups = groups.bind(codes).bind(JobType::SyncBatch as i16).bind(per_cause).bind(since);
        let mut search = self.begin_search().await?;
        let groups = groups.fetch_all(&mut *search).await?;
        search.commit().await?;
        Ok(groups)
    }
}
