//! What callers do to jobs: submit, cancel and resolve them, and move them to a new key.

mod amend;
mod backlog;
mod draft;
mod enqueue;
mod tenant;

use std::sync::Arc;

pub use amend::{Resolution, Scope};
pub use enqueue::duplicate;
use uuid::Uuid;

use self::backlog::Backlog;
use crate::{
    job::{Detail, Priority},
    paperwork,
    refusal::Refusal,
    relay::{Relay, Tenant},
};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;
/// Reading and sealing more than this would hold up the other requests of its thread.
const MAX_INLINE_BYTES: usize = 2 << 20;

pub struct Submission {
    pub opco_id: String,
    /// Empty for none.
    pub idempotency_key: String,
    pub priority: Priority,
    pub resumes: Option<Uuid>,
    pub validate_only: bool,
    pub request: paperwork::Request,
    /// The size of `request`.
    pub bytes: usize,
}

pub enum Submitted {
    Created(Uuid),
    Duplicate(Uuid),
    /// A dry run found no fault, only these warnings.
    Valid(Vec<Detail>),
}

pub struct Intake {
    relay: Arc<Relay>,
    limits: paperwork::Limits,
    backlog: Backlog,
}

impl Intake {
    pub fn new(relay: Arc<Relay>, limits: paperwork::Limits) -> Arc<Self> {
        Arc::new(Self { relay, limits, backlog: Backlog::default() })
    }

    /// Check, seal, INSERT, add to the lane, answer.
    pub async fn submit(
        self: &Arc<Self>,
        tenant: Tenant,
        submission: Submission,
    ) -> Result<Submitted, Refusal> {
        check_idempotency_key(&submission.idempotency_key)?;
        let earlier = match submission.resumes {
            Some(id) => Some(Box::pin(self.job_to_resume(&tenant, id)).await?),
            None => None,
        };
        let draft = if submission.bytes > MAX_INLINE_BYTES {
            let intake = self.clone();
            let drafting = tokio::task::spawn_blocking(move || intake.draft(&tenant, submission, earlier));
            drafting.await.map_err(|_| Refusal::internal())??
        } else {
            self.draft(&tenant, submission, earlier)?
        };
        match draft {
            draft::Draft::Checked(warnings) => Ok(Submitted::Valid(warnings)),
            draft::Draft::Sealed(job) => self.enqueue(job).await,
        }
    }
}

pub fn check_idempotency_key(key: &str) -> Result<(), Refusal> {
    if key.len() > MAX_IDEMPOTENCY_KEY_BYTES {
        let limit = format!("is longer than the limit of {MAX_IDEMPOTENCY_KEY_BYTES} bytes");
        return Err(Refusal::invalid("Idempotency-Key", limit));
    }
    Ok(())
}
