"""What can go wrong, by what the caller should do about it."""

from collections.abc import Iterable
from typing import NamedTuple

import grpc
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo, RetryInfo
from google.rpc.status_pb2 import Status

from opcorelay.v1.job_pb2 import Job

# What a broken connection looks like. The relay's own refusals also carry a reason.
_CONNECTION_CODES = {
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
}


class Fault(NamedTuple):
    """One remark about one place in the paperwork, such as `cerfa.employeur.siret`."""

    path: str
    message: str


class RelayError(Exception):
    """Its `code` is stable, such as `VALIDATION_ERROR` or `OPCO_REJECTED`."""

    def __init__(self, code: str, message: str, details: Iterable[Fault] = ()) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.details = list(details)

    def __str__(self) -> str:
        faults = (": ".join(filter(None, fault)) for fault in self.details)
        return "\n  ".join([f"{self.code}: {self.message}", *faults])


class RefusedError(RelayError):
    """The relay refused the call, and would refuse it again."""


class UnavailableError(RelayError):
    """The relay is away or busy. A submit may have been accepted: repeat it only with `idempotency_key`."""

    retry_after: float = 0
    """The least time to wait, in seconds, where the relay names one."""
    idempotency_key: str | None = None
    """The key of the submit that got no answer."""


class JobError(RelayError):
    """The job failed or was cancelled. Its steps show what did arrive."""

    job: Job


class OutcomeUnknownError(JobError):
    """The paperwork may have arrived. Check with the OPCO, then resolve the job at its `revision`."""


def job_error(job: Job) -> JobError:
    kind = OutcomeUnknownError if job.error.code == "OUTCOME_UNKNOWN" else JobError
    error = kind(
        job.error.code or "CANCELLED",
        job.error.message or f"job {job.job_id} is cancelled",
        (Fault(detail.path, detail.message) for detail in job.error.details),
    )
    error.job = job
    return error


def call_error(failed: grpc.RpcError) -> RelayError:
    info, bad_request, retry = ErrorInfo(), BadRequest(), RetryInfo()
    trailers = {entry.key: entry.value for entry in failed.trailing_metadata() or ()}
    for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        # Unpack leaves a message of another type as it is.
        for message in (info, bad_request, retry):
            detail.Unpack(message)
    code, text = failed.code(), failed.details() or ""
    broken = not info.reason and code in _CONNECTION_CODES
    if broken or code == grpc.StatusCode.UNAVAILABLE or retry.HasField("retry_delay"):
        error = UnavailableError(info.reason or "UNAVAILABLE", text)
        error.retry_after = retry.retry_delay.ToTimedelta().total_seconds()
        return error
    faults = (Fault(fault.field, fault.description) for fault in bad_request.field_violations)
    return RefusedError(info.reason or "REFUSED", text, faults)
