import { randomUUID } from "node:crypto";
import type { SecureContextOptions } from "node:tls";

import { type DescService, type MessageInitShape, create } from "@bufbuild/protobuf";
import { type Client, type Interceptor, type Transport, createClient } from "@connectrpc/connect";
import { Http2SessionManager, createGrpcTransport } from "@connectrpc/connect-node";

import { Backoff } from "./backoff.js";
import { UnavailableError, jobError, toRelayError } from "./errors.js";
import {
  type Job,
  JobService,
  JobState,
  SubmitJobRequestSchema,
  type SubmitJobResponse,
} from "./gen/index.js";

/** Long enough to upload the largest request. */
const SUBMIT_TIMEOUT_MS = 120_000;
/** A job can be silent for days, so only pings tell that its stream has died. */
const PING_INTERVAL_MS = 30_000;

export interface RelayOptions {
  /** The gRPC listener, such as `http://127.0.0.1:50051`. */
  url: string;
  /** The CFA's OPCO key. Only AdminService does without. */
  apiKey?: string;
  /** The caller token where the relay asks for one, or the admin token. */
  token?: string;
  /** PEM texts, for a private authority or mutual TLS. */
  tls?: Pick<SecureContextOptions, "ca" | "cert" | "key">;
  /** How long `submit` and `watch` keep trying while the relay is away or busy. One minute by default. */
  retryForMs?: number;
}

export interface CallOptions {
  /** Ends the call with the signal's reason. The job carries on. */
  signal?: AbortSignal;
}

export interface WatchOptions extends CallOptions {
  /** Starts after this revision instead of at the present state; 0 replays the job's whole life. */
  afterRevision?: number;
}

export type SubmitRequest = MessageInitShape<typeof SubmitJobRequestSchema>;

/** One CFA's connection to the relay. It opens on first use, and does not keep an idle process alive. */
export class Relay {
  /** The generated client, for calls such as `getJob`, `listJobs`, `cancelJob` and `resolveJob`. */
  readonly jobs: Client<typeof JobService>;
  readonly #transport: Transport;
  readonly #retryForMs: number;

  constructor({ url, apiKey, token, tls, retryForMs = 60_000 }: RelayOptions) {
    if (!/^https?:\/\//.test(url)) throw new TypeError(`url must start with http:// or https://: ${url}`);
    if (tls && !url.startsWith("https:")) throw new TypeError(`tls was given, but ${url} is not https://`);
    const sessionManager = new Http2SessionManager(url, { pingIntervalMs: PING_INTERVAL_MS }, tls);
    const interceptors = [signWith(apiKey, token)];
    this.#transport = createGrpcTransport({ baseUrl: url, sessionManager, interceptors });
    this.#retryForMs = retryForMs;
    this.jobs = this.service(JobService);
  }

  /** The generated client of any other service, with the same connection and credentials. */
  service<Service extends DescService>(service: Service): Client<Service> {
    return createClient(service, this.#transport);
  }

  /**
   * Submits paperwork. Every try carries the same idempotency key, so there is one job at most.
   * Give a key of your own to keep that true when your process restarts.
   */
  async submit(request: SubmitRequest, { signal }: CallOptions = {}): Promise<SubmitJobResponse> {
    const keyed = { ...create(SubmitJobRequestSchema, request) };
    keyed.idempotencyKey ||= randomUUID();
    const backoff = new Backoff(this.#retryForMs, signal);
    for (;;) {
      try {
        return await this.jobs.submitJob(keyed, { signal, timeoutMs: SUBMIT_TIMEOUT_MS });
      } catch (thrown) {
        const error = toRelayError(thrown);
        if (error instanceof UnavailableError) error.idempotencyKey = keyed.idempotencyKey;
        await backoff.after(error);
      }
    }
  }

  /** Yields each revision of a job once and in order, until it ends. A broken stream is resumed. */
  async *watch(jobId: string, { afterRevision, signal }: WatchOptions = {}): AsyncGenerator<Job, void> {
    let seen = afterRevision;
    let backoff = new Backoff(this.#retryForMs, signal);
    for (;;) {
      const stream = new AbortController();
      // Asking for the last revision again shows that the new stream works, even if the job is idle.
      const request = { jobId, afterRevision: seen && seen - 1 };
      const options = { signal: signal ? AbortSignal.any([signal, stream.signal]) : stream.signal };
      try {
        for await (const { job } of this.jobs.streamJobStatus(request, options)) {
          backoff = new Backoff(this.#retryForMs, signal);
          if (job && job.revision > (seen ?? 0)) {
            seen = job.revision;
            yield job;
          }
        }
        return;
      } catch (thrown) {
        await backoff.after(toRelayError(thrown));
      } finally {
        // Connect leaves a stream open when its reader walks away.
        stream.abort();
      }
    }
  }

  /** Gives the job once it is completed, or throws a `JobError`. */
  async wait(jobId: string, { signal }: CallOptions = {}): Promise<Job> {
    let last: Job | undefined;
    for await (const job of this.watch(jobId, { signal })) last = job;
    if (!last?.finishTime)
      throw new UnavailableError("UNAVAILABLE", "the stream closed before the job ended");
    if (last.state !== JobState.COMPLETED) throw jobError(last);
    return last;
  }
}

function signWith(apiKey?: string, token?: string): Interceptor {
  const headers = new Map<string, string>();
  if (apiKey) headers.set("x-api-key", oneLine("apiKey", apiKey));
  if (token) headers.set("authorization", `Bearer ${oneLine("token", token)}`);
  return (next) => (request) => {
    for (const [name, value] of headers) request.header.set(name, value);
    return next(request);
  };
}

/** Checked here because the error that Node gives for a bad header quotes the secret. */
function oneLine(name: string, secret: string): string {
  const trimmed = secret.trim();
  if (!/^[ -~]+$/.test(trimmed)) throw new TypeError(`${name} must be one line of printable ASCII`);
  return trimmed;
}
