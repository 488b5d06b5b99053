//! Converts a stored job to the API's protobuf messages.

use chrono::DateTime;
use prost_types::Timestamp;

use super::numbers::{job_numbers, step_numbers};
use crate::{
    job::{Change, Detail, Failure, Job, JobType, Stage, State, Subject, Time},
    proto::{self, StepState, WaitReason},
};

/// The job as it stood at `revision`.
pub fn job_message(job: &Job, revision: u32) -> proto::Job {
    let (history, state) = (job.history(), job.history().state_at(revision));
    let steps = Vec::from_iter(
        (0..history.steps.len()).map(|step| step_message(job, history.latest(step, revision))),
    );
    let updated = timestamp(history.time_of(revision).unwrap_or(job.created_at()));
    let mut wait = wait_in(history.latest(history.step_at(revision), revision).stage());
    if let (Some(wait), Some(last_failure)) = (&mut wait, &job.outcome().last_failure)
        && revision == history.revision()
    {
        wait.message = format!("{} {}", wait.message, last_failure.message);
    }
    let (completed, total) = if job.job_type() == JobType::SyncDiscovery {
        let Change { batches_completed, batches, .. } = history.latest(0, revision);
        (batches_completed, batches)
    } else {
        (steps.iter().filter(|step| step.state() == StepState::Completed).count() as u32, steps.len() as u32)
    };
    proto::Job {
        job_id: job.id().to_string(),
        opco_id: job.opco().to_string(),
        // The stored enums and the API's share their numbers.
        r#type: job.job_type().into(),
        state: state.into(),
        priority: job.priority().into(),
        revision,
        attempts: steps.iter().map(|step| step.attempts).sum(),
        result_json: if state == State::Completed { steps[0].result_json.clone() } else { String::new() },
        duplicate_of: if steps.iter().all(|step| !step.duplicate_of.is_empty()) {
            steps[0].duplicate_of.clone()
        } else {
            String::new()
        },
        note: job
            .outcome()
            .notes
            .range(..=revision)
            .next_back()
            .map(|(_, note)| note.clone())
            .unwrap_or_default(),
        reference: job.reference().unwrap_or_default().to_owned(),
        tenant_id: job.tenant().simple().to_string(),
        numbers: job_numbers(job, revision, &steps),
        subject: subject_message(job),
        progress: Some(proto::Progress { completed, total, steps }),
        error: job.outcome().failure_at(revision).map(Into::into),
        wait,
        resumes: job.resumes().map(|id| id.to_string()).unwrap_or_default(),
        create_time: Some(timestamp(job.created_at())),
        update_time: Some(updated),
        finish_time: state.is_final().then_some(updated),
    }
}

/// One entry of the history. Operators read it, so the step's result is left out.
pub fn change_message(job: &Job, change: Change) -> proto::Change {
    proto::Change {
        revision: change.revision,
        time: Some(timestamp(change.at())),
        step: Some(proto::Step { result_json: String::new(), ..step_message(job, change) }),
        wait: wait_in(change.stage()),
        note: job.outcome().notes.get(&change.revision).cloned().unwrap_or_default(),
    }
}

fn subject_message(job: &Job) -> Option<proto::Subject> {
    let Subject { dossier, facture } = job.outcome().subject.as_deref().cloned().unwrap_or_default();
    let cited =
        job.outcome().cited.as_ref().and_then(|cited| cited.dossiers.first()).filter(|_| dossier.is_none());
    let subject = proto::Subject {
        numero_interne_dossier: cited.cloned().unwrap_or_default(),
        dossier: dossier.map(|dossier| proto::DossierSubject {
            siret_cfa: dossier.siret_cfa,
            siret_employeur: dossier.siret_employeur,
            date_debut_contrat: dossier.date_debut_contrat,
        }),
        facture: facture.map(|facture| proto::FactureSubject {
            numero: facture.numero,
            montant_total: facture.montant_total,
            siret_emetteur: facture.siret_emetteur,
        }),
    };
    Some(subject).filter(|subject| *subject != proto::Subject::default())
}

