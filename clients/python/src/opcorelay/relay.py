"""Submitting and following jobs."""

from __future__ import annotations

import math
import re
import time
import uuid
from collections.abc import Generator
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

import grpc

from opcorelay._backoff import Backoff
from opcorelay.errors import UnavailableError, call_error, job_error
from opcorelay.v1.job_pb2 import Job, JobState
from opcorelay.v1.job_service_pb2 import StreamJobStatusRequest, SubmitJobRequest, SubmitJobResponse
from opcorelay.v1.job_service_pb2_grpc import JobServiceStub

_Request = TypeVar("_Request", contravariant=True)
_Reply = TypeVar("_Reply", covariant=True)
_Metadata = tuple[tuple[str, str], ...]

# Long enough to upload the largest request.
_CALL_TIMEOUT = 120.0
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
    admin token. `tls` serves a private authority or mutual TLS. `retry_for` is how many seconds
    `submit` and `watch` keep trying while the relay is away or busy.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        token: str | None = None,
        tls: grpc.ChannelCredentials | None = None,
        retry_for: float = 60,
    ) -> None:
        self._metadata: _Metadata = ()
        if api_key:
            self._metadata += (("x-api-key", _one_line("api_key", api_key)),)
        if token:
            self._metadata += (("authorization", f"Bearer {_one_line('token', token)}"),)
        self._retry_for = retry_for
        self.channel = _open(url, tls)
        """For the stubs of other services, whose methods go to `call`."""
        self.jobs = JobServiceStub(self.channel)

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
        backoff = Backoff(self._retry_for)
        while True:
            try:
                reply: SubmitJobResponse = self.call(self.jobs.SubmitJob, keyed)
                return reply
            except UnavailableError as error:
                error.idempotency_key = keyed.idempotency_key
                backoff.after(error)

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
