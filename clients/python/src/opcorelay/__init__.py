"""A client for opco-relay. The generated messages and stubs are in `opcorelay.v1`."""

from opcorelay.errors import Fault, JobError, OutcomeUnknownError, RefusedError, RelayError, UnavailableError
from opcorelay.relay import Relay
from opcorelay.v1.job_pb2 import Job, JobState, Priority, StepState
from opcorelay.v1.job_service_pb2 import Composite, File, Paperwork, SubmitJobRequest
from opcorelay.webhook import (
    VerifiedWebhook,
    WebhookVerificationError,
    verify_opcovia_signature,
    verify_webhook,
)

__all__ = [
    "Composite",
    "Fault",
    "File",
    "Job",
    "JobError",
    "JobState",
    "OutcomeUnknownError",
    "Paperwork",
    "Priority",
    "RefusedError",
    "Relay",
    "RelayError",
    "StepState",
    "SubmitJobRequest",
    "UnavailableError",
    "VerifiedWebhook",
    "WebhookVerificationError",
    "verify_opcovia_signature",
    "verify_webhook",
]
