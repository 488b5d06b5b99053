"""The calls to the relay, repeated where that is safe."""

from __future__ import annotations

import copy
import math
import re
import time
import uuid
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

import grpc

from opcorelay._backoff import Backoff
from opcorelay.errors import UnavailableError, call_error, job_error
from opcorelay.v1.job_history_pb2 import Receipt
from opcorelay.v1.job_pb2 import Job, JobState
from opcorelay.v1.job_service_pb2 import (
    GetReceiptRequest,
    ListJobsRequest,
    StreamJobStatusRequest,
    SubmitJobRequest,
    SubmitJobResponse,
)
from opcorelay.v1.job_service_pb2_grpc import JobServiceStub
from opcorelay.v1.opco_service_pb2 import (
    Dossier,
    Facture,
    GetDossierRequest,
    ListDossiersRequest,
    ListFacturesRequest,
)
from opcorelay.v1.opco_service_pb2_grpc import OpcoServiceStub
from opcorelay.v1.tenant_service_pb2 import (
    DeleteTenantRequest,
    EraseContractRequest,
    EraseContractResponse,
    Erased,
    GetTenantRequest,
    Tenant,
    UpdateTenantRequest,
)
from opcorelay.v1.tenant_service_pb2_grpc import TenantServiceStub
from opcorelay.v1.webhook_service_pb2 import CreateFeedRequest, Feed, FeedEvent, ReadFeedRequest
from opcorelay.v1.webhook_service_pb2_grpc import WebhookServiceStub

_Request = TypeVar("_Request", contravariant=True)
_Reply = TypeVar("_Reply", covariant=True)
_ListRequest = TypeVar("_ListRequest", ListJobsRequest, ListDossiersRequest, ListFacturesRequest)
_Metadata = tuple[tuple[str, str], ...]

# Long enough to upload the largest request.
_CALL_TIMEOUT = 120.0
# Under the minute after which proxies commonly close a silent request.
_FEED_WAIT_SECONDS = 30
_FEED_PAGE_SIZE = 500
_CHANNEL_OPTIONS = [
    # A job can be silent for days, so only pings tell that its stream has died.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC would otherwise wait up to two minutes before it notices that the relay is back.
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # A refusal lists every fault in its trailers, which gRPC starts to drop at 8 KiB.
    ("grpc.max_metadata_size", 1 << 20),
]


class _Method(Protocol[_Request, _Reply]):
    def __call__(self, request: _Request, *, timeout: float, metadata: _Metadata) -> _Reply: ...


