// Keeps the admin token, and calls the routes of ../data.rs.

/**
 * @typedef {string | null} Text
 * @typedef {{reason: string, message: string}} Wait
 * @typedef {{
 *   name: string, status: string, attempts: number, uncertainAttempts: number, recovered: boolean,
 *   duplicateOf: string | null,
 * }} Step
 * @typedef {{revision: number, time: string, step: Step, wait: Wait | null, note: string | null}} Change
 * @typedef {{code: string, message: string, details: {path: string, message: string}[]}} Failure
 * @typedef {{
 *   dossier: {siretCfa: Text, siretEmployeur: Text, dateDebutContrat: Text} | null,
 *   facture: {numero: Text, montantTotal: Text, siretEmetteur: Text} | null,
 *   numeroInterneDossier: Text,
 * }} Subject
 * @typedef {{
 *   jobId: string, tenantId: string, tenantName: string, opcoId: string, type: string, status: string,
 *   priority: string, reference: Text, subject: Subject | null, numbers: Record<string, Text>,
 *   revision: number, attempts: number, progress: {completed: number, total: number, steps: Step[]},
 *   error: Failure | null, wait: Wait | null, resumes: Text, duplicateOf: Text, createdAt: string, finishedAt: Text,
 * }} Job
 * @typedef {{
 *   step: string, sentAt: string, durationMs: number | null, httpStatus: number | null, outcome: string, message: Text,
 * }} Call
 * @typedef {{type: string, actor: string, revision: number}} Action
 * @typedef {{calls: Call[], actions: Action[], unlistedAttempts: number}} History
 * @typedef {{
 *   opcoId: string, pause: Wait | null, waiting: number, inFlight: number, longestWaitSeconds: number,
 *   unresolved: number, currentRate: number, rateLimit: number, concurrencyLimit: number,
 *   callsByMinute: number[], downSince: string | null, downRoutes: string[], waitingForApiKey: number,
 *   waitingThrottled: number, routesDownSince: Text,
 * }} Lane
 * @typedef {{opcoId: string, errorCode: string, count: number, lastFailedAt: string, oldestCreatedAt: string}} FailureGroup
 * @typedef {{groups: FailureGroup[], capped: boolean}} RecentFailures
 * @typedef {{tenantId: string, tenantName: string}} Tenant
 * @typedef {{total: number, capped: boolean, groups: {status: string, errorCode: Text, count: number}[]}} Counts
 * @typedef {{
 *   jobs: Job[], nextPageToken: string, counts: Counts | null, searchedTo: Text, tenants: Tenant[], unlistedTenants: number,
 * }} JobPage
 * @typedef {{opcoIds: string[], types: string[], errorCodes: string[]}} Choices
 */

const TOKEN_KEY = "opco-relay-admin-token";
const TIMEOUT_MS = 15_000;

/** The admin token, kept for this tab only. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class TokenRefused extends Error {}
/** The service, or one of its stores, did not answer. */
export class Unavailable extends Error {}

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
  const silence = () => Promise.reject(new Unavailable("The service does not answer."));
  const reply = await fetch(`api/${path}`, { ...request, headers, signal }).catch(silence);
  if (reply.ok) return reply.status === 204 ? undefined : reply.json().catch(silence);
  const refusal = await reply.json().catch(() => null);
  const message = refusal?.error?.message ?? `The service answered ${reply.status}.`;
  if (reply.status === 401) throw new TokenRefused(message);
  throw reply.status >= 500 ? new Unavailable(message) : new Error(message);
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export function post(path, body) {
  return ask(path, { method: "POST", body: JSON.stringify(body) });
}

/**
 * @param {Record<string, string>} query
 * @returns {Promise<JobPage>}
 */
export function listJobs(query) {
  return ask(`jobs?${new URLSearchParams(query)}`);
}
