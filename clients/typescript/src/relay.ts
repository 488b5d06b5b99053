import { randomUUID } from "node:crypto";
import type { SecureContextOptions } from "node:tls";

import { type DescService, type MessageInitShape, create } from "@bufbuild/protobuf";
import { type Client, type Interceptor, type Transport, createClient } from "@connectrpc/connect";
import { Http2SessionManager, createGrpcTransport } from "@connectrpc/connect-node";

import { Backoff } from "./backoff.js";
import { UnavailableError, jobError, toRelayError } from "./errors.js";
import {
  type CreateFeedRequestSchema,
  type Dossier,
  type EraseContractRequestSchema,
  type EraseContractResponse,
  type Erased,
  type Facture,
  type Feed,
  type FeedEvent,
  type GetDossierRequestSchema,
  type Job,
  JobService,
  JobState,
  ListDossiersRequestSchema,
  ListFacturesRequestSchema,
  ListJobsRequestSchema,
  OpcoService,
  type Receipt,
  SubmitJobRequestSchema,
  type SubmitJobResponse,
  type Tenant,
  TenantService,
  WebhookService,
} from "./gen/index.js";

/** Long enough to upload the largest request. */
const CALL_TIMEOUT_MS = 120_000;
/** Under the minute after which proxies commonly close a silent request. */
const FEED_WAIT_SECONDS = 30;
const FEED_PAGE_SIZE = 500;
/** A job can be silent for days, so only pings tell that its stream has died. */
const PING_INTERVAL_MS = 30_000;

export interface RelayOptions {
  /** The gRPC listener, such as `http://127.0.0.1:50051`. */
  url: string;
  /** The CFA's OPCO key. AdminService and `allTenantsToken` do without. */
  apiKey?: string;
  /** The caller token where the relay asks for one, or the admin token. */
  token?: string;
  /** Replaces `apiKey`, for the hooks and feeds that follow all tenants. */
  allTenantsToken?: string;
  /** PEM texts, for a private authority or mutual TLS. */
  tls?: Pick<SecureContextOptions, "ca" | "cert" | "key">;
  /** How long a method keeps trying while the relay is away or busy. One minute by default. */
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

export interface FollowOptions extends CallOptions {
  /** The `cursor` of the last event that was handled. Without it, the oldest that is kept comes first. */
  after?: string;
  /** Set it to false to end when there is no further event. */
  wait?: boolean;
}

type Method<Request, Reply> = (request: Request, options: CallOptions & { timeoutMs: number }) => Promise<Reply>;

export type SubmitRequest = MessageInitShape<typeof SubmitJobRequestSchema>;

/** One CFA's connection to the relay. It opens on first use, and does not keep an idle process alive. */
export class Relay {
  /** The generated client, for calls such as `getJob`, `listJobs`, `cancelJob` and `resolveJob`. */
  readonly jobs: Client<typeof JobService>;
  /** The generated client for hooks and feeds. */
  readonly webhooks: Client<typeof WebhookService>;
  readonly #opcos: Client<typeof OpcoService>;
  readonly #tenants: Client<typeof TenantService>;
  readonly #transport: Transport;
  readonly #retryForMs: number;

