//! Converts a job's calls and actions to the API's history and receipt.

use std::collections::BTreeSet;

use chrono::DateTime;
use prost_types::Timestamp;

use super::{job_message, numbers::step_numbers, timestamp};
use crate::{
    job::{Action, CallOutcome, CallRecord, Job},
    proto,
};

pub fn history_message(job: &Job) -> proto::JobHistory {
    let (history, outcome) = (job.history(), job.outcome());
    // A sync counts its reads as attempts, and those have no record.
    let steps = if job.job_type().is_sync() { 0 } else { history.steps.len() };
    let attempts: u32 = (0..steps).map(|step| history.latest(step, job.revision()).calls).sum();
    let listed = BTreeSet::from_iter(outcome.calls.iter().map(|call| (call.step, call.attempt)));
    proto::JobHistory {
        calls: outcome.calls.iter().map(|call| call_message(job, call)).collect(),
        actions: outcome.actions.iter().map(|action| action_message(job, action)).collect(),
        unlisted_attempts: attempts.saturating_sub(listed.len() as u32),
    }
}

/// None for a sync. A receipt is kept for years, so it leaves out all free text that may name a person: the
/// OPCO's replies and messages, and notes.
pub fn receipt_message(job: &Job) -> Option<proto::Receipt> {
    if job.job_type().is_sync() {
        return None;
    }
    let shown = job_message(job, job.revision());
    let mut steps = shown.progress.unwrap_or_default().steps;
    let proto::JobHistory { mut calls, mut actions, unlisted_attempts } = history_message(job);
    steps.iter_mut().for_each(|step| step.result_json.clear());
    calls.iter_mut().for_each(|call| call.message.clear());
    actions.iter_mut().for_each(|action| action.note.clear());
    Some(proto::Receipt {
        job_id: shown.job_id,
        opco_id: shown.opco_id,
        r#type: shown.r#type,
        state: shown.state,
        reference: shown.reference,
        subject: shown.subject,
        numbers: shown.numbers,
        steps,
        calls,
        actions,
        unlisted_attempts,
        error_code: shown.error.unwrap_or_default().code,
        resumes: shown.resumes,
        create_time: shown.create_time,
        finish_time: shown.finish_time,
    })
}

fn call_message(job: &Job, call: &CallRecord) -> proto::CallRecord {
    let step = call.step as usize;
    proto::CallRecord {
        step: job.step_name(step),
        attempt: call.attempt,
        send_time: time_at(call.sent_ms),
        duration_ms: call.duration_ms,
        http_status: call.http_status,
        outcome: call.outcome,
        cause: call.cause.map(|_| call.cause().name().to_owned()).unwrap_or_default(),
        message: call.message.clone(),
        json_sha256: hex::encode(&call.json_sha256),
        file_sha256: hex::encode(&call.file_sha256),
        numbers: step_numbers(job, step).filter(|_| call.outcome() == CallOutcome::Accepted),
    }
}

fn action_message(job: &Job, action: &Action) -> proto::Action {
    proto::Action {
        r#type: action.action_type,
        actor: action.actor,
        time: time_at(action.at_ms),
        revision: action.revision,
        note: job.outcome().notes.get(&action.revision).cloned().unwrap_or_default(),
    }
}

fn time_at(ms: i64) -> Option<Timestamp> {
    DateTime::from_timestamp_millis(ms).map(timestamp)
}
