//! Why a request was not carried out. `grpc` and `rest` each map the code to a status, once.

use std::time::Duration;

use crate::job::Detail;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    pub details: Vec<Detail>,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Invalid,
    /// No usable `X-API-KEY`.
    NoApiKey,
    /// No valid caller token or admin token.
    Unauthenticated,
    NotFound,
    UnknownOpco,
    MethodNotAllowed,
    /// The request did not arrive in time.
    Timeout,
    /// The object is not in a state that allows this.
    Conflict,
    TooLarge,
    IdempotencyKeyReused,
    BacklogFull,
    NotSupported,
    /// The OPCO refused the CFA's key on a question put to it directly.
    OpcoForbidden,
    /// The OPCO gave no usable answer to a question put to it directly.
    OpcoError,
    Unavailable,
    Internal,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "VALIDATION_ERROR",
            // Opcovia's name for it.
            Self::NoApiKey => "HTTP_ERROR",
            Self::Unauthenticated => "UNAUTHENTICATED",
            Self::NotFound => "NOT_FOUND",
            Self::UnknownOpco => "UNKNOWN_OPCO",
            Self::MethodNotAllowed => "METHOD_NOT_ALLOWED",
            Self::Timeout => "REQUEST_TIMEOUT",
            Self::Conflict => "CONFLICT",
            Self::TooLarge => "TOO_LARGE",
            Self::IdempotencyKeyReused => "IDEMPOTENCY_KEY_REUSED",
            Self::BacklogFull => "BACKLOG_FULL",
            Self::NotSupported => "NOT_SUPPORTED",
            Self::OpcoForbidden => "OPCO_FORBIDDEN",
            Self::OpcoError => "OPCO_ERROR",
            Self::Unavailable => "UNAVAILABLE",
            Self::Internal => "INTERNAL",
        }
    }
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: Vec::new(), retry_after: None }
    }

    /// The message repeats the first fault, for callers that show nothing else.
    pub fn faults(code: Code, details: Vec<Detail>) -> Self {
        let mut message = match details.first() {
            Some(Detail { path, message }) if path.is_empty() => message.clone(),
            Some(Detail { path, message }) => format!("{path}: {message}"),
            None => "The request is not valid.".to_owned(),
        };
        if details.len() > 1 {
            message += &format!(" (and {} more)", details.len() - 1);
        }
        Self { details, ..Self::new(code, message) }
    }

    pub fn invalid(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self::faults(Code::Invalid, vec![Detail::new(path, message)])
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message).retry_after(Duration::from_secs(1))
    }

    /// The cause belongs in the log, not in a reply.
    pub fn internal() -> Self {
        Self::new(Code::Internal, "The service failed. Its log has the cause.")
    }

    pub fn job_not_found() -> Self {
        Self::new(Code::NotFound, "There is no such job.")
    }

    pub fn cannot_cancel(why: &str) -> Self {
        Self::new(Code::Conflict, format!("The job cannot be cancelled: {why}."))
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}
