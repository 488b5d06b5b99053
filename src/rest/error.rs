//! Converts a refusal to an HTTP reply.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    grpc::refusal_in,
    proto,
    refusal::{Code, Refusal},
    view::ErrorView,
};

#[derive(Serialize, ToSchema)]
pub struct ErrorReply {
    error: ErrorView,
}

impl From<Refusal> for ErrorReply {
    fn from(Refusal { code, message, details, .. }: Refusal) -> Self {
        let details = details.into_iter().map(Into::into).collect();
        Self { error: proto::Error { code: code.name().to_owned(), message, details }.into() }
    }
}

pub fn refusal_response(refusal: Refusal) -> Response {
    let status = match refusal.code {
        Code::Invalid => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        // Opcovia answers 403 to a missing key.
        Code::NoApiKey | Code::OpcoForbidden => StatusCode::FORBIDDEN,
        Code::NotFound | Code::UnknownOpco => StatusCode::NOT_FOUND,
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::Timeout => StatusCode::REQUEST_TIMEOUT,
        Code::Conflict => StatusCode::CONFLICT,
        Code::CursorExpired => StatusCode::GONE,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::IdempotencyKeyReused => StatusCode::UNPROCESSABLE_ENTITY,
        Code::BacklogFull => StatusCode::TOO_MANY_REQUESTS,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        Code::NotSupported => StatusCode::NOT_IMPLEMENTED,
        Code::OpcoError => StatusCode::BAD_GATEWAY,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    };
    let retry_after = refusal.retry_after;
    let mut response = (status, Json(ErrorReply::from(refusal))).into_response();
    if let Some(wait) = retry_after {
        response.headers_mut().insert(header::RETRY_AFTER, wait.as_secs().max(1).into());
    }
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// A handler's error: a refusal from the gateway itself or from a gRPC service.
pub struct Refused(pub Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl From<tonic::Status> for Refused {
    fn from(status: tonic::Status) -> Self {
        Self(refusal_in(&status))
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        refusal_response(self.0)
    }
}
