import { Buffer } from "node:buffer";
import { createHmac, timingSafeEqual } from "node:crypto";

const TOLERANCE_SECONDS = 300;

/** Node's `request.headers`, or the Fetch API's. */
export type WebhookHeaders = Headers | Record<string, string | string[] | undefined>;

export interface VerifiedWebhook {
  /** The same at each try of a delivery: use it to drop repeats. */
  id: string;
  /** Such as `job.completed`. */
  event: string;
  /** Whose event it is, which a hook for all tenants needs. */
  tenantId?: string | null;
  opcoId: string;
  timestamp: string;
  data: Record<string, unknown>;
}

/** The request did not come from the relay, or not lately. */
export class WebhookVerificationError extends Error {
  override name = "WebhookVerificationError";
}

/**
 * Checks a delivery's Standard Webhooks signature and age, and gives its event.
 * `body` must be what arrived, not JSON that was parsed and written again.
 */
export function verifyWebhook(
  secret: string,
  headers: WebhookHeaders,
  body: string | Uint8Array,
): VerifiedWebhook {
  const encodedKey = /^whsec_([A-Za-z0-9+/]{2,}={0,2})$/.exec(secret.trim())?.[1];
  if (!encodedKey) throw new TypeError("the secret must be whsec_ followed by base64");
  const id = header(headers, "webhook-id");
  const sentAt = header(headers, "webhook-timestamp");

  const digest = createHmac("sha256", Buffer.from(encodedKey, "base64"))
    .update(`${id}.${sentAt}.`)
    .update(body);
  match(`v1,${digest.digest("base64")}`, header(headers, "webhook-signature"));
  if (!(Math.abs(Date.now() / 1000 - Number(sentAt)) <= TOLERANCE_SECONDS)) {
    throw new WebhookVerificationError("the timestamp is more than five minutes from this machine's clock");
  }
  return { ...(JSON.parse(Buffer.from(body).toString()) as Omit<VerifiedWebhook, "id">), id };
}

/** Checks `Opcovia-Signature` alone. It covers no time, so it cannot tell a replay. */
export function verifyOpcoviaSignature(
  secret: string,
  headers: WebhookHeaders,
  body: string | Uint8Array,
): void {
  if (!secret.trim()) throw new TypeError("the secret is empty");
  match(createHmac("sha256", secret.trim()).update(body).digest("hex"), header(headers, "opcovia-signature"));
}

function match(expected: string, offered: string): void {
  const right = Buffer.from(expected);
  const signatures = offered.split(" ").map((signature) => Buffer.from(signature));
  if (
    !signatures.some((signature) => signature.length === right.length && timingSafeEqual(signature, right))
  ) {
    throw new WebhookVerificationError("the signature does not match");
  }
}

function header(headers: WebhookHeaders, name: string): string {
  const value =
    typeof headers.get === "function"
      ? headers.get(name)
      : Object.entries(headers as Record<string, unknown>).find(([key]) => key.toLowerCase() === name)?.[1];
  const text = Array.isArray(value) ? value.join(" ") : value;
  if (typeof text !== "string") throw new WebhookVerificationError(`the ${name} header is missing`);
  return text;
}
