//! The person who settles a job that failed with `OUTCOME_UNKNOWN`, by asking the OPCO what it holds.

use tokio::time::sleep;

use super::fleet::LEASE;
use super::records::Records;
use crate::support::*;

pub fn failed_step(job: &Value) -> &str {
    let mut steps = job["progress"]["steps"].as_array().unwrap().iter();
    steps.find(|step| step["status"] == "failed").unwrap()["name"].as_str().unwrap()
}

/// Returns the body of the request that resolves the job.
pub async fn decide(job: &Value, sample: &Sample, records: impl FnOnce() -> Records) -> Value {
    // Nobody answers in an instant. This also lets a frozen replica finish a call that it had begun.
    sleep(LEASE).await;
    match records().copies(sample, failed_step(job)).last() {
        Some(copy) => json!({ "resolution": "arrived", "result": copy.created, "revision": job["revision"] }),
        None => json!({ "resolution": "resend", "revision": job["revision"] }),
    }
}
