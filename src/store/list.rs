//! Pages and counts of jobs, newest first.
//!
//! Only a job's id, tenant and age have full indexes, since each index taxes every job. So a search takes its
//! *candidates* from the one index that fits best, and tests the rest of the filter on each. A limit on the
//! candidates bounds its time, however many jobs there are and however few match.

use std::{cmp::Reverse, collections::BTreeMap, ops::RangeInclusive};

use sqlx::{PgConnection, PgTransaction, Postgres, QueryBuilder};
use uuid::Uuid;

use super::{Result, Store, read::JobRow, write::CANCELLED};
use crate::job::{FailureCode, Job, JobType, State, Time};

const JOB_COLUMNS: &str =
    "id, tenant, fence, created_at, due_at, job_type, priority, holder, resumes, opco, ledger, outcome";

#[derive(Default)]
pub struct JobFilter {
    /// The tenant that asks. None for the operator, who sees all tenants' jobs.
    pub tenant: Option<Uuid>,
    /// If any are given, only their jobs.
    pub tenants: Vec<Uuid>,
    /// If any are given, only these jobs.
    pub ids: Vec<Uuid>,
    /// The ids that begin with some digits.
    pub id_range: Option<RangeInclusive<Uuid>>,
    pub reference: Option<String>,
    pub state: Option<State>,
    pub job_type: Option<JobType>,
    pub opco: Option<String>,
    pub error_code: Option<FailureCode>,
    pub created_from: Option<Time>,
    pub created_before: Option<Time>,
}

/// A job's place in a list. A page starts after the cursor at which the previous one ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub created_at: Time,
    pub id: Uuid,
}

impl Cursor {
    pub fn of(job: &Job) -> Self {
        Self { created_at: job.created_at(), id: job.id() }
    }
}

pub struct FoundJobs {
    pub jobs: Vec<Job>,
    /// The last candidate that was tested, if the search met its limit on candidates.
    pub stopped_at: Option<Cursor>,
}

#[derive(Default)]
pub struct JobCounts {
    /// By OPCO, state and, for failed jobs, error code.
    pub groups: BTreeMap<(String, i16, Option<String>), i64>,
    /// The count met its limit on candidates.
    pub is_capped: bool,
}

