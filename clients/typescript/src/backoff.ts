import { performance } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";

import { type RelayError, UnavailableError } from "./errors.js";

const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 5000;

/** Waits between the tries of a call that is safe to repeat. */
export class Backoff {
  #waitMs = FIRST_WAIT_MS;
  #giveUpAt?: number;

  constructor(
    private readonly patienceMs: number,
    private readonly signal?: AbortSignal,
  ) {}

  /** Sleeps until the next try is due, or throws when there should be none. */
  async after(error: RelayError): Promise<void> {
    this.signal?.throwIfAborted();
    if (!(error instanceof UnavailableError)) throw error;
    const waitMs = Math.max(error.retryAfterMs, this.#waitMs * (0.5 + Math.random() / 2));
    this.#giveUpAt ??= performance.now() + this.patienceMs;
    if (performance.now() + waitMs > this.#giveUpAt) throw error;
    this.#waitMs = Math.min(LONGEST_WAIT_MS, this.#waitMs * 2);
    // The signal's own reason is thrown, whether it came during a call or during this wait.
    await sleep(waitMs, undefined, { signal: this.signal }).catch(() => this.signal?.throwIfAborted());
  }
}