class Relay:
    """One CFA's connection to the relay. Threads may share it.

    `url` is the gRPC listener. `token` is the caller token where the relay asks for one, or the
    admin token. `all_tenants_token` replaces `api_key` for the hooks and feeds that follow all
    tenants. `tls` serves a private authority or mutual TLS. `retry_for` is how many seconds a
    method keeps trying while the relay is away or busy; `call` and `create_feed` try once.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        token: str | None = None,
        all_tenants_token: str | None = None,
        tls: grpc.ChannelCredentials | None = None,
        retry_for: float = 60,
    ) -> None:
        self._metadata: _Metadata = ()
        if api_key:
            self._metadata += (("x-api-key", _one_line("api_key", api_key)),)
        if token:
            self._metadata += (("authorization", f"Bearer {_one_line('token', token)}"),)
        if all_tenants_token:
            self._metadata += (("x-all-tenants-token", _one_line("all_tenants_token", all_tenants_token)),)
        self._retry_for = retry_for
        self.channel = _open(url, tls)
        """For the stubs of other services, whose methods go to `call`."""
        self.jobs = JobServiceStub(self.channel)
        self.webhooks = WebhookServiceStub(self.channel)
        self._opcos = OpcoServiceStub(self.channel)
        self._tenants = TenantServiceStub(self.channel)

    def __enter__(self) -> Relay:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    def call(self, method: _Method[_Request, _Reply], request: _Request) -> _Reply:
        """Makes one call of a generated stub, such as `jobs.CancelJob`, with credentials and typed errors."""
        try:
            return method(request, metadata=self._metadata, timeout=_CALL_TIMEOUT)
        except grpc.RpcError as failed:
            raise call_error(failed) from failed

    def submit(self, request: SubmitJobRequest) -> SubmitJobResponse:
        """Submits paperwork. Every try carries the same idempotency key, so there is one job at most.

        Give a key of your own to keep that true when your process restarts.
        """
        keyed = SubmitJobRequest(idempotency_key=str(uuid.uuid4()))
        keyed.MergeFrom(request)
        try:
            reply: SubmitJobResponse = self._retry(self.jobs.SubmitJob, keyed)
        except UnavailableError as error:
            error.idempotency_key = keyed.idempotency_key
            raise
        return reply

    def watch(
        self, job_id: str, *, after_revision: int | None = None, timeout: float | None = None
    ) -> Generator[Job, None, None]:
        """Yields each revision of a job once and in order, until it ends. A broken stream is resumed.

        It starts at the present state, or after `after_revision`; 0 replays the job's whole life.
        After `timeout` seconds it raises `TimeoutError`, and the job carries on.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        backoff = Backoff(self._retry_for, deadline)
        seen = after_revision
        while True:
            # Asking for the last revision again shows that the new stream works, even if the job is idle.
            request = StreamJobStatusRequest(job_id=job_id, after_revision=seen and seen - 1)
            left = None if timeout is None else deadline - time.monotonic()
            stream = self.jobs.StreamJobStatus(request, metadata=self._metadata, timeout=left)
            try:
                for reply in stream:
                    backoff.reset()
                    if reply.job.revision > (seen or 0):
                        seen = reply.job.revision
                        yield reply.job
                return
            except grpc.RpcError as failed:
                backoff.after(call_error(failed))
            finally:
                stream.cancel()

    def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Gives the job once it is completed, or raises a `JobError`."""
        last = Job()
        for job in self.watch(job_id, timeout=timeout):
            last = job
        if not last.HasField("finish_time"):
            raise UnavailableError("UNAVAILABLE", "the stream closed before the job ended")
        if last.state != JobState.JOB_STATE_COMPLETED:
            raise job_error(last)
        return last

    def list_jobs(self, request: ListJobsRequest) -> Iterator[Job]:
        """Yields the jobs that match, such as those with one `reference`, newest first."""
        for page in self._pages(self.jobs.ListJobs, request):
            yield from page.jobs

    def receipt(self, job_id: str) -> Receipt:
        """Gives what a job sent, with digests, even once the job has expired."""
        receipt: Receipt = self._retry(self.jobs.GetReceipt, GetReceiptRequest(job_id=job_id)).receipt
        return receipt

    def list_dossiers(self, request: ListDossiersRequest) -> Iterator[Dossier]:
        """Yields the dossiers that the OPCO holds. A page is read only when the last is used up."""
        for page in self._pages(self._opcos.ListDossiers, request):
            yield from page.dossiers

    def dossier(self, request: GetDossierRequest) -> Dossier:
        """Gives a whole dossier, with its instalments, by any of its three numbers."""
        dossier: Dossier = self._retry(self._opcos.GetDossier, request).dossier
        return dossier

    def list_factures(self, request: ListFacturesRequest) -> Iterator[Facture]:
        """Yields the invoices that the OPCO holds. A page is read only when the last is used up."""
        for page in self._pages(self._opcos.ListFactures, request):
            yield from page.factures

    def create_feed(self, events: Iterable[str] = ("*",), *, omit_cerfa: bool = False) -> Feed:
        """Starts keeping events. It tries once, since a repeat would make a second feed."""
        request = CreateFeedRequest(events=events, omit_cerfa=omit_cerfa)
        feed: Feed = self.call(self.webhooks.CreateFeed, request).feed
        return feed

    def follow(self, feed_id: str, *, after: str = "", wait: bool = True) -> Iterator[FeedEvent]:
        """Yields a feed's events once and in order, then waits for more unless `wait` is false.

        Store an event's `cursor` once it is handled, and give it as `after` to go on from there.
        """
        wait_seconds = _FEED_WAIT_SECONDS if wait else 0
        request = ReadFeedRequest(
            feed_id=feed_id, after=after, page_size=_FEED_PAGE_SIZE, wait_seconds=wait_seconds
        )
        while True:
            page = self._retry(self.webhooks.ReadFeed, request)
            if not page.events and not wait:
                return
            yield from page.events
            request.after = page.cursor

    def tenant(self) -> Tenant:
        tenant: Tenant = self._retry(self._tenants.GetTenant, GetTenantRequest()).tenant
        return tenant

    def name_tenant(self, name: str) -> Tenant:
        """Sets the name that operators see. An empty one removes it."""
        tenant: Tenant = self._retry(self._tenants.UpdateTenant, UpdateTenantRequest(name=name)).tenant
        return tenant

    def erase_contract(self, request: EraseContractRequest) -> EraseContractResponse:
        """Removes what the relay keeps of a contract, and so its protection against a repeat."""
        reply: EraseContractResponse = self._retry(self._tenants.EraseContract, request)
        return reply

    def delete_tenant(self) -> Erased:
        """Removes all that the relay keeps of the tenant, its open jobs included."""
        erased: Erased = self._retry(self._tenants.DeleteTenant, DeleteTenantRequest()).erased
        return erased

    def _retry(self, method: _Method[_Request, _Reply], request: _Request) -> _Reply:
        backoff = Backoff(self._retry_for)
        while True:
            try:
                return self.call(method, request)
            except UnavailableError as error:
                backoff.after(error)

    def _pages(self, method: _Method[_ListRequest, Any], request: _ListRequest) -> Iterator[Any]:
        request = copy.deepcopy(request)
        while True:
            page = self._retry(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


def _open(url: str, tls: grpc.ChannelCredentials | None) -> grpc.Channel:
    parts = urlsplit(url)
    if parts.scheme == "https":
        return grpc.secure_channel(parts.netloc, tls or grpc.ssl_channel_credentials(), _CHANNEL_OPTIONS)
    if parts.scheme != "http":
        raise ValueError(f"url must start with http:// or https://: {url}")
    if tls:
        raise ValueError(f"tls was given, but {url} is not https://")
    return grpc.insecure_channel(parts.netloc if parts.port else f"{parts.netloc}:80", _CHANNEL_OPTIONS)


def _one_line(name: str, secret: str) -> str:
    """Checked here because the error that gRPC gives for bad metadata quotes the secret."""
    trimmed = secret.removeprefix("\ufeff").strip()
    if not re.fullmatch("[ -~]+", trimmed):
        raise ValueError(f"{name} must be one line of printable ASCII")
    return trimmed
