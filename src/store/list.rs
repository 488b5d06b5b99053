//! Pages of jobs, newest first.

use sqlx::{Postgres, QueryBuilder};
use uuid::Uuid;

use super::{Result, Store, read::JobRow, write::CANCELLED};
use crate::job::{FailureCode, Job, JobType, State, Time};

#[derive(Default)]
pub struct JobFilter {
    /// None spans all tenants.
    pub tenant: Option<Uuid>,
    pub state: Option<State>,
    pub job_type: Option<JobType>,
    pub opco: Option<String>,
    pub error_code: Option<FailureCode>,
    pub created_from: Option<Time>,
    pub created_before: Option<Time>,
}

/// Where a page starts: after this job, the last of the previous page.
pub struct Cursor {
    pub created_at: Time,
    pub id: Uuid,
}

impl Store {
    /// A job whose outcome cannot be decrypted is listed without it.
    pub async fn list(&self, filter: &JobFilter, after: Option<Cursor>, limit: usize) -> Result<Vec<Job>> {
        // Built for each request, so that the planner sees which index fits.
        let mut query = QueryBuilder::<Postgres>::new(
            "SELECT id, tenant, fence, created_at, due_at, job_type, priority, holder, resumes, opco, ledger, outcome
             FROM jobs WHERE job_type ",
        );
        match filter.job_type {
            Some(job_type) => query.push("= ").push_bind(job_type as i16),
            None => query.push("<> ").push_bind(JobType::SyncBatch as i16),
        };
        if let Some(tenant) = filter.tenant {
            query.push(" AND tenant = ").push_bind(tenant);
        }
        if let Some(state) = filter.state {
            query.push(" AND state = ").push_bind(state as i16);
            // `state` has no index, so these conditions, which follow from it, give the planner one.
            match (state, filter.tenant) {
                (State::Pending | State::Processing, Some(tenant)) => query
                    .push(" AND id = ANY (ARRAY(SELECT job_id FROM payloads WHERE tenant = ")
                    .push_bind(tenant)
                    .push("))"),
                (State::Pending | State::Processing, None) => {
                    query.push(" AND id = ANY (ARRAY(SELECT job_id FROM payloads))")
                }
                (State::Failed, _) => query.push(" AND error_code IS NOT NULL"),
                (State::Cancelled, _) => query.push(" AND error_code = ").push_bind(CANCELLED),
                (State::Completed, _) => &mut query,
            };
        }
        if let Some(opco) = &filter.opco {
            query.push(" AND opco = ").push_bind(opco);
        }
        if let Some(code) = filter.error_code {
            query.push(" AND error_code = ").push_bind(code.name());
        }
        if let Some(from) = filter.created_from {
            query.push(" AND created_at >= ").push_bind(from);
        }
        if let Some(before) = filter.created_before {
            query.push(" AND created_at < ").push_bind(before);
        }
        if let Some(Cursor { created_at, id }) = after {
            query.push(" AND (created_at, id) < (").push_bind(created_at).push(", ").push_bind(id).push(")");
        }
        query.push(" ORDER BY created_at DESC, id DESC LIMIT ").push_bind(limit as i64);
        let rows: Vec<JobRow> = query.build_query_as().fetch_all(&self.pool).await?;
        rows.into_iter().map(|row| Ok(self.decode(row)?.0)).collect()
    }
}
