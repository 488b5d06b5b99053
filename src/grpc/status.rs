//! Converts a refusal to a gRPC status with `google.rpc` details, and back.

use std::{collections::HashMap, error::Error, sync::Arc};

use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use crate::refusal::{Code, Refusal};

/// Details travel as base64 in a trailer, and standard clients refuse trailers over 8 KiB.
const MAX_DETAIL_BYTES: usize = 4_000;
const MAX_MESSAGE_BYTES: usize = 400;

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.code {
            Code::Invalid => tonic::Code::InvalidArgument,
            Code::NoApiKey | Code::Unauthenticated => tonic::Code::Unauthenticated,
            Code::NotFound | Code::UnknownOpco => tonic::Code::NotFound,
            Code::Timeout => tonic::Code::DeadlineExceeded,
            Code::Conflict | Code::IdempotencyKeyReused => tonic::Code::FailedPrecondition,
            Code::CursorExpired => tonic::Code::OutOfRange,
            Code::TooLarge | Code::BacklogFull => tonic::Code::ResourceExhausted,
            Code::NotSupported | Code::MethodNotAllowed => tonic::Code::Unimplemented,
            Code::OpcoForbidden => tonic::Code::PermissionDenied,
            Code::OpcoError | Code::Unavailable => tonic::Code::Unavailable,
            Code::Internal => tonic::Code::Internal,
        };
        let mut details = ErrorDetails::with_error_info(refusal.code.name(), "opco-relay", HashMap::new());
        if refusal.retry_after.is_some() {
            details.set_retry_info(refusal.retry_after);
        }
        let mut bytes = 0;
        for (listed, fault) in refusal.details.iter().enumerate() {
            bytes += fault.path.len() + fault.message.len() + 8;
            if bytes > MAX_DETAIL_BYTES {
                details.add_bad_request_violation("", format!("and {} more", refusal.details.len() - listed));
                break;
            }
            details.add_bad_request_violation(&fault.path, &fault.message);
        }
        let message = &refusal.message[..refusal.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let mut status = Self::with_error_details(code, message, details);
        status.set_source(Arc::new(refusal));
        status
    }
}

/// The refusal behind a status, untruncated, for callers in this process such as the REST gateway.
pub fn refusal_in(status: &Status) -> Refusal {
    status.source().and_then(|source| source.downcast_ref()).cloned().unwrap_or_else(Refusal::internal)
}

/// For a request that is refused before it reaches a service.
pub fn refusal_response(refusal: Refusal) -> axum::response::Response {
    Status::from(refusal).into_http()
}
