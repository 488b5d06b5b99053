//! What callers and operators do to jobs: submit, read, list, watch, cancel and resolve them.

mod amend;
mod backlog;
mod dry_run;
mod enqueue;
mod list;
mod receipt;
mod submit;
mod watch;

use std::sync::Arc;

pub use amend::Decision;
pub use list::JobFilter;
pub use submit::{Submission, parse_reference};
use tokio::sync::Semaphore;
use uuid::Uuid;

use self::backlog::Backlog;
use super::{Relay, Syncs};
use crate::{
    job::{Actor, Job},
    paperwork, proto,
    refusal::Refusal,
    view,
};

/// Which jobs a request can see.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// None for the operator, who sees every tenant's.
    pub tenant: Option<Uuid>,
    /// Empty for any OPCO.
    pub opco_id: &'a str,
}

impl Scope<'_> {
    fn includes(&self, job: &Job) -> bool {
        self.tenant.is_none_or(|tenant| tenant == job.tenant()) && self.includes_opco(job.opco())
    }

    fn includes_opco(&self, opco: &str) -> bool {
        self.opco_id.is_empty() || self.opco_id.eq_ignore_ascii_case(opco)
    }

    fn actor(&self) -> Actor {
        if self.tenant.is_some() { Actor::Tenant } else { Actor::Operator }
    }

    /// The operator gets no results, since an OPCO's reply may repeat the paperwork.
    fn shows_results(&self) -> bool {
        self.tenant.is_some()
    }
}

pub struct Jobs {
    relay: Arc<Relay>,
    syncs: Syncs,
    limits: paperwork::Limits,
    backlog: Backlog,
    streams: Arc<Semaphore>,
}

impl Jobs {
    pub(super) fn new(relay: Arc<Relay>, syncs: Syncs, limits: paperwork::Limits) -> Arc<Self> {
        let streams = Semaphore::new(watch::MAX_STREAMS).into();
        Arc::new(Self { relay, syncs, limits, backlog: Backlog::default(), streams })
    }

    pub async fn get(&self, id: Uuid, scope: Scope<'_>) -> Result<proto::Job, Refusal> {
        Ok(self.show(&self.find(id, scope).await?, scope))
    }

    /// The job's tenant, and the job with its changes, calls and actions, for the operator.
    pub(super) async fn history(&self, id: Uuid) -> Result<(Uuid, proto::GetAnyJobResponse), Refusal> {
        let scope = Scope { tenant: None, opco_id: "" };
        let job = self.find(id, scope).await?;
        let shown = self.show(&job, scope);
        let found = proto::GetAnyJobResponse {
            job: Some(proto::TenantJob {
                tenant_id: shown.tenant_id.clone(),
                job: Some(shown),
                ..Default::default()
            }),
            changes: job.history().changes.iter().map(|&change| view::change_message(&job, change)).collect(),
            history: Some(view::history_message(&job)),
        };
        Ok((job.tenant(), found))
    }

    async fn find(&self, id: Uuid, scope: Scope<'_>) -> Result<Job, Refusal> {
        self.relay.store.job(id).await?.filter(|job| scope.includes(job)).ok_or_else(Refusal::job_not_found)
    }

    fn show(&self, job: &Job, scope: Scope<'_>) -> proto::Job {
        let mut message = view::job_message(job, job.revision());
        // Pausing a lane writes nothing to its jobs, so the reason for the wait is added here.
        if job.holder().is_none() && !job.state().is_final() && message.wait.is_none() {
            message.wait = self.relay.lane_wait(job.opco(), self.relay.hold_on(job));
        }
        if !scope.shows_results() {
            message.result_json.clear();
            let steps = message.progress.iter_mut().flat_map(|progress| &mut progress.steps);
            steps.for_each(|step| step.result_json.clear());
            // The OPCO's reason for refusing a contract is prose about one apprentice.
            if let Some(error) = &mut message.error {
                error.details.retain(|detail| detail.path != "commentaireEtat");
            }
        }
        message
    }
}
