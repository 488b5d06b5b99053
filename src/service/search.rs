//! The operator's search over the jobs of all tenants: what one line of text names, and whose jobs those are.

mod indexing;

use std::{ops::RangeInclusive, sync::Arc};

pub(super) use indexing::run_number_indexing;
use uuid::Uuid;

use super::{JobFilter, Jobs, Relay, Tenants};
use crate::{job::Job, proto, refusal::Refusal};

/// The most jobs that a search takes by their ids.
const MAX_MATCHES: usize = 500;
/// Each tenant's jobs take queries of their own.
const MAX_TENANTS: usize = 10;

/// What an operator typed.
pub struct SearchText<'a> {
    pub text: &'a str,
    /// The ids that start with it, if it may be the start of an id.
    pub id_range: Option<RangeInclusive<Uuid>>,
}

pub struct Search {
    relay: Arc<Relay>,
    jobs: Arc<Jobs>,
    tenants: Tenants,
}

impl Search {
    pub(super) fn new(relay: Arc<Relay>, jobs: Arc<Jobs>, tenants: Tenants) -> Self {
        Self { relay, jobs, tenants }
    }

    /// One page of the jobs that match both `filter` and `text`. `paging` gives its size and token, and says
    /// whether to count.
    pub async fn find(
        &self,
        mut filter: JobFilter,
        text: Option<SearchText<'_>>,
        paging: &proto::ListJobsRequest,
    ) -> Result<proto::ListAllJobsResponse, Refusal> {
        let (mut tenants, mut unlisted_tenants, mut can_match) = (filter.tenants.clone(), 0, true);
        if let Some(text) = text {
            let mut named = self.tenants_named(&text).await?;
            named.retain(|tenant| filter.tenants.is_empty() || filter.tenants.contains(tenant));
            unlisted_tenants = named.len().saturating_sub(MAX_TENANTS) as u32;
            named.truncate(MAX_TENANTS);
            if tenants.is_empty() {
                tenants.clone_from(&named);
            }
            (filter.reference, filter.id_range, filter.ids) = (None, None, Vec::new());
            if !self.narrow_to_jobs_named(&mut filter, &text).await? {
                can_match = !named.is_empty();
                filter.tenants = named;
            }
        }

        let mut page =
            proto::ListJobsResponse { counts: paging.count.then(Default::default), ..Default::default() };
        if can_match {
            page = self.jobs.list(&filter, paging.page_size, &paging.page_token).await?;
            if paging.count {
                page.counts = Some(self.jobs.count(&filter).await?);
            }
        }
        let tenant_of = |job: &proto::Job| Uuid::try_parse(&job.tenant_id).unwrap_or_default();
        let shown = Vec::from_iter(page.jobs.iter().map(tenant_of).chain(tenants.iter().copied()));
        let names = self.tenants.names(&shown).await?;
        let name = |tenant| names.get(&tenant).cloned().unwrap_or_default();
        let with_tenant = |job: proto::Job| proto::TenantJob {
            tenant_id: job.tenant_id.clone(),
            tenant_name: name(tenant_of(&job)),
            job: Some(job),
        };
        let with_name = |id: Uuid| proto::NamedTenant { tenant_id: id.simple().to_string(), name: name(id) };
        Ok(proto::ListAllJobsResponse {
            jobs: page.jobs.into_iter().map(with_tenant).collect(),
            next_page_token: page.next_page_token,
            counts: page.counts,
            searched_to_time: page.searched_to_time,
            tenants: tenants.into_iter().map(with_name).collect(),
            unlisted_tenants,
        })
    }

    /// One job, with its tenant's name and all that happened to it.
    pub async fn job(&self, id: Uuid) -> Result<proto::GetAnyJobResponse, Refusal> {
        let (tenant, mut found) = self.jobs.history(id).await?;
        let name = self.tenants.names(&[tenant]).await?.remove(&tenant);
        found.job.get_or_insert_default().tenant_name = name.unwrap_or_default();
        Ok(found)
    }

    async fn tenants_named(&self, text: &SearchText<'_>) -> Result<Vec<Uuid>, Refusal> {
        let by_id = match &text.id_range {
            Some(ids) => self.relay.store.tenant_in(ids).await?,
            None => None,
        };
        let by_name = self.tenants.find_by_name(text.text).await?.into_iter().map(|(tenant, _)| tenant);
        Ok(by_id.into_iter().chain(by_name.filter(|&tenant| Some(tenant) != by_id)).collect())
    }

    /// Limits `filter` to the jobs that have the text as their reference, their number or the start of their id,
    /// and says whether there is any.
    async fn narrow_to_jobs_named(
        &self,
        filter: &mut JobFilter,
        text: &SearchText<'_>,
    ) -> Result<bool, Refusal> {
        let (reference, tenants) = (Some(text.text.to_owned()), filter.tenants.clone());
        let within = || JobFilter { tenants: tenants.clone(), ..JobFilter::default() };
        let mut found = self.matches(JobFilter { reference: reference.clone(), ..within() }).await?;
        if found.len() > MAX_MATCHES {
            filter.reference = reference;
            return Ok(true);
        }
        if text.id_range.is_some() {
            found.extend(self.matches(JobFilter { id_range: text.id_range.clone(), ..within() }).await?);
        }
        let senders = self.relay.store.senders_of(text.text, &tenants).await?;
        if !senders.is_empty() {
            let ids = senders.iter().map(|sender| sender.job_id).collect();
            let jobs = self.matches(JobFilter { ids, ..within() }).await?;
            found.extend(jobs.into_iter().filter(|job| senders.iter().any(|sender| sender.is(job))));
        }
        filter.ids = found.iter().map(Job::id).collect();
        Ok(!found.is_empty())
    }

    /// One more than [`MAX_MATCHES`] at most.
    async fn matches(&self, filter: JobFilter) -> Result<Vec<Job>, Refusal> {
        Ok(self.relay.store.list(&filter, None, MAX_MATCHES + 1, None).await?.jobs)
    }
}
