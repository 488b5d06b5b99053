//! Makes a database that was restored from a backup safe to start from.

use anyhow::ensure;
use uuid::Uuid;

use crate::{
    job::{CallBody, Policy},
    paperwork::{self, Numbers},
    secret::{KeyRing, Secret},
    service::store::{Store, Written},
};

const JOBS_PER_PAGE: i64 = 1_000;

/// Pauses the lanes of `opcos`, and puts every open step in doubt, since it may have been sent after the
/// backup was made. Gives the number of open jobs.
pub async fn after_restore<'a>(
    database_url: &Secret,
    ring: KeyRing,
    opcos: impl Iterator<Item = &'a str>,
    policy: &Policy,
) -> anyhow::Result<u64> {
    let store = Store::open(database_url, ring).await?;
    let running = store.running_replicas().await?;
    ensure!(running == 0, "{running} replicas hold a lease. Stop them all, then run this again");
    for opco in opcos {
        store.set_paused(opco, true).await?;
    }
    let (mut after, mut count) = (Uuid::nil(), 0);
    loop {
        let mut ids = Vec::from_iter(store.open_jobs(after, JOBS_PER_PAGE).await?.iter().map(|job| job.id));
        ids.dedup();
        let Some(&last) = ids.last() else { return Ok(count) };
        after = last;
        let mut transaction = store.begin().await?;
        for id in ids {
            let Some(mut job) = transaction.lock_job(id).await?.filter(|job| !job.job_type().is_sync())
            else {
                continue;
            };
            job.note_restored(store.now(), policy)?;
            // So that a repeat, submitted once the replicas are up, cannot overtake it.
            if job.may_have_left()
                && let Ok(Some(body)) = store.call_body(&job).await
                && let Ok(CallBody { keys: Some(keys), .. }) =
                    paperwork::prepare(&job, &body, || Numbers::of(&job))
            {
                job.note_identity(store.claim(&job, &keys).identity);
                transaction.take_claim(&job).await?;
            }
            count += u64::from(transaction.write(&job).await? == Written::Applied);
        }
        transaction.commit(&[]).await?;
    }
}
