// Cancels many jobs at once: those that are ticked, or all that a filter matches.

/** @import {Job} from "./api.js" */
/** @import {Notice} from "./notices.js" */
import { listJobs, post } from "./api.js";
import { counted, number } from "./parts.js";
import { isInDoubt } from "./resolver.js";
import { tenantLabel } from "./subject.js";

/** The most jobs that the service lists, or cancels, in one request. */
const BATCH = 500;
const TENANTS_NAMED = 5;

export const OPEN_STATUSES = ["pending", "processing"];

/** @param {Job} job */
export function mayCancel(job) {
  return !job.finishedAt && !isInDoubt(job) && job.type !== "sync-batch";
}

/**
 * Lists the jobs first, so that the confirmation gives their number, and no job that comes later is cancelled.
 * @param {Record<string, string>} query
 */
export async function cancelMatching(query) {
  /** @type {Map<string, Job>} */
  const jobs = new Map();
  for (const status of OPEN_STATUSES.filter((status) => status === (query.status ?? status))) {
    let pageToken = "";
    do {
      const page = await listJobs({ ...query, status, pageSize: String(BATCH), pageToken });
      for (const job of page.jobs) jobs.set(job.jobId, job);
      pageToken = page.nextPageToken;
    } while (pageToken);
  }
  return cancelJobs([...jobs.values()]);
}

/**
 * @param {Job[]} jobs
 * @returns {Promise<Notice | void>}
 */
export async function cancelJobs(jobs) {
  if (!jobs.length) return { text: "No open job matches any more.", tone: "warn", passes: true };
  const tenants = [...new Map(jobs.map((job) => [job.tenantId, tenantLabel(job)])).values()];
  const whose = tenants.length > TENANTS_NAMED ? counted(tenants.length, "CFA") : tenants.join(", ");
  if (!confirm(`Cancel ${counted(jobs.length, "job")} of ${whose}?\n\nSteps that are not completed will never be sent.`)) return;

  let cancelled = 0;
  /** @type {Map<string, number>} */
  const refusals = new Map();
  for (let first = 0; first < jobs.length; first += BATCH) {
    /** @type {{cancelled: number, uncancelled: {message: string}[]}} */
    const reply = await post("jobs/cancel", { jobIds: jobs.slice(first, first + BATCH).map((job) => job.jobId) });
    cancelled += reply.cancelled;
    for (const { message } of reply.uncancelled) refusals.set(message, (refusals.get(message) ?? 0) + 1);
  }
  if (!refusals.size) return { text: `Cancelled ${counted(cancelled, "job")}.`, tone: "good", passes: true };
  const reasons = [...refusals].map(([message, count]) => `${number(count)} refused. ${message}`);
  return { text: [`Cancelled ${number(cancelled)} of ${counted(jobs.length, "job")}.`, ...reasons].join(" "), tone: "warn", passes: false };
}
