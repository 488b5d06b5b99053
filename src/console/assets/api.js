// Keeps the admin token, and calls the routes of ../data.rs.

/**
 * @typedef {{reason: string, message: string}} Wait
 * @typedef {{
 *   name: string, status: string, attempts: number, uncertainAttempts: number, recovered: boolean,
 *   duplicateOf: string | null,
 * }} Step
 * @typedef {{revision: number, time: string, step: Step, wait: Wait | null, note: string | null}} Change
 * @typedef {{code: string, message: string, details: {path: string, message: string}[]}} Failure
 * @typedef {{
 *   jobId: string, tenantId: string, opcoId: string, type: string, status: string, priority: string,
 *   revision: number, attempts: number, progress: {completed: number, total: number, steps: Step[]},
 *   error: Failure | null, wait: Wait | null, resumes: string | null, duplicateOf: string | null,
 *   createdAt: string, finishedAt: string | null,
 * }} Job
 * @typedef {{
 *   opcoId: string, pause: Wait | null, waiting: number, inFlight: number, longestWaitSeconds: number,
 *   unresolved: number, currentRate: number, rateLimit: number, concurrencyLimit: number,
 *   callsByMinute: number[], downSince: string | null, downRoutes: string[], waitingForApiKey: number,
 *   waitingThrottled: number,
 * }} Lane
 * @typedef {{jobs: Job[], nextPageToken: string}} JobPage
 * @typedef {(path: string, body?: object) => Promise<void>} Act posts, then refreshes the page or shows the refusal
 */

const TOKEN_KEY = "opco-relay-admin-token";
const TIMEOUT_MS = 30_000;

/** The admin token, kept for this tab only. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class TokenRefused extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<any>}
 */
export async function ask(path, request = {}) {
  // `fetch` throws on a header that it cannot encode, which would look like an outage.
  if (/[^!-~]/.test(token.get() ?? "")) throw new TokenRefused("A token has only ASCII characters, and no space.");
  const headers = { authorization: `Bearer ${token.get()}` };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const reply = await fetch(`api/${path}`, { ...request, headers, signal }).catch(() => {
    throw new Error("The service does not answer. What is shown may be out of date.");
  });
  if (reply.ok) return reply.status === 204 ? null : reply.json();
  const refusal = await reply.json().catch(() => null);
  const message = refusal?.error?.message ?? `The service answered ${reply.status}.`;
  throw reply.status === 401 ? new TokenRefused(message) : new Error(message);
}