  constructor({ url, apiKey, token, allTenantsToken, tls, retryForMs = 60_000 }: RelayOptions) {
    if (!/^https?:\/\//.test(url)) throw new TypeError(`url must start with http:// or https://: ${url}`);
    if (tls && !url.startsWith("https:")) throw new TypeError(`tls was given, but ${url} is not https://`);
    const sessionManager = new Http2SessionManager(url, { pingIntervalMs: PING_INTERVAL_MS }, tls);
    const interceptors = [signWith(apiKey, token, allTenantsToken)];
    this.#transport = createGrpcTransport({ baseUrl: url, sessionManager, interceptors });
    this.#retryForMs = retryForMs;
    this.jobs = this.service(JobService);
    this.webhooks = this.service(WebhookService);
    this.#opcos = this.service(OpcoService);
    this.#tenants = this.service(TenantService);
  }

  /** The generated client of any other service, with the same connection and credentials. */
  service<Service extends DescService>(service: Service): Client<Service> {
    return createClient(service, this.#transport);
  }

  /**
   * Submits paperwork. Every try carries the same idempotency key, so there is one job at most.
   * Give a key of your own to keep that true when your process restarts.
   */
  async submit(request: SubmitRequest, options?: CallOptions): Promise<SubmitJobResponse> {
    const keyed = { ...create(SubmitJobRequestSchema, request) };
    keyed.idempotencyKey ||= randomUUID();
    try {
      return await this.#retry(this.jobs.submitJob, keyed, options);
    } catch (error) {
      if (error instanceof UnavailableError) error.idempotencyKey = keyed.idempotencyKey;
      throw error;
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

  /** Yields the jobs that match, such as those with one `reference`, newest first. */
  async *listJobs(
    request: MessageInitShape<typeof ListJobsRequestSchema> = {},
    options?: CallOptions,
  ): AsyncGenerator<Job, void> {
    const first = create(ListJobsRequestSchema, request);
    for await (const page of this.#pages(this.jobs.listJobs, first, options)) yield* page.jobs;
  }

  /** Gives what a job sent, with digests, even once the job has expired. */
  async receipt(jobId: string, options?: CallOptions): Promise<Receipt> {
    return present((await this.#retry(this.jobs.getReceipt, { jobId }, options)).receipt);
  }

  /** Yields the dossiers that the OPCO holds. A page is read only when the last is used up. */
  async *listDossiers(
    request: MessageInitShape<typeof ListDossiersRequestSchema> = {},
    options?: CallOptions,
  ): AsyncGenerator<Dossier, void> {
    const first = create(ListDossiersRequestSchema, request);
    for await (const page of this.#pages(this.#opcos.listDossiers, first, options)) yield* page.dossiers;
  }

  /** Gives a whole dossier, with its instalments, by any of its three numbers. */
  async dossier(
    request: MessageInitShape<typeof GetDossierRequestSchema>,
    options?: CallOptions,
  ): Promise<Dossier> {
    return present((await this.#retry(this.#opcos.getDossier, request, options)).dossier);
  }

  /** Yields the invoices that the OPCO holds. A page is read only when the last is used up. */
  async *listFactures(
    request: MessageInitShape<typeof ListFacturesRequestSchema> = {},
    options?: CallOptions,
  ): AsyncGenerator<Facture, void> {
    const first = create(ListFacturesRequestSchema, request);
    for await (const page of this.#pages(this.#opcos.listFactures, first, options)) yield* page.factures;
  }

  /** Starts keeping events. It tries once, since a repeat would make a second feed. */
  async createFeed(
    request: MessageInitShape<typeof CreateFeedRequestSchema> = { events: ["*"] },
    options?: CallOptions,
  ): Promise<Feed> {
    return present((await this.#retry(this.webhooks.createFeed, request, options, 0)).feed);
  }

  /** Yields a feed's events once and in order, then waits for more. */
  async *follow(
    feedId: string,
    { after, wait = true, signal }: FollowOptions = {},
  ): AsyncGenerator<FeedEvent, void> {
    const request = { feedId, after, pageSize: FEED_PAGE_SIZE, waitSeconds: wait ? FEED_WAIT_SECONDS : 0 };
    for (;;) {
      const { events, cursor } = await this.#retry(this.webhooks.readFeed, request, { signal });
      if (events.length === 0 && !wait) return;
      yield* events;
      request.after = cursor;
    }
  }

  async tenant(options?: CallOptions): Promise<Tenant> {
    return present((await this.#retry(this.#tenants.getTenant, {}, options)).tenant);
  }

  /** Sets the name that operators see. An empty one removes it. */
  async nameTenant(name: string, options?: CallOptions): Promise<Tenant> {
    return present((await this.#retry(this.#tenants.updateTenant, { name }, options)).tenant);
  }

  /** Removes what the relay keeps of a contract, and so its protection against a repeat. */
  eraseContract(
    request: MessageInitShape<typeof EraseContractRequestSchema>,
    options?: CallOptions,
  ): Promise<EraseContractResponse> {
    return this.#retry(this.#tenants.eraseContract, request, options);
  }

  /** Removes all that the relay keeps of the tenant, its open jobs included. */
  async deleteTenant(options?: CallOptions): Promise<Erased> {
    return present((await this.#retry(this.#tenants.deleteTenant, {}, options)).erased);
  }

  async #retry<Request, Reply>(
    method: Method<Request, Reply>,
    request: NoInfer<Request>,
    { signal }: CallOptions = {},
    retryForMs = this.#retryForMs,
  ): Promise<Reply> {
    const backoff = new Backoff(retryForMs, signal);
    for (;;) {
      try {
        return await method(request, { signal, timeoutMs: CALL_TIMEOUT_MS });
      } catch (thrown) {
        await backoff.after(toRelayError(thrown));
      }
    }
  }

  async *#pages<Request extends { pageToken: string }, Page extends { nextPageToken: string }>(
    method: Method<NoInfer<Request>, Page>,
    first: Request,
    options?: CallOptions,
  ): AsyncGenerator<Page, void> {
    const request = { ...first };
    do {
      const page = await this.#retry(method, request, options);
      yield page;
      request.pageToken = page.nextPageToken;
    } while (request.pageToken);
  }
}

/** Protobuf makes every message field optional, even one that the relay always sets. */
function present<Field>(field: Field | undefined): Field {
  if (field === undefined) throw new TypeError("the relay's reply is empty");
  return field;
}

function signWith(apiKey?: string, token?: string, allTenantsToken?: string): Interceptor {
  const headers = new Map<string, string>();
  if (apiKey) headers.set("x-api-key", oneLine("apiKey", apiKey));
  if (token) headers.set("authorization", `Bearer ${oneLine("token", token)}`);
  if (allTenantsToken) headers.set("x-all-tenants-token", oneLine("allTenantsToken", allTenantsToken));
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
