//! Files each delivered dossier in the register under its `numeroExterne`. It follows the jobs at a steady
//! pace, so that a delivery pays nothing for it and a burst of jobs does not share the database with it.

use std::{sync::Arc, time::Duration};

use uuid::Uuid;

use crate::{
    job::{FailureCode, Job, State},
    paperwork::Numbers,
    service::{
        Relay,
        store::{DossierNumbers, StoreError},
    },
};

const PERIOD: Duration = Duration::from_secs(2);
/// 250 jobs a second, which is twice what eleven OPCOs allow by default.
const JOBS_PER_PASS: i64 = 500;
/// A job is dated before it is stored. One that takes longer than this to store is left for a read to file.
const STORING_TIME: Duration = Duration::from_secs(3);

/// Runs until it is aborted. One replica makes each pass.
pub async fn run_number_indexing(relay: Arc<Relay>) {
    let mut after = Uuid::nil();
    loop {
        tokio::time::sleep(PERIOD).await;
        if matches!(relay.dispatch.take_duty("number-indexing", PERIOD.mul_f64(0.9)).await, Ok(true)) {
            match pass(&relay, after).await {
                Ok(last) => after = last.unwrap_or_default(),
                Err(error) => tracing::warn!(%error, "cannot index the numbers of dossiers"),
            }
        }
    }
}

/// Looks at the unindexed jobs that follow `after`, and gives the last of them if there are more.
async fn pass(relay: &Relay, after: Uuid) -> Result<Option<Uuid>, StoreError> {
    let mut transaction = relay.store.begin().await?;
    transaction.note_new_dossiers(relay.store.now() - STORING_TIME, JOBS_PER_PASS).await?;
    let (mut jobs, last) = transaction.unindexed_dossiers(after, JOBS_PER_PASS).await?;
    jobs.retain(|job| !may_yet_deliver_its_dossier(job));
    if !jobs.is_empty() {
        let dossiers = Vec::from_iter(jobs.iter().filter_map(dossier_numbers));
        transaction.index_dossiers(&dossiers, &Vec::from_iter(jobs.iter().map(Job::id))).await?;
    }
    transaction.commit(&[]).await?;
    Ok(last)
}

/// A job that has failed may be resolved or started again, unless the OPCO rejected it.
fn may_yet_deliver_its_dossier(job: &Job) -> bool {
    job.step() == 0
        && !matches!(job.state(), State::Completed | State::Cancelled)
        && job.failure().is_none_or(|failure| failure.code() != FailureCode::OpcoRejected)
}

fn dossier_numbers(job: &Job) -> Option<DossierNumbers<'_>> {
    let Numbers { numero_interne, numero_externe, .. } = Numbers::of(job);
    Some(DossierNumbers { job, numero_interne: numero_interne?, numero_externe: numero_externe? })
}
