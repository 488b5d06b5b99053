//! `SubmitJob`'s request and reply, in the service's terms.

use prost::Message;
use strum::IntoEnumIterator;
use uuid::Uuid;

use crate::{
    job::{Kind, Priority},
    paperwork::{Input, Request},
    proto::{self, submit_job_request::Work},
    refusal::Refusal,
    service::{Submission, Submitted},
};

pub fn submission(request: proto::SubmitJobRequest) -> Result<Submission, Refusal> {
    let bytes = request.encoded_len();
    let proto::SubmitJobRequest { opco_id, idempotency_key, priority, resumes, validate_only, work } =
        request;
    let priority = match priority {
        0 => Priority::High,
        given => given.try_into().map_err(|_| Refusal::invalid("priority", "must be high, normal or low"))?,
    };
    let resumes = match resumes.trim() {
        "" => None,
        id => Some(Uuid::try_parse(id).map_err(|_| Refusal::invalid("resumes", "must be a job's id"))?),
    };
    let missing = "one of dossier, facture, convention, certificat, document or composite is required";
    let request = match work.ok_or_else(|| Refusal::invalid("work", missing))? {
        Work::Dossier(paperwork) => Request::Single(Kind::Dossier, input(paperwork)),
        Work::Facture(paperwork) => Request::Single(Kind::Facture, input(paperwork)),
        Work::Convention(paperwork) => Request::Single(Kind::Convention, input(paperwork)),
        Work::Certificat(paperwork) => Request::Single(Kind::Certificat, input(paperwork)),
        Work::Document(paperwork) => Request::Single(Kind::Document, input(paperwork)),
        Work::Composite(proto::Composite { dossier, convention, facture, certificat, documents, json }) => {
            let singles = Kind::iter().zip([dossier, convention, facture, certificat]);
            let singles = singles.filter_map(|(kind, paperwork)| Some((kind, paperwork?)));
            let parts = singles.chain(documents.into_iter().map(|document| (Kind::Document, document)));
            Request::Composite {
                json: Some(json).filter(|json| !json.is_empty()),
                parts: parts.map(|(kind, paperwork)| (kind, input(paperwork))).collect(),
            }
        }
    };
    Ok(Submission { opco_id, idempotency_key, priority, resumes, validate_only, request, bytes })
}

fn input(paperwork: proto::Paperwork) -> Input {
    Input { json: paperwork.json, file: paperwork.file.map(|file| file.content) }
}

pub fn response(submitted: Submitted, opco_id: &str) -> proto::SubmitJobResponse {
    let (job_id, duplicate, warnings) = match submitted {
        Submitted::Created(id) => (id.to_string(), false, Vec::new()),
        Submitted::Duplicate(id) => (id.to_string(), true, Vec::new()),
        Submitted::Valid(warnings) => (String::new(), false, warnings.into_iter().map(Into::into).collect()),
    };
    proto::SubmitJobResponse { job_id, duplicate, warnings, opco_id: opco_id.to_owned() }
}
