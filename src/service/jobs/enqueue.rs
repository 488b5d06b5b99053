//! Accepting a job: an insert in PostgreSQL, then a ticket in Redis, and a rollback if Redis fails.

use std::time::Duration;

use super::Jobs;
use crate::{
    job::{ActionType, Actor, Job},
    refusal::{Code, Refusal},
    service::{
        Submitted,
        dispatch::When,
        idempotency::duplicate,
        relay::ticket,
        store::{Inserted, NewJob},
    },
};

impl Jobs {
    /// This future must not be dropped halfway. `serving` finishes it even if the caller disconnects.
    pub(super) async fn enqueue(&self, new: Box<NewJob>) -> Result<Submitted, Refusal> {
        let (relay, job) = (&*self.relay, new.job());
        let (ticket, fence, (_, lane)) = (ticket(job), job.fence(), relay.opco(job.opco())?);
        if !self.backlog.admit(relay, job.tenant()).await? {
            return Box::pin(self.refuse_unless_duplicate(job)).await;
        }
        // After an error the row may exist all the same, and only a sweep would add it to its lane.
        match relay.store.insert(new).await.inspect_err(|_| relay.dispatch.want_sweep())? {
            Inserted::Created => {}
            Inserted::Exists { stored, new } => return Box::pin(self.repeat(*stored, new)).await,
            Inserted::ResumedBy(rival) => {
                let fault =
                    Refusal::invalid("resumes", format!("that job was already resumed by job {rival}"));
                return Err(Refusal { code: Code::Conflict, ..fault });
            }
        }
        // A job that a worker has claimed, or that a duplicate request has pinned, is not rolled back. It
        // counts as accepted, and the sweep adds it to its lane.
        if lane.add(ticket, When::Now).await.is_err()
            && Box::pin(relay.store.roll_back(ticket.id, fence)).await?
        {
            return Err(Refusal::unavailable(
                "The queue did not answer, and the job was not accepted. Try again.",
            ));
        }
        tracing::debug!(job_id = %ticket.id, opco = lane.opco(), "job accepted");
        Ok(Submitted::Created(ticket.id))
    }

    /// Answers a request whose idempotency key names `stored`, and starts that job again if it failed for
    /// a cause that may have passed.
    async fn repeat(&self, mut stored: Job, new: Box<NewJob>) -> Result<Submitted, Refusal> {
        let (relay, id) = (&*self.relay, stored.id());
        if stored.can_restart() && stored.is_same_request(new.job()) {
            let mut transaction = relay.store.begin().await?;
            let expired =
                || Refusal::unavailable("The job with this idempotency key has just expired. Try again.");
            stored = transaction.lock_job(id).await?.ok_or_else(expired)?;
            // An equal request may have restarted it meanwhile.
            if stored.can_restart() {
                stored.restart(relay.store.now(), new.job())?;
                stored.note_action(ActionType::Restart, Actor::Tenant);
                transaction.insert_payloads(&new).await?;
                relay.commit(transaction, relay.webhook_sender.events(stored.tenant()), &stored).await?;
                relay.requeue(&stored);
                return Ok(Submitted::Created(id));
            }
        }
        duplicate(&stored, new.job())
    }

    async fn refuse_unless_duplicate(&self, job: &Job) -> Result<Submitted, Refusal> {
        if self.relay.store.job(job.id()).await?.is_some()
            && let Some(stored) = self.relay.store.pin(job.id()).await?
            && !(stored.can_restart() && stored.is_same_request(job))
        {
            return duplicate(&stored, job);
        }
        let message = format!("The limit of {} waiting jobs is reached.", self.relay.policy.max_waiting);
        Err(Refusal::new(Code::BacklogFull, message).retry_after(Duration::from_secs(10)))
    }
}