fn step_message(job: &Job, change: Change) -> proto::Step {
    let state = match change.stage() {
        Stage::Queued => StepState::Pending,
        Stage::Calling | Stage::Syncing => StepState::Processing,
        Stage::Retrying
        | Stage::InDoubt
        | Stage::AwaitingDeca
        | Stage::AwaitingEarlierJob
        | Stage::HeldByOutage
        | Stage::HeldByCredentials
        | Stage::HeldByApiKey
        | Stage::Throttled => StepState::Waiting,
        Stage::Completed => StepState::Completed,
        Stage::Failed => StepState::Failed,
        Stage::Cancelled => StepState::Cancelled,
    };
    let result = job.outcome().result(change.step as usize).filter(|_| state == StepState::Completed);
    proto::Step {
        name: job.step_name(change.step as usize),
        state: state.into(),
        attempts: change.calls,
        result_json: result.unwrap_or_default().to_owned(),
        recovered: change.recovered,
        duplicate_of: result.and(job.outcome().duplicate_of.get(&change.step)).cloned().unwrap_or_default(),
        uncertain_attempts: change.uncertain_calls,
        numbers: result.and_then(|_| step_numbers(job, change.step as usize)),
        resumed: change.revision == 1 && state == StepState::Completed,
    }
}

pub fn wait_in(stage: Stage) -> Option<proto::Wait> {
    Some(wait(match stage {
        Stage::Retrying => WaitReason::Retry,
        Stage::InDoubt => WaitReason::Lookup,
        Stage::AwaitingDeca => WaitReason::DecaNumber,
        Stage::AwaitingEarlierJob => WaitReason::EarlierJob,
        Stage::HeldByOutage => WaitReason::Outage,
        Stage::HeldByCredentials => WaitReason::Credentials,
        Stage::HeldByApiKey => WaitReason::ApiKey,
        Stage::Throttled => WaitReason::Throttled,
        Stage::Queued
        | Stage::Calling
        | Stage::Syncing
        | Stage::Completed
        | Stage::Failed
        | Stage::Cancelled => return None,
    }))
}

pub fn wait(reason: WaitReason) -> proto::Wait {
    let message = match reason {
        WaitReason::Unspecified => "",
        WaitReason::Retry => "The call will be tried again.",
        WaitReason::Lookup => "The call may have arrived, so it is being looked up.",
        WaitReason::DecaNumber => "The OPCO has not assigned the DECA number yet.",
        WaitReason::Outage => "The OPCO, or its route for this call, is down. Jobs resume when it is back.",
        WaitReason::Credentials => {
            "The OPCO refuses the relay's client credentials. Its operator must check them."
        }
        WaitReason::EarlierJob => "An earlier job is sending the same paperwork, or may have sent it.",
        WaitReason::ApiKey => {
            "The OPCO refuses this API key. Jobs resume when it is replaced or works again."
        }
        WaitReason::Throttled => "The OPCO has asked for fewer calls.",
        WaitReason::Paused => "An operator has paused this OPCO's lane.",
    };
    proto::Wait { reason: reason.into(), message: message.to_owned() }
}

impl From<&Failure> for proto::Error {
    fn from(failure: &Failure) -> Self {
        Self {
            code: failure.code().name().to_owned(),
            message: failure.message.clone(),
            details: failure.details.iter().cloned().map(Into::into).collect(),
        }
    }
}

impl From<Detail> for proto::Detail {
    fn from(Detail { path, message }: Detail) -> Self {
        Self { path, message }
    }
}

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp { seconds: time.timestamp(), nanos: time.timestamp_subsec_nanos() as i32 }
}

/// None outside the years 1 to 9999, the range of a protobuf `Timestamp`.
pub fn time_from(timestamp: Timestamp) -> Option<Time> {
    let seconds =
        Some(timestamp.seconds).filter(|seconds| (-62_135_596_800..=253_402_300_799).contains(seconds))?;
    DateTime::from_timestamp(seconds, timestamp.nanos.try_into().ok()?)
}
