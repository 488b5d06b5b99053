//! Converts `SubmitJob`'s request and reply to and from the service's types.

use prost::Message;
use strum::IntoEnumIterator;
use uuid::Uuid;

use crate::{
    job::{Kind, Priority},
    paperwork::in_words,
    proto,
    refusal::Refusal,
    service::{Submission, Submitted, parse_reference},
    view::work,
};

pub fn submission(request: proto::SubmitJobRequest) -> Result<Submission, Refusal> {
    let bytes = request.encoded_len();
    let proto::SubmitJobRequest {
        opco_id,
        idempotency_key,
        priority,
        resumes,
        validate_only,
        allow_duplicate,
        reference,
        work,
    } = request;
    let priority = match priority {
        0 => Priority::High,
        given => given.try_into().map_err(|_| Refusal::invalid("priority", "must be high, normal or low"))?,
    };
    let resumes = match resumes.trim() {
        "" => None,
        id => Some(Uuid::try_parse(id).map_err(|_| Refusal::invalid("resumes", "must be a job's id"))?),
    };
    let request = work::into_request(work.ok_or_else(|| {
        let names = in_words(Kind::iter().map(Kind::name).chain(["composite"]), "or");
        Refusal::invalid("work", format!("one of {names} is required"))
    })?);
    Ok(Submission {
        opco_id,
        idempotency_key,
        reference: parse_reference(&reference)?,
        priority,
        resumes,
        validate_only,
        allow_duplicate,
        request,
        bytes,
    })
}

pub fn response(submitted: Submitted, opco_id: &str) -> proto::SubmitJobResponse {
    let mut response = proto::SubmitJobResponse { opco_id: opco_id.to_owned(), ..Default::default() };
    match submitted {
        Submitted::Created(id) => response.job_id = id.to_string(),
        Submitted::Duplicate(id, state) => {
            (response.job_id, response.duplicate) = (id.to_string(), true);
            response.job_state = state.into();
        }
        Submitted::Valid(warnings, calls) => {
            (response.warnings, response.calls) = (warnings.into_iter().map(Into::into).collect(), calls);
        }
    }
    response
}