/// Where candidates come from.
#[derive(Clone, Copy)]
enum Source<'a> {
    Ids(&'a [Uuid]),
    IdRange(&'a RangeInclusive<Uuid>),
    Reference(Uuid),
    /// The jobs that have a payload, of one tenant or of all.
    Open(Option<Uuid>),
    /// A tenant's failed and cancelled jobs.
    ErrorsOf(Uuid),
    ErrorCode(&'static str),
    Failed,
    Tenant(Uuid),
    All,
}

#[derive(sqlx::FromRow)]
struct Candidate {
    #[sqlx(flatten)]
    job: JobRow,
    matches: bool,
    position: i64,
}

impl Store {
    /// What column `reference` holds for a reference, whichever tenant gave it.
    pub(super) fn reference_digest(&self, reference: &str) -> Uuid {
        self.digest(Uuid::nil(), "reference", "", reference.as_bytes())
    }

    /// Up to `limit` jobs, among at most `max_candidates` if that is given. A job whose outcome cannot be
    /// decrypted is listed without it.
    pub async fn list(
        &self,
        filter: &JobFilter,
        after: Option<Cursor>,
        limit: usize,
        max_candidates: Option<i64>,
    ) -> Result<FoundJobs> {
        let mut search = self.begin_search().await?;
        let (sources, share) = self.sources(&mut search, filter, max_candidates.unwrap_or(i64::MAX)).await?;
        let (mut jobs, mut stopped_at) = (Vec::new(), None);
        for source in sources {
            let mut query = QueryBuilder::default();
            if max_candidates.is_some() {
                query.push("SELECT * FROM (SELECT *, row_number() OVER (ORDER BY created_at DESC, id DESC) AS position");
                query.push(" FROM (SELECT ").push(JOB_COLUMNS);
                self.push_candidates(&mut query, filter, source, after, share);
                query.push(") candidates) numbered WHERE matches OR position = ").push_bind(share);
            } else {
                // With no subquery, the planner knows that only a page is wanted.
                query.push("SELECT ").push(JOB_COLUMNS).push(", true AS matches, 0::bigint AS position");
                push_range(&mut query, filter, source, after);
                self.push_test(query.push(" AND "), filter);
            }
            query.push(" ORDER BY created_at DESC, id DESC LIMIT ").push_bind(limit as i64);
            for Candidate { job, matches, position } in query.build_query_as().fetch_all(&mut *search).await?
            {
                let job = self.decode(job)?.0;
                stopped_at = stopped_at.max((position == share).then(|| Cursor::of(&job)));
                jobs.extend(matches.then_some(job));
            }
        }
        search.commit().await?;
        // Past the point where one source stopped, the jobs of the others would leave gaps in the list.
        jobs.retain(|job| Some(Cursor::of(job)) >= stopped_at);
        jobs.sort_by_key(|job| Reverse(Cursor::of(job)));
        jobs.truncate(limit);
        Ok(FoundJobs { jobs, stopped_at })
    }

    /// Counts the jobs that match, among the newest `max_candidates`.
    pub async fn count(&self, filter: &JobFilter, max_candidates: i64) -> Result<JobCounts> {
        let mut search = self.begin_search().await?;
        let (sources, share) = self.sources(&mut search, filter, max_candidates).await?;
        let mut counts = JobCounts::default();
        for source in sources {
            let mut query = QueryBuilder::new(
                "SELECT opco, state, error_code, count(*) FILTER (WHERE matches), count(*)
                 FROM (SELECT opco, state, error_code",
            );
            self.push_candidates(&mut query, filter, source, None, share);
            query.push(") candidates GROUP BY 1, 2, 3");
            let rows: Vec<(String, i16, Option<String>, i64, i64)> =
                query.build_query_as().fetch_all(&mut *search).await?;
            counts.is_capped |= rows.iter().map(|&(.., tested)| tested).sum::<i64>() == share;
            for (opco, state, code, matching, _) in rows.into_iter().filter(|&(.., matching, _)| matching > 0)
            {
                let code = code.filter(|code| code != CANCELLED);
                *counts.groups.entry((opco, state, code)).or_default() += matching;
            }
        }
        search.commit().await?;
        Ok(counts)
    }

    /// A generic plan would walk all jobs for a tenant that has none, and a bitmap or sequential scan reads
    /// every match before a limit can stop it. With a price on scattered pages, a large tenant's jobs would be
    /// sought among all the newest, where it may have none.
    pub(super) async fn begin_search(&self) -> Result<PgTransaction<'static>> {
        let begin = "BEGIN READ ONLY; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off;
                     SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
                     SET LOCAL random_page_cost = 0; SET LOCAL max_parallel_workers_per_gather = 0";
        Ok(self.pool.begin_with(begin).await?)
    }

    /// Sources that have no job in common and together hold every match, and each one's share of the candidates.
    async fn sources<'a>(
        &self,
        connection: &mut PgConnection,
        filter: &'a JobFilter,
        max_candidates: i64,
    ) -> Result<(Vec<Source<'a>>, i64)> {
        let named = (!filter.ids.is_empty())
            .then_some(Source::Ids(&filter.ids))
            .or(filter.id_range.as_ref().map(Source::IdRange))
            .or(filter
                .reference
                .as_ref()
                .map(|reference| Source::Reference(self.reference_digest(reference))));
        if let Some(source) = named {
            return Ok((vec![source], max_candidates));
        }
        let mut tenants = match filter.tenant {
            None if !filter.tenants.is_empty() => Vec::from_iter(filter.tenants.iter().copied().map(Some)),
            tenant => vec![tenant],
        };
        tenants.sort();
        tenants.dedup();
        let (mut sources, share) = (Vec::new(), (max_candidates / tenants.len() as i64).max(1));
        for tenant in tenants {
            // Open jobs come in no order, so all must be read. Only a caller's own are worth that if they are many.
            let is_open = filter.state.is_some_and(|state| !state.is_final())
                && (filter.tenant.is_some() || has_fewer_payloads(connection, tenant, share).await?);
            sources.push(match (tenant, filter.error_code, filter.state) {
                _ if is_open => Source::Open(tenant),
                (Some(tenant), Some(_), _) | (Some(tenant), _, Some(State::Failed | State::Cancelled)) => {
                    Source::ErrorsOf(tenant)
                }
                (Some(tenant), ..) => Source::Tenant(tenant),
                (None, Some(code), _) => Source::ErrorCode(code.name()),
                (None, _, Some(State::Cancelled)) => Source::ErrorCode(CANCELLED),
                (None, _, Some(State::Failed)) => Source::Failed,
                (None, ..) => Source::All,
            });
        }
        Ok((sources, share))
    }

    /// Ends a `SELECT` of the candidates with one more column, `matches`. The filter is kept out of the
    /// `WHERE`, where the limit would count only the jobs that pass it.
    fn push_candidates(
        &self,
        query: &mut QueryBuilder<Postgres>,
        filter: &JobFilter,
        source: Source<'_>,
        after: Option<Cursor>,
        limit: i64,
    ) {
        query.push(", (");
        self.push_test(query, filter);
        query.push(") IS TRUE AS matches");
        push_range(query, filter, source, after);
        query.push(" ORDER BY created_at DESC, id DESC LIMIT ").push_bind(limit);
    }

    fn push_test(&self, query: &mut QueryBuilder<Postgres>, filter: &JobFilter) {
        match filter.job_type {
            Some(job_type) => query.push("job_type = ").push_bind(job_type as i16),
            // A batch is listed only to whoever asks for it by its type or its id.
            None if !filter.ids.is_empty() || filter.id_range.is_some() => query.push("true"),
            None => query.push("job_type <> ").push_bind(JobType::SyncBatch as i16),
        };
        if !filter.tenants.is_empty() {
            query.push(" AND tenant = ANY (").push_bind(&filter.tenants).push(")");
        }
        let reference = filter.reference.as_ref().map(|text| Source::Reference(self.reference_digest(text)));
        let code = filter.error_code.map(|code| Source::ErrorCode(code.name()));
        for condition in
            [filter.id_range.as_ref().map(Source::IdRange), reference, code].into_iter().flatten()
        {
            condition.push_condition(query.push(" AND "));
        }
        if let Some(state) = filter.state {
            query.push(" AND state = ").push_bind(state as i16);
        }
        if let Some(opco) = &filter.opco {
            query.push(" AND opco = ").push_bind(opco);
        }
    }
}

impl Source<'_> {
    fn push_condition(self, query: &mut QueryBuilder<Postgres>) {
        match self {
            Self::Ids(ids) => query.push("id = ANY (").push_bind(ids).push(")"),
            Self::IdRange(ids) => {
                query.push("id BETWEEN ").push_bind(*ids.start()).push(" AND ").push_bind(*ids.end())
            }
            Self::Reference(digest) => query.push("reference = ").push_bind(digest),
            Self::Open(tenant) => push_payloads(query.push("id = ANY (ARRAY("), tenant).push("))"),
            Self::ErrorsOf(tenant) => query.push("error_code IS NOT NULL AND tenant = ").push_bind(tenant),
            Self::ErrorCode(code) => query.push("error_code = ").push_bind(code),
            Self::Failed => query.push("error_code <> ").push_bind(CANCELLED),
            Self::Tenant(tenant) => query.push("tenant = ").push_bind(tenant),
            Self::All => query.push("true"),
        };
    }
}

/// The part of a search that an index serves.
fn push_range(
    query: &mut QueryBuilder<Postgres>,
    filter: &JobFilter,
    source: Source<'_>,
    after: Option<Cursor>,
) {
    query.push(" FROM jobs WHERE ");
    source.push_condition(query);
    if let Some(tenant) = filter.tenant {
        query.push(" AND tenant = ").push_bind(tenant);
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
}

fn push_payloads(query: &mut QueryBuilder<Postgres>, tenant: Option<Uuid>) -> &mut QueryBuilder<Postgres> {
    query.push("SELECT job_id FROM payloads");
    match tenant {
        Some(tenant) => query.push(" WHERE tenant = ").push_bind(tenant),
        None => query,
    }
}

async fn has_fewer_payloads(connection: &mut PgConnection, tenant: Option<Uuid>, than: i64) -> Result<bool> {
    let mut query = QueryBuilder::new("SELECT count(*) FROM (");
    push_payloads(&mut query, tenant).push(" LIMIT ").push_bind(than).push(") open");
    Ok(query.build_query_scalar::<i64>().fetch_one(connection).await? < than)
}
