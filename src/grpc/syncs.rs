//! `SyncService`.

use std::time::Duration;

use tonic::{Request, Response};

use super::{Api, Reply, submit};
use crate::{
    proto::{self, PollState, sync_service_server::SyncService},
    service::Poll,
    view,
};

#[tonic::async_trait]
impl SyncService for Api {
    async fn start_sync(&self, request: Request<proto::StartSyncRequest>) -> Reply<proto::StartSyncResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::StartSyncRequest { opco_id, idempotency_key } = request.get_ref();
        let opco_id = self.service.opcos.id(opco_id)?;
        let submitted = self.service.syncs.start(&tenant, opco_id, idempotency_key).await?;
        let proto::SubmitJobResponse { job_id, duplicate, opco_id, job_state, .. } =
            submit::response(submitted, opco_id);
        Ok(Response::new(proto::StartSyncResponse { job_id, duplicate, opco_id, job_state }))
    }

    async fn set_poll(&self, request: Request<proto::SetPollRequest>) -> Reply<proto::SetPollResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::SetPollRequest { opco_id, interval } = request.get_ref();
        // `Duration::try_from` is not used, since it overflows on `i64::MIN` seconds.
        let interval = interval
            .filter(|interval| interval.nanos == 0)
            .and_then(|interval| interval.seconds.try_into().ok())
            .map(Duration::from_secs);
        let poll = self.service.syncs.set_poll(&tenant, opco_id, interval).await?;
        Ok(Response::new(proto::SetPollResponse { poll: Some(poll_message(poll)) }))
    }

    async fn get_poll(&self, request: Request<proto::GetPollRequest>) -> Reply<proto::GetPollResponse> {
        let poll = self.service.syncs.poll(&self.tenant(&request).await?, &request.get_ref().opco_id).await?;
        Ok(Response::new(proto::GetPollResponse { poll: Some(poll_message(poll)) }))
    }

    async fn delete_poll(
        &self,
        request: Request<proto::DeletePollRequest>,
    ) -> Reply<proto::DeletePollResponse> {
        self.service.syncs.delete_poll(&self.tenant(&request).await?, &request.get_ref().opco_id).await?;
        Ok(Response::new(proto::DeletePollResponse {}))
    }
}

fn poll_message(poll: Poll) -> proto::Poll {
    proto::Poll {
        opco_id: poll.opco,
        interval: Some(prost_types::Duration { seconds: poll.interval_seconds, nanos: 0 }),
        state: if poll.suspended_at.is_some() { PollState::Suspended } else { PollState::Active }.into(),
        next_sync_time: Some(view::timestamp(poll.next_at)),
        suspend_time: poll.suspended_at.map(view::timestamp),
        last_job_id: poll.last_sync.map(|id| id.to_string()).unwrap_or_default(),
    }
}
