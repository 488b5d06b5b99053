//! The state that the use cases and the workers share. It is private to `service`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    dispatch::{Dispatch, Hold, Lane, Part, Ticket, Topic, When},
    lease::{self, Lease},
    opcos::CallerReads,
    register,
    store::{RegisterWrite, Store, StoreError, Transaction, Written},
    webhooks::{PendingEvents, WebhookSender},
};
use crate::{
    job::{IllegalMove, Job, Policy, Stage, State},
    opco::Opco,
    paperwork::{self, Numbers},
    proto::{self, WaitReason},
    refusal::{Code, Refusal},
    view,
};

/// Why a change to a job was not stored.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Illegal(#[from] IllegalMove),
}

impl From<ChangeError> for Refusal {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Store(error) => error.into(),
            ChangeError::Illegal(error) => error.into(),
        }
    }
}

/// What came of recording that a call in doubt did arrive.
pub enum ArrivalRecord {
    Written,
    /// Another writer changed the job first.
    JobChanged,
    /// The number is another entry's.
    NumberTaken,
}

pub struct Relay {
    pub store: Arc<Store>,
    pub dispatch: Dispatch,
    pub opcos: BTreeMap<String, Arc<Opco>>,
    pub policy: Policy,
    pub lease: Lease,
    pub reads: CallerReads,
    pub webhook_sender: Arc<WebhookSender>,
    /// Cancelled when shutdown begins: nothing new starts.
    pub stopping: CancellationToken,
    /// Work that shutdown waits for.
    pub tasks: TaskTracker,
}

impl Relay {
    /// An empty id names the only OPCO, if there is just one.
    pub fn opco(&self, id: &str) -> Result<(&Arc<Opco>, &Arc<Lane>), Refusal> {
        let id = id.trim();
        let found = match self.opcos.get(id) {
            None if id.is_empty() => self.opcos.values().next().filter(|_| self.opcos.len() == 1),
            None => self.opcos.values().find(|opco| opco.id().eq_ignore_ascii_case(id)),
            found => found,
        };
        found.and_then(|opco| Some((opco, self.dispatch.lane(opco.id())?))).ok_or_else(|| {
            let known = Vec::from_iter(self.opcos.keys().map(String::as_str)).join(", ");
            if id.is_empty() {
                Refusal::invalid("opcoId", format!("is required; the configured OPCOs are {known}"))
            } else {
                let fault =
                    Refusal::invalid("opcoId", format!("is not one of the configured OPCOs: {known}"));
                Refusal { code: Code::UnknownOpco, ..fault }
            }
        })
    }

    /// Writes the moves made on `job`, and notifies its status streams and hooks. See [`Store::write`].
    pub async fn write(
        &self,
        job: &mut Job,
        fence: i64,
        register: RegisterWrite<'_>,
    ) -> Result<Written, StoreError> {
        let mut events = self.webhook_sender.events(job.tenant());
        events.add_moves(job);
        let written = self.store.write(job, fence, register, &mut events.deliveries).await?;
        if written == Written::Applied {
            events.send();
            self.announce(job);
        }
        Ok(written)
    }

    /// Writes `job`, which `transaction` has locked or inserted, commits, and tells the job's watchers and hooks.
    pub async fn commit(
        &self,
        mut transaction: Transaction<'_>,
        mut events: PendingEvents<'_>,
        job: &Job,
    ) -> Result<(), StoreError> {
        events.add_moves(job);
        // No other writer can have fenced the write.
        let _ = transaction.write(job).await?;
        // The commit may have happened despite an error, and then only a sweep would queue its jobs.
        transaction.commit(&events.deliveries).await.inspect_err(|_| self.dispatch.want_sweep())?;
        events.send();
        self.announce(job);
        Ok(())
    }

