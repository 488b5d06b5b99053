//! The JSON that REST, webhooks and `--json` all show.

use chrono::SecondsFormat;
use prost_types::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use strum::VariantArray;
use utoipa::ToSchema;

use super::{
    subject_json::{NumbersView, SubjectView},
    time_from,
};
use crate::proto;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Job)]
pub struct JobView {
    #[schema(format = Uuid)]
    job_id: String,
    opco_id: String,
    tenant_id: String,
    /// The caller's own id for the job.
    #[schema(required)]
    reference: Option<String>,
    #[schema(required)]
    subject: Option<SubjectView>,
    r#type: String,
    status: String,
    priority: String,
    /// Starts at 1 and grows with each change.
    revision: u32,
    /// Calls made so far, over all steps.
    attempts: u32,
    progress: ProgressView,
    /// The OPCO's reply, once the job is completed. For a composite, the dossier's.
    #[schema(value_type = Value)]
    result: Option<Box<RawValue>>,
    numbers: NumbersView,
    #[schema(required)]
    error: Option<ErrorView>,
    /// Set while something holds the job back, such as a retry delay or an outage.
    #[schema(required)]
    wait: Option<WaitView>,
    /// The job whose completed steps this one took over.
    #[schema(required, format = Uuid)]
    resumes: Option<String>,
    /// Set when earlier jobs had delivered all of this one's paperwork: the job that delivered its first step.
    #[schema(required, format = Uuid)]
    duplicate_of: Option<String>,
    /// The note of the last person who resolved the job.
    #[schema(required)]
    note: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Option<String>,
    #[schema(required, format = DateTime)]
    finished_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Progress)]
struct ProgressView {
    completed: u32,
    total: u32,
    steps: Vec<StepView>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Step)]
pub(super) struct StepView {
    name: String,
    status: String,
    attempts: u32,
    #[schema(value_type = Value)]
    result: Option<Box<RawValue>>,
    /// The step got no reply of its own: a read of the OPCO, or a person, found that the paperwork had arrived.
    recovered: bool,
    /// The job that had delivered the same paperwork. This step made no call, and has that job's numbers.
    #[schema(required, format = Uuid)]
    duplicate_of: Option<String>,
    /// Those of `attempts` that got no usable answer, and so may have arrived.
    uncertain_attempts: u32,
    numbers: NumbersView,
    /// The job named in `resumes` had completed the step, so this job made no call for it.
    resumed: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Wait)]
pub struct WaitView {
    reason: String,
    message: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ErrorView {
    code: String,
    message: String,
    details: Vec<DetailView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Detail)]
pub struct DetailView {
    /// Such as `cerfa.employeur.siret`; empty when it is about the whole request.
    path: String,
    message: String,
}

/// One entry of a job's history: the state of the step that this revision changed.
#[derive(Serialize)]
pub struct ChangeView {
    revision: u32,
    time: Option<String>,
    step: Option<StepView>,
    wait: Option<WaitView>,
    note: Option<String>,
}

impl From<proto::Job> for JobView {
    fn from(job: proto::Job) -> Self {
        let (job_type, state, priority) = (job.r#type(), job.state(), job.priority());
        let proto::Progress { completed, total, steps } = job.progress.unwrap_or_default();
        Self {
            job_id: job.job_id,
            opco_id: job.opco_id,
            tenant_id: job.tenant_id,
            reference: filled(job.reference),
            subject: job.subject.map(Into::into),
            numbers: job.numbers.into(),
            r#type: job_type.to_string(),
            status: state.to_string(),
            priority: priority.to_string(),
            revision: job.revision,
            attempts: job.attempts,
            progress: ProgressView { completed, total, steps: steps.into_iter().map(Into::into).collect() },
            result: RawValue::from_string(job.result_json).ok(),
            error: job.error.map(Into::into),
            wait: job.wait.map(Into::into),
            resumes: filled(job.resumes),
            duplicate_of: filled(job.duplicate_of),
            note: filled(job.note),
            created_at: time_text(job.create_time),
            updated_at: time_text(job.update_time),
            finished_at: time_text(job.finish_time),
        }
    }
}

impl From<proto::Step> for StepView {
    fn from(step: proto::Step) -> Self {
        Self {
            status: step.state().to_string(),
            name: step.name,
            attempts: step.attempts,
            result: RawValue::from_string(step.result_json).ok(),
            recovered: step.recovered,
            duplicate_of: filled(step.duplicate_of),
            uncertain_attempts: step.uncertain_attempts,
            numbers: step.numbers.into(),
            resumed: step.resumed,
        }
    }
}

impl From<proto::Wait> for WaitView {
    fn from(wait: proto::Wait) -> Self {
        Self { reason: wait.reason().to_string(), message: wait.message }
    }
}

impl From<proto::Change> for ChangeView {
    fn from(proto::Change { revision, time, step, wait, note }: proto::Change) -> Self {
        Self {
            revision,
            time: time_text(time),
            step: step.map(Into::into),
            wait: wait.map(Into::into),
            note: filled(note),
        }
    }
}

impl From<proto::Error> for ErrorView {
    fn from(proto::Error { code, message, details }: proto::Error) -> Self {
        Self { code, message, details: details.into_iter().map(Into::into).collect() }
    }
}

impl From<proto::Detail> for DetailView {
    fn from(proto::Detail { path, message }: proto::Detail) -> Self {
        Self { path, message }
    }
}

/// Protobuf has an empty string where JSON has null.
pub(super) fn filled(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn time_text(timestamp: Option<Timestamp>) -> Option<String> {
    Some(time_from(timestamp?)?.to_rfc3339_opts(SecondsFormat::Millis, true))
}

/// The values of a protobuf enum, without `UNSPECIFIED`, which is always the first.
pub fn enum_values<E: VariantArray>() -> &'static [E] {
    &E::VARIANTS[1..]
}
