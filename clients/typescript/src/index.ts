export { Relay } from "./relay.js";
export type { CallOptions, FollowOptions, RelayOptions, SubmitRequest, WatchOptions } from "./relay.js";
export {
  JobError,
  OutcomeUnknownError,
  RefusedError,
  RelayError,
  UnavailableError,
  toRelayError,
} from "./errors.js";
export type { Fault } from "./errors.js";
export { WebhookVerificationError, verifyOpcoviaSignature, verifyWebhook } from "./webhook.js";
export type { VerifiedWebhook, WebhookHeaders } from "./webhook.js";
export * from "./gen/index.js";
