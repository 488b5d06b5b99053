//! The JSON of what a job sent, or would send: its history, its receipt and a dry run's calls.

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    json::{StepView, filled},
    subject_json::{NumbersView, SubjectView},
    time_text,
};
use crate::proto;

/// What was done for a job, oldest first.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = JobHistory)]
pub struct HistoryView {
    calls: Vec<CallView>,
    actions: Vec<ActionView>,
    /// Attempts that `calls` leaves out: the oldest of a long outage, and those of version 0.1.0.
    unlisted_attempts: u32,
}

/// One POST of paperwork to the OPCO.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = CallRecord)]
struct CallView {
    step: String,
    /// A call that is repeated with a new token after a 401 has the same.
    attempt: u32,
    #[schema(value_type = String, format = DateTime)]
    sent_at: Option<String>,
    /// Null while the call is under way, or if its worker was lost.
    #[schema(required)]
    duration_ms: Option<u32>,
    #[schema(required)]
    http_status: Option<u32>,
    outcome: String,
    /// Why it did not succeed, as an error code.
    #[schema(required)]
    cause: Option<String>,
    /// The start of the error's message. A receipt leaves it out.
    #[schema(required)]
    message: Option<String>,
    /// Of the JSON body or part, byte for byte as it was sent, in lower-case hex.
    json_sha256: String,
    #[schema(required)]
    file_sha256: Option<String>,
    numbers: NumbersView,
}

/// Something that a caller or an operator did to a job.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Action)]
struct ActionView {
    r#type: String,
    actor: String,
    #[schema(value_type = String, format = DateTime)]
    at: Option<String>,
    /// The revision that it made.
    revision: u32,
    /// The note of a resolution. A receipt leaves it out.
    #[schema(required)]
    note: Option<String>,
}

/// What a job sent, and what came of it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = JobReceipt)]
struct OneReceiptView {
    job_id: String,
    opco_id: String,
    r#type: String,
    status: String,
    #[schema(required)]
    reference: Option<String>,
    #[schema(required)]
    subject: Option<SubjectView>,
    numbers: NumbersView,
    /// Without their `result`.
    steps: Vec<StepView>,
    calls: Vec<CallView>,
    actions: Vec<ActionView>,
    /// Attempts that `calls` leaves out: the oldest of a long outage, and those of version 0.1.0.
    unlisted_attempts: u32,
    #[schema(required)]
    error_code: Option<String>,
    /// The job whose receipt has the calls of the steps that are `resumed`.
    #[schema(required)]
    resumes: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Option<String>,
    #[schema(required, format = DateTime)]
    finished_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Receipt)]
pub struct ReceiptView {
    #[serde(flatten)]
    latest: OneReceiptView,
    /// The receipts of deleted jobs that had the same idempotency key, and so the same id. Newest first.
    earlier: Vec<OneReceiptView>,
}

/// A call that a dry run would make.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = PlannedCall)]
pub struct PlannedCallView {
    step: String,
    /// Below the OPCO's base URL.
    path: String,
    /// As it would be sent, less any numbers that earlier steps have yet to give.
    #[schema(value_type = Value)]
    json: Option<Box<RawValue>>,
    /// Null if `json` may still gain numbers.
    #[schema(required)]
    json_sha256: Option<String>,
    #[schema(required)]
    file_sha256: Option<String>,
}

impl From<proto::JobHistory> for HistoryView {
    fn from(proto::JobHistory { calls, actions, unlisted_attempts }: proto::JobHistory) -> Self {
        Self { calls: views(calls), actions: views(actions), unlisted_attempts }
    }
}

impl From<proto::CallRecord> for CallView {
    fn from(call: proto::CallRecord) -> Self {
        Self {
            outcome: call.outcome().to_string(),
            step: call.step,
            attempt: call.attempt,
            sent_at: time_text(call.send_time),
            duration_ms: call.duration_ms,
            http_status: call.http_status,
            cause: filled(call.cause),
            message: filled(call.message),
            json_sha256: call.json_sha256,
            file_sha256: filled(call.file_sha256),
            numbers: call.numbers.into(),
        }
    }
}

impl From<proto::Action> for ActionView {
    fn from(action: proto::Action) -> Self {
        Self {
            r#type: action.r#type().to_string(),
            actor: action.actor().to_string(),
            at: time_text(action.time),
            revision: action.revision,
            note: filled(action.note),
        }
    }
}

impl From<proto::Receipt> for OneReceiptView {
    fn from(receipt: proto::Receipt) -> Self {
        Self {
            r#type: receipt.r#type().to_string(),
            status: receipt.state().to_string(),
            job_id: receipt.job_id,
            opco_id: receipt.opco_id,
            reference: filled(receipt.reference),
            subject: receipt.subject.map(Into::into),
            numbers: receipt.numbers.into(),
            steps: views(receipt.steps),
            calls: views(receipt.calls),
            actions: views(receipt.actions),
            unlisted_attempts: receipt.unlisted_attempts,
            error_code: filled(receipt.error_code),
            resumes: filled(receipt.resumes),
            created_at: time_text(receipt.create_time),
            finished_at: time_text(receipt.finish_time),
        }
    }
}

impl From<proto::GetReceiptResponse> for ReceiptView {
    fn from(proto::GetReceiptResponse { receipt, earlier }: proto::GetReceiptResponse) -> Self {
        Self { latest: receipt.unwrap_or_default().into(), earlier: views(earlier) }
    }
}

impl From<proto::PlannedCall> for PlannedCallView {
    fn from(call: proto::PlannedCall) -> Self {
        Self {
            step: call.step,
            path: call.path,
            json: RawValue::from_string(call.json).ok(),
            json_sha256: filled(call.json_sha256),
            file_sha256: filled(call.file_sha256),
        }
    }
}

fn views<M, V: From<M>>(messages: Vec<M>) -> Vec<V> {
    messages.into_iter().map(Into::into).collect()
}
