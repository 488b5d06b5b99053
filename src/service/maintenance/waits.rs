//! Raises `job.waiting` for the jobs that have waited longer than `jobs.announce_wait_after`.
//!
//! It is a periodic pass, since a held lane or tenant writes nothing to its jobs. A wait goes on through
//! failed calls. It is announced once, and again only for a new reason that has itself lasted as long.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::sleep;
use uuid::Uuid;

use crate::{
    job::{Change, Event, Job, Stage, Time},
    proto,
    service::{
        relay::Relay,
        store::{Announcement, StoreError},
    },
    view::{self, JobView},
};

const JOBS_PER_PAGE: usize = 500;
const PAUSE_BETWEEN_PAGES: Duration = Duration::from_millis(20);
const LONGEST_PERIOD: Duration = Duration::from_secs(15);

/// Runs until it is aborted.
pub async fn run_wait_announcements(relay: Arc<Relay>) {
    let period = (relay.policy.announce_wait_after / 4).min(LONGEST_PERIOD);
    loop {
        sleep(period).await;
        let tenants = relay.store.cached_settings().hooks.subscribers(Event::JobWaiting);
        if !tenants.is_empty()
            && let Ok(true) = relay.dispatch.take_duty("waits", period.mul_f64(0.9)).await
            && let Err(error) = announce_all(&relay, &tenants).await
        {
            tracing::warn!(%error, "cannot announce the jobs that wait");
        }
    }
}

async fn announce_all(relay: &Relay, subscribers: &[Uuid]) -> anyhow::Result<()> {
    let tenants = relay.store.tenants_with_open_jobs(subscribers).await?;
    if tenants.is_empty() {
        return Ok(());
    }
    // A replica that has just started knows of no hold, and would take an old wait for a new one.
    try_join_all(relay.dispatch.lanes().map(|lane| lane.flush())).await?;
    let pauses = relay.store.pause_times().await?;
    for tenant in tenants {
        for ids in relay.store.open_job_ids(tenant).await?.chunks(JOBS_PER_PAGE) {
            announce_page(relay, tenant, ids, &pauses).await?;
            if ids.len() == JOBS_PER_PAGE {
                sleep(PAUSE_BETWEEN_PAGES).await;
            }
        }
    }
    Ok(())
}

async fn announce_page(
    relay: &Relay,
    tenant: Uuid,
    ids: &[Uuid],
    pauses: &HashMap<String, Time>,
) -> Result<(), StoreError> {
    let now = relay.store.now();
    let long_ago = now - relay.policy.announce_wait_after;
    let jobs = relay.store.idle_jobs(ids, long_ago).await?;
    let due = Vec::from_iter(jobs.into_iter().filter_map(|(job, last)| {
        let wait = Wait::of(relay, &job, pauses.get(&**job.opco()).copied())?;
        let sequence = last.as_ref().map_or(1, |last| last.sequence + 1);
        let reasons = wait.reasons_if_due(last, long_ago)?;
        let next = Announcement { job_id: job.id(), sequence, announced_at: now, reasons };
        Some((job, next, wait.shown))
    }));
    if due.is_empty() {
        return Ok(());
    }

    let mut transaction = relay.store.begin().await?;
    let recorded =
        transaction.announce_waits(&Vec::from_iter(due.iter().map(|(job, next, _)| (job, next)))).await?;
    let mut events = relay.webhook_sender.events(tenant);
    for (job, _, shown) in due.into_iter().filter(|(job, ..)| recorded.contains(&job.id())) {
        events.add(Event::JobWaiting, job.opco(), || {
            let mut message = view::job_message(&job, job.revision());
            message.wait.get_or_insert(shown);
            JobView::from(message)
        });
    }
    transaction.commit(&events.deliveries).await?;
    events.send();
    Ok(())
}

/// A job's present wait.
struct Wait {
    /// As a read of the job shows it.
    shown: proto::Wait,
    /// Since when the job has waited, for any reason.
    since: Time,
    /// Since when it has waited for the reason that is shown.
    reason_since: Time,
}

impl Wait {
    fn of(relay: &Relay, job: &Job, paused_at: Option<Time>) -> Option<Self> {
        let changes = &job.history().changes;
        let is_wait = |change: &&Change| view::wait_in(change.stage()).is_some();
        let last_move =
            changes.iter().rposition(|change| change.stage() != Stage::Calling && !is_wait(&change));
        let (ready_at, revision, later) = match last_move {
            Some(at) => (changes[at].at(), changes[at].revision, &changes[at + 1..]),
            None => (job.created_at(), 1, &changes[..]),
        };

        let hold = relay.hold_on(job);
        let [paused_since, held_since] =
            [paused_at, hold.map(|hold| hold.since)].map(|since| since.map(|since| since.max(ready_at)));
        // A long wait's first changes are dropped from the history.
        let is_trimmed = later.first().is_some_and(|first| first.revision > revision + 1);
        let own_since = if is_trimmed { Some(ready_at) } else { later.iter().find(is_wait).map(Change::at) };
        let since = [own_since, paused_since, held_since].into_iter().flatten().min()?;

        let (shown, reason_since) = match view::wait_in(job.stage()) {
            Some(shown) => {
                let waits = later.iter().rev().filter(is_wait);
                (shown, waits.take_while(|change| change.stage() == job.stage()).last()?.at())
            }
            None => {
                let shown = relay.lane_wait(job.opco(), hold)?;
                let is_paused = shown.reason() == proto::WaitReason::Paused;
                (shown, if is_paused { paused_since } else { held_since }?)
            }
        };
        Some(Self { shown, since, reason_since })
    }

    /// If the wait is to be announced now, all the reasons that will then have been given for it.
    fn reasons_if_due(&self, last: Option<Announcement>, long_ago: Time) -> Option<Vec<i32>> {
        let reason = self.shown.reason;
        match last.filter(|last| last.announced_at >= self.since) {
            None => (self.since <= long_ago).then(|| vec![reason]),
            Some(Announcement { reasons, .. }) => (self.reason_since <= long_ago
                && !reasons.contains(&reason))
            .then(|| [reasons, vec![reason]].concat()),
        }
    }
}
