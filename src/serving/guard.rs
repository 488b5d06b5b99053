//! The checks that a request passes before any service sees it.

use std::sync::Arc;

use axum::{Router, body::Body, extract::Request, response::Response, routing::Route};
use http::{HeaderMap, header};
use tokio_util::task::TaskTracker;
use tower::{ServiceExt, layer::layer_fn, service_fn};

use super::Admission;
use crate::{
    grpc,
    refusal::{Code, Refusal},
    rest,
    secret::Secret,
};

/// The bearer tokens that a request guard accepts.
#[derive(Clone)]
pub enum Tokens {
    NotNeeded,
    /// `Authorization: Bearer` with one of these. `setting` is the configuration key that holds them.
    OneOf {
        tokens: Vec<Secret>,
        setting: &'static str,
    },
}

impl Tokens {
    fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Self::OneOf { tokens, setting } = self else { return Ok(()) };
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        let message = match offered {
            Some((_, offered)) if tokens.iter().any(|token| token.matches(offered.trim_ascii())) => {
                return Ok(());
            }
            _ if tokens.is_empty() => format!("This is closed until {setting} is set in the configuration."),
            Some(_) => "The bearer token is not valid.".to_owned(),
            None => "The header Authorization: Bearer <token> is missing.".to_owned(),
        };
        Err(Refusal::new(Code::Unauthenticated, message))
    }
}

pub struct RequestGuard {
    pub tokens: Tokens,
    pub admission: Arc<Admission>,
    pub tasks: TaskTracker,
}

impl RequestGuard {
    pub fn guard(self, routes: Router) -> Router {
        let guard = Arc::new(self);
        routes.route_layer(layer_fn(move |route: Route| {
            let guard = guard.clone();
            service_fn(move |request| check_and_run(guard.clone(), request, route.clone()))
        }))
    }
}

/// Each request runs to its end in its own task. So a caller who disconnects neither cancels it between
/// two writes, nor frees its reservation while its body is still in memory.
async fn check_and_run(guard: Arc<RequestGuard>, request: Request, route: Route) -> Result<Response, !> {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let answering = guard.tasks.clone().spawn(async move {
        let (head, body) = request.into_parts();
        // The token is checked first, so that an unauthenticated upload takes no memory.
        guard.tokens.check(&head.headers)?;
        let (body, _reservation) = guard.admission.admit(body, is_grpc).await?;
        let Ok(response) = route.oneshot(Request::from_parts(head, Body::from(body))).await;
        Ok(response)
    });
    let refuse = if is_grpc { grpc::refusal_response } else { rest::refusal_response };
    Ok(answering.await.unwrap_or_else(|_| Err(Refusal::internal())).unwrap_or_else(refuse))
}
