//! Why a request was not carried out. `grpc` and `rest` each map the code to a status, in one place.

use std::time::Duration;

use crate::job::{Detail, IllegalMove};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    pub details: Vec<Detail>,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    #[strum(serialize = "VALIDATION_ERROR")]
    Invalid,
    /// No usable `X-API-KEY`. The name that callers see is Opcovia's.
    #[strum(serialize = "HTTP_ERROR")]
    NoApiKey,
    /// No valid caller token, admin token or token for all tenants.
    Unauthenticated,
    NotFound,
    UnknownOpco,
    MethodNotAllowed,
    /// The request did not arrive in time.
    #[strum(serialize = "REQUEST_TIMEOUT")]
    Timeout,
    /// The object is not in a state that allows this.
    Conflict,
    /// Retention has deleted events that a feed's reader has not seen.
    CursorExpired,
    TooLarge,
    IdempotencyKeyReused,
    BacklogFull,
    NotSupported,
    /// The OPCO refused the CFA's key on a direct read (status, key info), or its new key.
    OpcoForbidden,
    /// The OPCO gave no usable answer to a direct read.
    OpcoError,
    Unavailable,
    Internal,
}

impl Code {
    pub fn name(self) -> &'static str {
        self.into()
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

    /// An internal error. Its cause goes to the log, and never into the reply.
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

impl From<IllegalMove> for Refusal {
    fn from(error: IllegalMove) -> Self {
        tracing::error!(%error, "a request failed");
        Self::internal()
    }
}
