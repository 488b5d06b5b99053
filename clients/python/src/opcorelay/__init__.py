"""A client for opco-relay. The generated messages and stubs are in `opcorelay.v1`."""

from opcorelay.errors import Fault, JobError, OutcomeUnknownError, RefusedError, RelayError, UnavailableError
from opcorelay.relay import Relay
from opcorelay.v1.job_history_pb2 import Receipt
from opcorelay.v1.job_pb2 import Job, JobState, Priority, StepState
from opcorelay.v1.job_service_pb2 import Composite, File, ListJobsRequest, Paperwork, SubmitJobRequest
from opcorelay.v1.opco_service_pb2 import (
    Dossier,
    DossierView,
    Echeance,
    Facture,
    GetDossierRequest,
    ListDossiersRequest,
    ListFacturesRequest,
)
from opcorelay.v1.tenant_service_pb2 import EraseContractRequest, Tenant
from opcorelay.v1.webhook_service_pb2 import FeedEvent
from opcorelay.webhook import (
    VerifiedWebhook,
    WebhookVerificationError,
    verify_opcovia_signature,
    verify_webhook,
)

__all__ = [
    "Composite",
    "Dossier",
    "DossierView",
    "Echeance",
    "EraseContractRequest",
    "Facture",
    "Fault",
    "FeedEvent",
    "File",
    "GetDossierRequest",
    "Job",
    "JobError",
    "JobState",
    "ListDossiersRequest",
    "ListFacturesRequest",
    "ListJobsRequest",
    "OutcomeUnknownError",
    "Paperwork",
    "Priority",
    "Receipt",
    "RefusedError",
    "Relay",
    "RelayError",
    "StepState",
    "SubmitJobRequest",
    "Tenant",
    "UnavailableError",
    "VerifiedWebhook",
    "WebhookVerificationError",
    "verify_opcovia_signature",
    "verify_webhook",
]
