import hmac
import unittest
from datetime import datetime, timedelta, timezone

from standardwebhooks import Webhook

from opcorelay import WebhookVerificationError, verify_opcovia_signature, verify_webhook

SECRET = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0cyBhbG9uZQ=="
BODY = '{"event":"job.completed","tenantId":"t","opcoId":"akto","timestamp":"","data":{"nom":"Zoé"}}'.encode()


def signed(minutes_ago=0):
    sent_at = datetime.now(timezone.utc) - timedelta(minutes=minutes_ago)
    return {
        "Webhook-Id": "delivery-1",
        "Webhook-Timestamp": str(int(sent_at.timestamp())),
        "Webhook-Signature": "v1,b2xk " + Webhook(SECRET).sign("delivery-1", sent_at, BODY.decode()),
    }


class WebhookTest(unittest.TestCase):
    def test_what_the_stock_library_signs_is_accepted(self):
        hook = verify_webhook(SECRET, signed(), BODY)
        self.assertEqual((hook.id, hook.event, hook.data), ("delivery-1", "job.completed", {"nom": "Zoé"}))
        self.assertEqual(hook.tenant_id, "t")

    def test_a_changed_stale_or_unsigned_delivery_is_refused(self):
        for headers, body in [
            (signed(), BODY + b" "),
            (signed() | {"Webhook-Id": "delivery-2"}, BODY),
            (signed() | {"Webhook-Signature": "v1,é"}, BODY),
            (signed(minutes_ago=6), BODY),
            (signed(minutes_ago=-6), BODY),
            ({}, BODY),
        ]:
            self.assertRaises(WebhookVerificationError, verify_webhook, SECRET, headers, body)

    def test_the_opcovia_signature_is_keyed_by_the_whole_secret(self):
        headers = {"Opcovia-Signature": hmac.new(SECRET.encode(), BODY, "sha256").hexdigest()}
        verify_opcovia_signature(SECRET, headers, BODY)
        self.assertRaises(WebhookVerificationError, verify_opcovia_signature, SECRET, headers, BODY + b" ")

    def test_an_empty_secret_verifies_nothing(self):
        for verify in [verify_webhook, verify_opcovia_signature]:
            self.assertRaises(ValueError, verify, "", signed(), BODY)
