"""Checking that a webhook came from the relay."""

import base64
import hmac
import json
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

_TOLERANCE_SECONDS = 300


class _Headers(Protocol):
    def items(self) -> Iterable[tuple[str, str]]: ...


@dataclass(frozen=True)
class VerifiedWebhook:
    id: str
    """The same at each try of a delivery: use it to drop repeats."""
    event: str
    """Such as `job.completed`."""
    opco_id: str
    timestamp: str
    data: dict[str, Any]
    tenant_id: str | None = None
    """Whose event it is, which a hook for all tenants needs."""


class WebhookVerificationError(Exception):
    """The request did not come from the relay, or not lately."""


def verify_webhook(secret: str, headers: _Headers, body: bytes) -> VerifiedWebhook:
    """Checks a delivery's Standard Webhooks signature and age, and gives its event.

    `body` must be what arrived, not JSON that was parsed and written again.
    """
    key = re.fullmatch("whsec_([A-Za-z0-9+/]{2,}={0,2})", secret.strip())
    if not key:
        raise ValueError("the secret must be whsec_ followed by base64")
    delivery, sent_at = _header(headers, "webhook-id"), _header(headers, "webhook-timestamp")
    signed = b".".join([delivery, sent_at, body])
    expected = b"v1," + base64.b64encode(hmac.digest(base64.b64decode(key[1]), signed, "sha256"))
    _match(expected, _header(headers, "webhook-signature"))
    if abs(time.time() - int(sent_at)) > _TOLERANCE_SECONDS:
        raise WebhookVerificationError("the timestamp is more than five minutes from this machine's clock")
    event = json.loads(body)
    return VerifiedWebhook(
        delivery.decode(),
        event["event"],
        event["opcoId"],
        event["timestamp"],
        event["data"],
        event.get("tenantId"),
    )


def verify_opcovia_signature(secret: str, headers: _Headers, body: bytes) -> None:
    """Checks `Opcovia-Signature` alone. It covers no time, so it cannot tell a replay."""
    if not secret.strip():
        raise ValueError("the secret is empty")
    expected = hmac.digest(secret.strip().encode(), body, "sha256").hex().encode()
    _match(expected, _header(headers, "opcovia-signature"))


def _match(expected: bytes, offered: bytes) -> None:
    if not any(hmac.compare_digest(signature, expected) for signature in offered.split()):
        raise WebhookVerificationError("the signature does not match")


def _header(headers: _Headers, wanted: str) -> bytes:
    for name, value in headers.items():
        if name.lower() == wanted:
            return value.encode(errors="replace")
    raise WebhookVerificationError(f"the {wanted} header is missing")
