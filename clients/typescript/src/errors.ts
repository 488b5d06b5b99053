import { durationMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";

import { BadRequestSchema, ErrorInfoSchema, RetryInfoSchema } from "./gen/google/rpc/error_details_pb.js";
import { type Job, JobState } from "./gen/index.js";

/** One remark about one place in the paperwork, such as `cerfa.employeur.siret`. */
export interface Fault {
  path: string;
  message: string;
}

/** What a broken connection looks like. The relay's own refusals also carry a reason. */
const CONNECTION_CODES = [
  Code.Unavailable,
  Code.Unknown,
  Code.Internal,
  Code.Aborted,
  Code.Canceled,
  Code.DeadlineExceeded,
];

export class RelayError extends Error {
  constructor(
    /** Stable, such as `VALIDATION_ERROR` or `OPCO_REJECTED`. */
    readonly code: string,
    message: string,
    readonly details: Fault[] = [],
    options?: ErrorOptions,
  ) {
    super(
      [message, ...details.map((fault) => [fault.path, fault.message].filter(Boolean).join(": "))].join(
        "\n  ",
      ),
      options,
    );
    this.name = new.target.name;
  }
}

/** The relay refused the call, and would refuse it again. */
export class RefusedError extends RelayError {}

/** The relay is away or busy. A submit may have been accepted: repeat it only with `idempotencyKey`. */
export class UnavailableError extends RelayError {
  /** The least time to wait, where the relay names one. */
  retryAfterMs = 0;
  /** The key of the submit that got no answer. */
  idempotencyKey?: string;
}

/** The job failed or was cancelled. Its steps show what did arrive. */
export class JobError extends RelayError {
  constructor(readonly job: Job) {
    const state = JobState[job.state];
    super(
      job.error?.code ?? state,
      job.error?.message ?? `job ${job.jobId} is ${state.toLowerCase()}`,
      job.error?.details.map(({ path, message }) => ({ path, message })),
    );
  }
}

/** The paperwork may have arrived. Check with the OPCO, then resolve the job at its `revision`. */
export class OutcomeUnknownError extends JobError {}

export function jobError(job: Job): JobError {
  return job.error?.code === "OUTCOME_UNKNOWN" ? new OutcomeUnknownError(job) : new JobError(job);
}

/** Gives the typed form of what a generated client threw. */
export function toRelayError(thrown: unknown): RelayError {
  const cause = ConnectError.from(thrown);
  const reason = cause.findDetails(ErrorInfoSchema)[0]?.reason;
  const [retry] = cause.findDetails(RetryInfoSchema);
  if (retry || cause.code === Code.Unavailable || (!reason && CONNECTION_CODES.includes(cause.code))) {
    const error = new UnavailableError(reason ?? "UNAVAILABLE", cause.rawMessage, [], { cause });
    error.retryAfterMs = retry?.retryDelay ? durationMs(retry.retryDelay) : 0;
    return error;
  }
  const details = cause
    .findDetails(BadRequestSchema)
    .flatMap((bad) => bad.fieldViolations)
    .map((fault) => ({ path: fault.field, message: fault.description }));
  return new RefusedError(reason ?? "REFUSED", cause.rawMessage, details, { cause });
}
