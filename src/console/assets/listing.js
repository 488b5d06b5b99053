// One list of jobs. While the operator is at work in the lists, a refresh updates their rows but moves none.

/** @import {Job, JobPage} from "./api.js" */
/** @import {Child} from "./dom.js" */
/** @import {Visit} from "./visits.js" */
import { listJobs } from "./api.js";
import { h } from "./dom.js";
import { dash, jobBadge, jobLink, needsPerson, table, time } from "./parts.js";
import { subjectLines, tenantLink } from "./subject.js";

/**
 * @typedef {JobPage & {pageToken: string}} StartedPage
 * @typedef {StartedPage & {isBehind: boolean}} Listing `isBehind` if a new read would show other rows
 */

/** How long one refresh may spend on pages that hold no match. */
const SKIPPING_MS = 1500;

/**
 * @param {string} name tells the lists of one page apart
 * @param {Record<string, string>} query
 * @param {Visit} visit
 * @returns {Promise<Listing>}
 */
export async function readListing(name, query, visit) {
  const [shown, ids] = [visit.pages.get(name), (/** @type {JobPage} */ page) => page.jobs.map((job) => job.jobId)];
  const fresh = await readPage(query, shown?.pageToken ?? query.pageToken ?? "");
  if (!shown?.jobs.length || !isAtWork(visit) || String(ids(shown)) === String(ids(fresh))) return { ...fresh, isBehind: false };

  const gone = ids(shown).filter((id) => !ids(fresh).includes(id));
  const more = gone.length ? (await listJobs({ jobIds: gone.join() })).jobs : [];
  const latest = new Map([...fresh.jobs, ...more].map((job) => [job.jobId, job]));
  const jobs = ids(shown).flatMap((id) => latest.get(id) ?? []);
  return { ...shown, jobs, counts: fresh.counts, isBehind: true };
}

/**
 * The service tests a bounded number of jobs for a page, which may thus be empty. Past the first page, such pages
 * are skipped, and the next refresh goes on from the last one.
 * @param {Record<string, string>} query
 * @param {string} pageToken
 * @returns {Promise<StartedPage>}
 */
async function readPage(query, pageToken) {
  const deadline = performance.now() + SKIPPING_MS;
  let page = await listJobs({ ...query, pageToken, count: "true" });
  const { counts } = page;
  while (pageToken && !page.jobs.length && page.nextPageToken && performance.now() < deadline) {
    pageToken = page.nextPageToken;
    page = await listJobs({ ...query, pageToken });
  }
  return { ...page, counts, pageToken };
}

/** @param {Visit} visit */
function isAtWork(visit) {
  const isPointedAt = document.querySelector("main table:is(:hover, :focus-within), main .pages:is(:hover, :focus-within)");
  return visit.isReturning || visit.selected.size > 0 || scrollY > 0 || isPointedAt !== null;
}

/**
 * @param {Job[]} jobs
 * @param {(job: Job) => Child} [tickBox]
 */
export function jobTable(jobs, tickBox) {
  const paperwork = (/** @type {Job} */ job) => subjectLines(job).map((line) => h("bdi", { class: "sentence" }, line));
  const status = (/** @type {Job} */ job) => [jobBadge(job), h("span", { class: "cause", title: cause(job) }, cause(job))];
  return table(
    jobs,
    [
      ["Job", (job) => h("span", { class: "ticked" }, tickBox?.(job), jobLink(job.jobId)), "lead"],
      ["OPCO", (job) => job.opcoId, "corner"],
      ["CFA", tenantLink, "prose"],
      ["Reference", (job) => (job.reference ? h("bdi", {}, job.reference) : dash()), "prose"],
      ["Paperwork", (job) => h("div", { class: "lines" }, ...paperwork(job)), "whole prose paperwork"],
      ["Status", (job) => h("div", { class: "lines" }, ...status(job)), "whole status"],
      ["Accepted", (job) => time(job.createdAt), "whole faint"],
    ],
    (job) => job.jobId,
  );
}

/** @param {Job} job */
function cause(job) {
  // Every unknown outcome has the same message. Its first detail says what happened.
  return (needsPerson(job) ? job.error?.details[0] : (job.error ?? job.wait))?.message ?? "";
}
