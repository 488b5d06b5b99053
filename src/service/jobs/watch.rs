//! Status streams. A stream has no queue: on a hint it reads the job again, and sends the revisions that
//! the caller has not seen. So a slow reader costs the memory of one job.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::Stream;
use uuid::Uuid;

use super::{Jobs, Scope};
use crate::{proto, refusal::Refusal, service::dispatch::Topic, view};

pub const MAX_STREAMS: usize = 50_000;
/// The longest that a lost hint delays an update.
const POLL_PERIOD: Duration = Duration::from_secs(2);
const IDS_PER_POLL: usize = 2_000;

impl Jobs {
    /// Streams the job at each revision after `after` (by default, from its present one) until it ends.
    pub async fn watch(
        self: &Arc<Self>,
        id: Uuid,
        scope: Scope<'_>,
        after: Option<u32>,
    ) -> Result<impl Stream<Item = Result<proto::Job, Refusal>> + use<>, Refusal> {
        let full =
            |_| Refusal::unavailable(format!("This replica is at its limit of {MAX_STREAMS} streams."));
        let permit = self.streams.clone().try_acquire_owned().map_err(full)?;
        // Subscribes before the read, so that no change falls between the two.
        let mut hinted = self.relay.dispatch.hints().subscribe(Topic(id));
        let mut job = self.find(id, scope).await?;
        let mut seen = after.unwrap_or(job.revision() - 1);
        if seen > job.revision() {
            let fault = format!("is past the job's revision, which is {}", job.revision());
            return Err(Refusal::invalid("afterRevision", fault));
        }

        let (jobs, scope) = (self.clone(), Scope { tenant: scope.tenant, opco_id: "" });
        Ok(async_stream::try_stream! {
            let _permit = permit;
            loop {
                while let Some(revision) = job.history().revision_after(seen) {
                    seen = revision;
                    let is_last = revision == job.revision();
                    yield if is_last { jobs.show(&job, scope) } else { view::job_message(&job, revision) };
                }
                if job.state().is_final() {
                    return;
                }
                let changed = jobs.relay.stopping.run_until_cancelled(hinted.changed()).await;
                changed.ok_or_else(|| Refusal::unavailable("This replica is shutting down. Resume the stream."))?;
                job = Box::pin(jobs.find(id, scope)).await?;
            }
        })
    }

    /// Polls the fences of all watched jobs, in case a hint was lost. Runs until it is aborted.
    pub(in crate::service) async fn poll_watched_jobs(self: Arc<Self>) {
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
