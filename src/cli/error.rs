//! The exit codes and errors of the client commands.

use std::{error::Error as _, fmt::Display, io, iter, path::Path, time::Duration};

use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::{
    job::FailureCode,
    proto::{self, Detail, Job, JobState},
    view::ErrorView,
};

/// The exit codes. A command about many files ends with the highest that one of them got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    JobFailed = 1,
    /// Also what clap exits with.
    Usage = 2,
    Refused = 3,
    JobCancelled = 4,
    Unavailable = 5,
    OutcomeUnknown = 6,
}

impl Exit {
    pub fn of(job: &Job) -> Self {
        let in_doubt = job.error.as_ref().is_some_and(|e| e.code == FailureCode::OutcomeUnknown.name());
        match job.state() {
            JobState::Failed if in_doubt => Self::OutcomeUnknown,
            JobState::Failed => Self::JobFailed,
            JobState::Cancelled => Self::JobCancelled,
            JobState::Unspecified | JobState::Pending | JobState::Processing | JobState::Completed => {
                Self::Done
            }
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    pub code: String,
    pub message: String,
    pub details: Vec<Detail>,
    /// The minimum wait before a retry. `None` when retrying would not help.
    pub retry_after: Option<Duration>,
}

impl Error {
    fn new(exit: Exit, code: &str, message: impl Into<String>) -> Self {
        Self { exit, code: code.into(), message: message.into(), details: Vec::new(), retry_after: None }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, "USAGE", message)
    }

    pub fn unreadable(path: &Path, cause: impl Display) -> Self {
        Self::usage(format!("cannot read {}: {cause}", path.display()))
    }

    /// Paperwork that the relay would refuse, found before it was sent.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Exit::Refused, "VALIDATION_ERROR", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(Exit::Refused, "TOO_LARGE", message)
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { retry_after: Some(Duration::ZERO), ..Self::new(Exit::Unavailable, "UNAVAILABLE", message) }
    }

    /// The REST API's `error` object.
    pub fn view(&self) -> ErrorView {
        let Self { code, message, details, .. } = self;
        proto::Error { code: code.clone(), message: message.clone(), details: details.clone() }.into()
    }
}

/// The innermost error is the one that names the cause, such as a refused connection.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let extra = status.get_error_details();
        let Some(info) = extra.error_info() else { return without_reason(&status) };
        let advised = extra.retry_info().map(|retry| retry.retry_delay.unwrap_or_default());
        let retry_after = advised.or((status.code() == Code::Unavailable).then_some(Duration::ZERO));
        let exit = if retry_after.is_some() { Exit::Unavailable } else { Exit::Refused };
        let violations = extra.bad_request().into_iter().flat_map(|bad| &bad.field_violations);
        let details = violations
            .map(|fault| Detail { path: fault.field.clone(), message: fault.description.clone() })
            .collect();
        Self { details, retry_after, ..Self::new(exit, &info.reason, status.message()) }
    }
}

/// For a status without `ErrorInfo`. The relay always sends one, so this status came from the
/// connection or from a proxy.
fn without_reason(status: &Status) -> Error {
    let cause = status.source().map_or_else(|| status.message().to_owned(), root_cause);
    match status.code() {
        Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled | Code::DeadlineExceeded => {
            Error::unreachable(format!("no answer from the relay: {cause}"))
        }
        Code::Unimplemented => Error::usage("this URL does not serve that gRPC call: check its port"),
        code => Error::new(Exit::Refused, "REFUSED", format!("{code:?}: {cause}")),
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::usage(format!("cannot write the output: {error}"))
    }
}
