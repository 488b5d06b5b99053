//! Idempotency keys, as submits and syncs both use them.

use uuid::Uuid;

use super::{Tenant, store::Store};
use crate::{
    job::{Detail, Job, State, random_id},
    proto,
    refusal::{Code, Refusal},
};

const MAX_KEY_BYTES: usize = 255;

/// What became of a request for a job.
pub enum Submitted {
    Created(Uuid),
    /// The request repeats the one that made this job, which is in this state.
    Duplicate(Uuid, State),
    /// A dry run found no fault, only these warnings, and would make these calls.
    Valid(Vec<Detail>, Vec<proto::PlannedCall>),
}

/// The id of the job that `key` names. An empty key gives a new id.
pub fn job_id(tenant: &Tenant, key: &str) -> Result<Uuid, Refusal> {
    if key.len() > MAX_KEY_BYTES {
        let limit = format!("is longer than the limit of {MAX_KEY_BYTES} bytes");
        return Err(Refusal::invalid("Idempotency-Key", limit));
    }
    Ok(if key.is_empty() { random_id() } else { tenant.hash.job_id(key) })
}

/// The jobs that `key` names in a tenant that keys were merged into, whose job ids come from several hashes.
/// For any other tenant it reads nothing, and gives none.
pub async fn jobs_across_merges(store: &Store, tenant: &Tenant, key: &str) -> Result<Vec<Job>, Refusal> {
    let (merged, mut jobs) = (Vec::from_iter(store.cached_settings().merged_hashes(tenant.id())), Vec::new());
    if !merged.is_empty() && !key.is_empty() {
        for hash in merged.iter().chain([&tenant.hash]) {
            jobs.extend(Box::pin(store.job(hash.job_id(key))).await?);
        }
    }
    Ok(jobs)
}

/// The answer to the request that made `repeat`, whose key already names `stored`.
pub fn duplicate(stored: &Job, repeat: &Job) -> Result<Submitted, Refusal> {
    let id = stored.id();
    if stored.is_same_request(repeat) {
        return Ok(Submitted::Duplicate(id, stored.state()));
    }
    let how = if stored.has_other_reference(repeat) {
        "has another reference"
    } else {
        "was made from another request"
    };
    let message = format!("This idempotency key belongs to job {id}, which {how}.");
    Err(Refusal::new(Code::IdempotencyKeyReused, message))
}