    /// Completes a step in doubt by the move `complete`, and enters what it delivered, with the numbers in
    /// `result`. Both happen or neither, so no two jobs get one number. The job goes back to its lane.
    pub async fn record_arrival(
        &self,
        job: &mut Job,
        result: &str,
        complete: impl FnOnce(&mut Job) -> Result<(), IllegalMove>,
    ) -> Result<ArrivalRecord, ChangeError> {
        let (store, sent_at) = (&self.store, job.first_doubt());
        let Some(stored) = store.call_body(job).await? else { return Ok(ArrivalRecord::JobChanged) };
        let body = paperwork::prepare(job, &stored, || Numbers::of(job)).unwrap_or(stored);
        let entries = register::entries_of(store, job, &body, result, sent_at);
        drop(body);

        let mut transaction = store.begin().await?;
        if transaction.lock_job(job.id()).await?.is_none_or(|locked| locked.fence() != job.fence()) {
            return Ok(ArrivalRecord::JobChanged);
        }
        for (index, entry) in entries.iter().enumerate() {
            let is_entered = transaction.enter_if_free(entry, sent_at).await?;
            if index == 0 && !is_entered && !transaction.is_entry_of(entry, job).await? {
                return Ok(ArrivalRecord::NumberTaken);
            }
        }
        complete(job)?;
        self.commit(transaction, self.webhook_sender.events(job.tenant()), job).await?;
        self.requeue(job);
        Ok(ArrivalRecord::Written)
    }

    /// Wakes the job's status streams, and logs its end. Call it once the job's write is committed.
    pub fn announce(&self, job: &Job) {
        self.dispatch.hints().send(Topic(job.id()));
        note_end(job);
    }

    /// Puts a job that has not ended back in its lane.
    pub fn requeue(&self, job: &Job) {
        let Some(lane) = self.dispatch.lane(job.opco()).filter(|_| !job.state().is_final()) else { return };
        let when = match job.due_at().and_then(|due| (due - self.store.now()).to_std().ok()) {
            Some(delay) => When::After(delay),
            None if matches!(job.stage(), Stage::HeldByOutage | Stage::HeldByCredentials) => parked(job),
            None => When::Now,
        };
        lane.put_back(ticket(job), when);
    }

    /// Tells every replica to reload the cached settings, and waits until all have this version.
    pub async fn publish_settings(&self, version: i64) -> Result<(), StoreError> {
        self.dispatch.hints().send(lease::topic());
        while !self.store.are_settings_adopted(version).await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// The wait that callers are shown for a held lane, or part of one. An operator's pause comes first.
    pub fn lane_wait(&self, opco: &str, hold: Option<Hold>) -> Option<proto::Wait> {
        if self.store.cached_settings().is_paused(opco) {
            return Some(view::wait(WaitReason::Paused));
        }
        view::wait_in(hold?.reason.stage())
    }

    /// What holds the job's lane, or else its tenant in that lane. Neither writes anything to the job.
    pub fn hold_on(&self, job: &Job) -> Option<Hold> {
        let lane = self.dispatch.lane(job.opco())?;
        lane.pause().or_else(|| lane.hold_of(Part::Tenant(job.tenant())))
    }
}

pub fn parked(job: &Job) -> When {
    When::Parked { call: job.call(), has_failed: job.outcome().last_failure.is_some() }
}

pub fn ticket(job: &Job) -> Ticket {
    Ticket { id: job.id(), tenant: job.tenant(), priority: job.lane_priority(), created_at: job.created_at() }
}

fn note_end(job: &Job) {
    let state = job.state();
    if !state.is_final() {
        return;
    }
    let (opco, job_type) = (&**job.opco(), job.job_type().name());
    let code = job.failure().map_or("", |failure| failure.code().name());
    let labels = [("opco", job.opco().clone().into()), ("state", state.name().into()), ("code", code.into())];
    metrics::counter!("opco_relay_jobs_ended_total", &labels as &[(_, metrics::SharedString); 3])
        .increment(1);
    match state {
        _ if job.is_unresolved() => {
            tracing::error!(job_id = %job.id(), opco, job_type, code, "job needs a person")
        }
        State::Failed => tracing::warn!(job_id = %job.id(), opco, job_type, code, "job failed"),
        _ => tracing::info!(job_id = %job.id(), opco, job_type, state = state.name(), "job ended"),
    }
}
