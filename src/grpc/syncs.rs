//! `SyncService`.

use std::time::Duration;

use tonic::{Request, Response};
use uuid::Uuid;

use super::{Api, Reply, submit};
use crate::{
    intake::check_idempotency_key,
    job::Policy,
    proto::{self, PollState, sync_service_server::SyncService},
    refusal::{Code, Refusal},
    sync, view,
};

#[tonic::async_trait]
impl SyncService for Api {
    async fn start_sync(&self, request: Request<proto::StartSyncRequest>) -> Reply<proto::StartSyncResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::StartSyncRequest { opco_id, idempotency_key } = request.into_inner();
        let (opco, _) = self.relay.opco(&opco_id)?;
        check_idempotency_key(&idempotency_key)?;
        let id = tenant.job_id(&idempotency_key);
        let submitted = self.relay.start_sync(id, tenant.hash.tenant(), opco, &tenant.api_key).await?;
        let proto::SubmitJobResponse { job_id, duplicate, opco_id, .. } =
            submit::response(submitted, opco.id());
        Ok(Response::new(proto::StartSyncResponse { job_id, duplicate, opco_id }))
    }

    async fn set_poll(&self, request: Request<proto::SetPollRequest>) -> Reply<proto::SetPollResponse> {
        let (relay, tenant) = (&self.relay, self.tenant(&request).await?);
        let (opco, _) = relay.opco(&request.get_ref().opco_id)?;
        sync::check_support(opco)?;
        let interval = interval(request.get_ref().interval, relay.policy.min_poll_interval)?;
        relay.store.set_poll(tenant.hash.tenant(), opco.id(), interval, &tenant.api_key).await?;
        let poll = self.poll(tenant.hash.tenant(), opco.id()).await;
        relay.note_polls_changed();
        Ok(Response::new(proto::SetPollResponse { poll: Some(poll?) }))
    }

    async fn get_poll(&self, request: Request<proto::GetPollRequest>) -> Reply<proto::GetPollResponse> {
        let tenant = self.tenant(&request).await?.hash.tenant();
        let (opco, _) = self.relay.opco(&request.get_ref().opco_id)?;
        Ok(Response::new(proto::GetPollResponse { poll: Some(self.poll(tenant, opco.id()).await?) }))
    }

    async fn delete_poll(
        &self,
        request: Request<proto::DeletePollRequest>,
    ) -> Reply<proto::DeletePollResponse> {
        let tenant = self.tenant(&request).await?.hash.tenant();
        let (opco, _) = self.relay.opco(&request.get_ref().opco_id)?;
        if !self.relay.store.delete_poll(tenant, opco.id()).await? {
            return Err(no_poll().into());
        }
        Ok(Response::new(proto::DeletePollResponse {}))
    }
}

impl Api {
    async fn poll(&self, tenant: Uuid, opco: &str) -> Result<proto::Poll, Refusal> {
        let poll = self.relay.store.poll(tenant, opco).await?.ok_or_else(no_poll)?;
        Ok(proto::Poll {
            opco_id: opco.to_owned(),
            interval: Some(prost_types::Duration { seconds: poll.interval_seconds, nanos: 0 }),
            state: if poll.suspended_at.is_some() { PollState::Suspended } else { PollState::Active }.into(),
            next_sync_time: poll.next_at.map(view::timestamp),
            suspend_time: poll.suspended_at.map(view::timestamp),
            last_job_id: poll.last_sync.map(|id| id.to_string()).unwrap_or_default(),
        })
    }
}

fn no_poll() -> Refusal {
    Refusal::new(Code::NotFound, "This tenant does not poll this OPCO.")
}

fn interval(given: Option<prost_types::Duration>, least: Duration) -> Result<Duration, Refusal> {
    let seconds = given.filter(|given| given.nanos == 0).and_then(|given| given.seconds.try_into().ok());
    let allowed = least..=Policy::LONGEST_POLL_INTERVAL;
    seconds.map(Duration::from_secs).filter(|interval| allowed.contains(interval)).ok_or_else(|| {
        let (least, most) = (least.as_secs_f64().ceil(), allowed.end().as_secs());
        Refusal::invalid("interval", format!("must be a whole number of seconds from {least} to {most}"))
    })
}
