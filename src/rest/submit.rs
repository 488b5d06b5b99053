//! The routes that take paperwork.

use axum::{
    Json,
    response::{IntoResponse, Response},
    routing::post,
};
use http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use utoipa::{
    IntoParams, OpenApi, ToSchema,
    openapi::{HttpMethod, Paths},
};

use super::{
    Route,
    error::Refused,
    extract::{Caller, Path, Query, RawBody, Service, enum_number, text},
    multipart::{self, FilePart},
    openapi::{request_body, schema_name},
};
use crate::{
    job::Kind,
    proto::{self, JobState, Priority, job_service_server::JobService, submit_job_request::Work},
    refusal::Refusal,
    view::{DetailView, PlannedCallView, work},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InPath {
    opco_id: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// Needed when the path names no OPCO and several are configured.
    opco_id: Option<String>,
    /// The caller's own id for the job, in up to 255 bytes. Several jobs may have the same.
    reference: Option<String>,
    /// `high` (the default), `normal` or `low`.
    priority: Option<String>,
    /// A failed or cancelled job whose completed steps this one takes over.
    #[param(format = Uuid)]
    resumes: Option<String>,
    /// Checks the request, lists warnings and queues nothing.
    #[param(value_type = Option<bool>)]
    validate_only: Option<String>,
    /// Sends the paperwork even if the OPCO holds it already.
    #[param(value_type = Option<bool>)]
    allow_duplicate: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Idempotency {
    /// The same key with the same request names the same job.
    #[param(rename = "Idempotency-Key", required = false, max_length = 255)]
    pub key: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Accepted {
    #[schema(format = Uuid)]
    job_id: String,
    /// `pending`, or `duplicate` when the idempotency key was seen before.
    status: &'static str,
    status_url: String,
    /// With `duplicate`: the status of that job.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    job_status: Option<String>,
}

impl Accepted {
    /// `duplicate` is the state of the job, if it is not a new one.
    pub fn response(opco_id: &str, job_id: String, duplicate: Option<JobState>) -> Response {
        let status = if duplicate.is_some() { "duplicate" } else { "pending" };
        let job_status = duplicate.map(|state| state.to_string());
        let job = Self { status_url: format!("/{opco_id}/jobs/{job_id}"), job_id, status, job_status };
        if duplicate.is_some() {
            Json(NotQueued::Duplicate(job)).into_response()
        } else {
            (StatusCode::ACCEPTED, Json(job)).into_response()
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Validated {
    /// Always `valid`.
    status: &'static str,
    /// What the OPCO is likely to refuse.
    warnings: Vec<DetailView>,
    /// The calls that would be made, in order.
    calls: Vec<PlannedCallView>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum NotQueued {
    Duplicate(Accepted),
    Validated(Validated),
}

pub fn rows() -> Vec<super::Row> {
    use crate::refusal::Code::*;
    let refusals = &[UnknownOpco, IdempotencyKeyReused, BacklogFull, NotSupported, NotFound, Conflict];
    routes().map(|route| (route, &refusals[..])).collect()
}

/// Two routes for each kind and for the composite: with the OPCO in the path, and in the query.
fn routes() -> impl Iterator<Item = Route> {
    #[derive(OpenApi)]
    #[openapi(paths(submit))]
    struct Template;

    let forms = [("/{opcoId}", "", ""), ("", "ByQuery", ", with the OPCO in the query")];
    let kinds = Kind::iter().map(Some).chain([None]);
    kinds.flat_map(move |kind| forms.map(|form| (kind, form))).map(|(kind, (prefix, suffix, how))| {
        let (route, what) = match kind {
            Some(kind) => (format!("{kind}s"), kind.name()),
            None => ("dossiers/complet".to_owned(), "dossier and what goes with it"),
        };
        let template = Template::openapi();
        let mut operation = template.paths.paths["/"].post.clone().unwrap_or_default();
        operation.operation_id = Some(format!("submit{}{suffix}", schema_name(kind)));
        operation.summary = Some(format!("Queue a {what}{how}"));
        operation.request_body = Some(request_body(kind));
        let mut paths = Paths::new();
        paths.add_path_operation(format!("{prefix}/{route}"), vec![HttpMethod::Post], operation);
        let handler =
            post(move |api, opco, query, caller, body| submit(kind, api, opco, query, caller, body));
        (Vec::from_iter(template.components.unwrap_or_default().schemas), paths, handler)
    })
}

/// Serves every route of [`routes`]. `kind` is `None` for the composite.
#[utoipa::path(
    post, path = "/", params(Idempotency, Options),
    responses(
        (status = 202, body = Accepted, description = "The job is stored, and will be carried out."),
        (status = 200, body = inline(NotQueued),
            description = "The idempotency key was seen before: this is the first job. \
                With `validateOnly`: the request has no fault."),
    )
)]
async fn submit(
    kind: Option<Kind>,
    api: Service,
    Path(path): Path<InPath>,
    Query(options): Query<Options>,
    caller: Caller,
    RawBody(body): RawBody,
) -> Result<Response, Refused> {
    let opco_id = opco_of(path.opco_id, options.opco_id)?;
    let validate_only = flag("validateOnly", options.validate_only)?;
    let allow_duplicate = flag("allowDuplicate", options.allow_duplicate)?;
    let priority = enum_number("priority", options.priority.as_deref(), Priority::as_str_name)?;
    let content_type = caller.0.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let (json, files) = match content_type.filter(|content_type| multipart::is_form(content_type)) {
        Some(content_type) => Box::pin(multipart::read(content_type, body)).await?,
        None => (text(body)?, Vec::new()),
    };
    let request = proto::SubmitJobRequest {
        opco_id,
        idempotency_key: idempotency(&caller.0)?.key,
        priority,
        resumes: options.resumes.unwrap_or_default(),
        validate_only,
        allow_duplicate,
        reference: options.reference.unwrap_or_default(),
        work: Some(to_work(kind, json, files)?),
    };

    let reply = api.submit_job(caller.request(request)).await?.into_inner();
    if validate_only {
        let warnings = reply.warnings.into_iter().map(Into::into).collect();
        let calls = reply.calls.into_iter().map(Into::into).collect();
        return Ok(Json(NotQueued::Validated(Validated { status: "valid", warnings, calls })).into_response());
    }
    let duplicate = reply.duplicate.then(|| reply.job_state());
    Ok(Accepted::response(&reply.opco_id, reply.job_id, duplicate))
}

pub(super) fn opco_of(in_path: Option<String>, in_query: Option<String>) -> Result<String, Refusal> {
    match (in_path, in_query) {
        (Some(a), Some(b)) if !a.eq_ignore_ascii_case(&b) => {
            Err(Refusal::invalid("opcoId", "differs between the path and the query"))
        }
        (a, b) => Ok(a.or(b).unwrap_or_default()),
    }
}

pub(super) fn flag(name: &str, given: Option<String>) -> Result<bool, Refusal> {
    match given.map(|flag| flag.to_ascii_lowercase()).as_deref() {
        None | Some("false" | "0") => Ok(false),
        Some("true" | "1" | "") => Ok(true),
        Some(_) => Err(Refusal::invalid(name, "must be true or false")),
    }
}

pub fn idempotency(headers: &HeaderMap) -> Result<Idempotency, Refusal> {
    let fault = |message| Refusal::invalid("Idempotency-Key", message);
    let mut given = headers.get_all("idempotency-key").into_iter();
    let Some(key) = given.next() else { return Ok(Idempotency { key: String::new() }) };
    if given.any(|other| other != key) {
        return Err(fault("is given twice, with different values"));
    }
    let key = str::from_utf8(key.as_bytes()).map_err(|_| fault("must be ASCII or UTF-8"))?;
    Ok(Idempotency { key: key.to_owned() })
}

fn to_work(kind: Option<Kind>, json: String, files: Vec<FilePart>) -> Result<Work, Refusal> {
    let twice = |kind: Kind| Refusal::invalid(kind.name(), "this file part is given twice");
    let misplaced =
        |part: Kind, whole| Refusal::invalid(part.name(), format!("is not a file part of a {whole}"));
    let Some(kind) = kind else {
        let mut composite = proto::Composite { json, ..Default::default() };
        for (index, (kind, content)) in files.iter().cloned().enumerate() {
            // Files are matched to a list's entries by position, so an empty input keeps its place before one.
            let is_filled = |(later, content): &FilePart| *later == kind && content.is_some();
            if content.is_none() && !(kind.is_list_in_composite() && files[index..].iter().any(is_filled)) {
                continue;
            }
            let file = content.map(|content| proto::File { content });
            let paperwork = proto::Paperwork { json: String::new(), file };
            if !work::add_part(&mut composite, kind, paperwork) {
                let is_a_part = Kind::of_composite().any(|part| part == kind);
                return Err(if is_a_part { twice(kind) } else { misplaced(kind, "composite") });
            }
        }
        return Ok(Work::Composite(composite));
    };

    let mut paperwork = proto::Paperwork { json, file: None };
    for (part, content) in files {
        let Some(content) = content else { continue };
        if part != kind {
            return Err(misplaced(part, kind.name()));
        }
        if paperwork.file.replace(proto::File { content }).is_some() {
            return Err(twice(kind));
        }
    }
    Ok(work::single(kind, paperwork))
}
