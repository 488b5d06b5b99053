import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHmac } from "node:crypto";
import { test } from "node:test";

import { WebhookVerificationError, verifyOpcoviaSignature, verifyWebhook } from "opco-relay-client";
import { Webhook } from "standardwebhooks";

const secret = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0cyBhbG9uZQ==";
const event = { event: "job.completed", opcoId: "akto", timestamp: "2026-09-01", data: { nom: "Zoé" } };
const body = JSON.stringify(event);

function signed(minutesAgo = 0) {
  const sentAt = new Date(Date.now() - minutesAgo * 60_000);
  return {
    "Webhook-Id": "delivery-1",
    "Webhook-Timestamp": String(Math.floor(sentAt / 1000)),
    "Webhook-Signature": `v1,b2xk ${new Webhook(secret).sign("delivery-1", sentAt, body)}`,
  };
}

test("what the stock library signs is accepted", () => {
  const expected = { ...event, id: "delivery-1" };
  assert.deepEqual(verifyWebhook(secret, signed(), body), expected);
  assert.deepEqual(verifyWebhook(secret, new globalThis.Headers(signed()), Buffer.from(body)), expected);
});

test("a changed, stale or unsigned delivery is refused", () => {
  assert.throws(() => verifyWebhook(secret, signed(), `${body} `), WebhookVerificationError);
  const changed = [{ "Webhook-Id": "delivery-2" }, { "Webhook-Signature": "v1,é" }];
  for (const headers of [
    ...changed.map((change) => ({ ...signed(), ...change })),
    signed(6),
    signed(-6),
    {},
  ]) {
    assert.throws(() => verifyWebhook(secret, headers, body), WebhookVerificationError);
  }
});

test("the Opcovia signature is keyed by the whole secret", () => {
  const headers = { "opcovia-signature": createHmac("sha256", secret).update(body).digest("hex") };
  verifyOpcoviaSignature(secret, headers, body);
  assert.throws(() => verifyOpcoviaSignature(secret, headers, `${body} `), WebhookVerificationError);
});

test("an empty secret verifies nothing", () => {
  assert.throws(() => verifyWebhook("", signed(), body), TypeError);
  assert.throws(() => verifyOpcoviaSignature("", signed(), body), TypeError);
});
