//! The same calls through REST or gRPC, with jobs and refusals in one form.

use futures_util::future::join_all;
use opco_relay::view::JobView;
use reqwest::RequestBuilder;
use tonic::Status;
use tonic_types::StatusExt;

use crate::support::proto::{CancelJobRequest, Job, Resolution, ResolveJobRequest, SubmitJobRequest};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Api {
    Rest,
    Grpc,
}

/// Runs `test` through both at once.
pub async fn both(test: impl AsyncFn(Api)) {
    join_all([Api::Rest, Api::Grpc].map(|api| test(api))).await;
}

#[derive(Debug)]
pub struct Refused {
    code: String,
    /// The message, and each detail as `path: message`.
    words: String,
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(answer: Result<T, Refused>, code: &str, words: &str) {
    let refused = answer.unwrap_err();
    assert!(
        refused.code == code && refused.words.contains(words),
        "expected {code} and {words:?}: {refused:?}"
    );
}

impl From<Status> for Refused {
    fn from(status: Status) -> Self {
        let faults = status.get_details_bad_request().into_iter().flat_map(|bad| bad.field_violations);
        let details: String =
            faults.map(|fault| format!(" {}: {}", fault.field, fault.description)).collect();
        Self {
            code: status.get_details_error_info().unwrap().reason,
            words: format!("{}{details}", status.message()),
        }
    }
}

pub async fn ask(request: RequestBuilder) -> Result<Value, Refused> {
    let Reply { status, body, .. } = request.reply().await;
    if status < 300 {
        return Ok(body);
    }
    let (error, text) = (&body["error"], |value: &Value| value.as_str().unwrap().to_owned());
    let details = error["details"].as_array().unwrap().iter();
    let details: String =
        details.map(|at| format!(" {}: {}", text(&at["path"]), text(&at["message"]))).collect();
    Err(Refused { code: text(&error["code"]), words: text(&error["message"]) + &details })
}

pub fn shown(job: Job) -> Value {
    json!(JobView::from(job))
}

impl Api {
    pub async fn submit(self, cfa: &Cfa, sample: &Sample) -> String {
        match self {
            Self::Rest => cfa.submit(sample).await,
            Self::Grpc => cfa.submit_grpc(sample).await,
        }
    }

    pub async fn resume(self, cfa: &Cfa, earlier: &str, sample: &Sample) -> Result<String, Refused> {
        Ok(match self {
            Self::Rest => {
                let receipt = ask(cfa.posting(sample).query(&[("resumes", earlier)])).await?;
                receipt["jobId"].as_str().unwrap().to_owned()
            }
            Self::Grpc => {
                let request = SubmitJobRequest { resumes: earlier.into(), ..cfa.grpc_request(sample) };
                cfa.grpc().submit_job(request).await?.into_inner().job_id
            }
        })
    }

    pub async fn cancel(self, cfa: &Cfa, id: &str) -> Result<Value, Refused> {
        match self {
            Self::Rest => ask(cfa.post(&format!("jobs/{id}/cancel"))).await,
            Self::Grpc => {
                let request = CancelJobRequest { job_id: id.into(), ..Default::default() };
                Ok(shown(cfa.grpc().cancel_job(request).await?.into_inner().job.unwrap()))
            }
        }
    }

    /// `how` is `arrived` or `resend`, and `result` may be null.
    pub async fn resolve(self, cfa: &Cfa, id: &str, how: &str, result: Value) -> Result<Value, Refused> {
        match self {
            Self::Rest => {
                let body = json!({ "resolution": how, "result": result });
                ask(cfa.post(&format!("jobs/{id}/resolve")).json(&body)).await
            }
            Self::Grpc => {
                let resolution = Resolution::from_str_name(&format!("RESOLUTION_{}", how.to_uppercase()));
                let request = ResolveJobRequest {
                    job_id: id.into(),
                    resolution: resolution.unwrap_or_default().into(),
                    result_json: if result.is_null() { String::new() } else { result.to_string() },
                    ..Default::default()
                };
                Ok(shown(cfa.grpc().resolve_job(request).await?.into_inner().job.unwrap()))
            }
        }
    }

    pub async fn subscribe(self, cfa: &Cfa, id: &str, after_revision: Option<u32>) -> Subscriber {
        match self {
            Self::Rest => {
                let mut request = cfa.get(&format!("jobs/{id}/events"));
                if let Some(revision) = after_revision {
                    request = request.header("last-event-id", revision);
                }
                Subscriber::Rest(Box::new(request.events().await))
            }
            Self::Grpc => Subscriber::Grpc(Box::new(cfa.watch(id, after_revision).await)),
        }
    }
}

pub enum Subscriber {
    Rest(Box<Events>),
    Grpc(Box<Watch>),
}

impl Subscriber {
    /// Every job that is sent, once the server has closed the stream.
    pub async fn rest(self) -> Vec<Value> {
        let job_in = |event: Event| {
            assert_eq!(event.id, Some(event.data["revision"].to_string()), "{event:?}");
            event.data
        };
        match self {
            Self::Rest(events) => events.rest().await.into_iter().map(job_in).collect(),
            Self::Grpc(watch) => watch.rest().await.into_iter().map(shown).collect(),
        }
    }
}
