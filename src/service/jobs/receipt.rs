//! What was done for a job: its calls and actions while it is kept, and its receipt for years after.

use uuid::Uuid;

use super::{Jobs, Scope};
use crate::{proto, refusal::Refusal, view};

impl Jobs {
    pub async fn calls_and_actions(&self, id: Uuid, scope: Scope<'_>) -> Result<proto::JobHistory, Refusal> {
        Ok(view::history_message(&self.find(id, scope).await?))
    }

    pub async fn receipt(&self, id: Uuid, scope: Scope<'_>) -> Result<proto::GetReceiptResponse, Refusal> {
        let store = &self.relay.store;
        // The job is read first, so that if retention moves it meanwhile it is seen twice, and not missed.
        let job = store.job(id).await?.filter(|job| scope.includes(job));
        let mut receipts = Vec::from_iter(job.as_ref().and_then(view::receipt_message));
        let kept = store.receipts(id, scope.tenant).await?;
        receipts.extend(kept.into_iter().filter(|receipt| scope.includes_opco(&receipt.opco_id)));
        receipts.dedup_by_key(|receipt| receipt.create_time);
        let mut receipts = receipts.into_iter();
        let receipt = receipts.next().ok_or_else(Refusal::job_not_found)?;
        Ok(proto::GetReceiptResponse { receipt: Some(receipt), earlier: receipts.collect() })
    }
}
