//! Status streams. A stream holds no queue: it reads the job when hinted, and sends the revisions
//! that the caller has not seen. So a slow reader costs one job's worth of memory.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::stream::BoxStream;
use tonic::Status;
use uuid::Uuid;

use super::{Api, jobs::present};
use crate::{dispatch::Topic, intake::Scope, proto::StreamJobStatusResponse, refusal::Refusal, view};

pub const MAX_STREAMS: usize = 50_000;
/// The longest that a lost hint delays an update.
const POLL_PERIOD: Duration = Duration::from_secs(2);
const IDS_PER_POLL: usize = 2_000;

pub type JobStream = BoxStream<'static, Result<StreamJobStatusResponse, Status>>;

impl Api {
    pub(super) async fn watch(
        &self,
        id: Uuid,
        scope: &Scope<'_>,
        after: Option<u32>,
    ) -> Result<JobStream, Refusal> {
        let full =
            |_| Refusal::unavailable(format!("This replica is at its limit of {MAX_STREAMS} streams."));
        let place = self.streams.clone().try_acquire_owned().map_err(full)?;
        // Before the read, so that no change falls between the two.
        let mut hinted = self.relay.dispatch.hints().subscribe(Topic(id));
        let mut job = self.intake.find(id, scope).await?;
        let mut seen = after.unwrap_or(job.history.revision() - 1);
        if seen > job.history.revision() {
            let fault = format!("is past the job's revision, which is {}", job.history.revision());
            return Err(Refusal::invalid("afterRevision", fault));
        }

        let relay = self.relay.clone();
        Ok(Box::pin(async_stream::stream! {
            let _place = place;
            loop {
                while let Some(revision) = job.history.revision_after(seen) {
                    seen = revision;
                    let is_last = revision == job.history.revision();
                    let job = if is_last { present(&relay, &job) } else { view::job_message(&job, revision) };
                    yield Ok(StreamJobStatusResponse { job: Some(job) });
                }
                if job.state().is_final() {
                    return;
                }
                let next = match relay.stopping.run_until_cancelled(hinted.changed()).await {
                    Some(()) => Box::pin(relay.store.job(id)).await.map_err(Refusal::from),
                    None => Err(Refusal::unavailable("This replica is shutting down. Resume the stream.")),
                };
                match next.and_then(|job| job.ok_or_else(Refusal::job_not_found)) {
                    Ok(next) => job = next,
                    Err(refusal) => {
                        yield Err(refusal.into());
                        return;
                    }
                }
            }
        }))
    }

    /// Makes up for lost hints, with one query for all streams. Runs until it is aborted.
    pub async fn poll_watched_jobs(self: Arc<Self>) {
        let (hints, mut last) = (self.relay.dispatch.hints(), HashMap::new());
        loop {
            tokio::time::sleep(POLL_PERIOD).await;
            let mut fences = HashMap::new();
            let watched = hints.watched_jobs();
            for ids in watched.chunks(IDS_PER_POLL) {
                let Ok(found) = self.relay.store.fences(ids).await else { continue };
                fences.extend(ids.iter().map(|&id| (id, None)));
                fences.extend(found.into_iter().map(|(id, fence)| (id, Some(fence))));
            }
            for (&id, _) in fences.iter().filter(|&(id, fence)| last.get(id) != Some(fence)) {
                hints.send_here(Topic(id));
            }
            last = fences;
        }
    }
}
