// The jobs page: the jobs of all tenants. Those that need a person to resolve them come first.

/** @import {Job, JobPage, Lane} from "./api.js" */
import { ask } from "./api.js";
import { form, h } from "./dom.js";
import { card, jobBadge, jobLink, jobsUrl, needsPerson, number, table, time } from "./parts.js";

const STATUSES = ["pending", "processing", "completed", "failed", "cancelled"];

/**
 * Fetched once, since the OPCOs change only with the configuration.
 * @type {string[] | undefined}
 */
let opcoIds;
/** @type {string[] | undefined} */
let jobTypes;

/** @param {URLSearchParams} query */
export async function jobsPage(query) {
  const { urgentPage = "", page = "", ...filter } = Object.fromEntries(query);
  const { opcoId = "", status = "", type = "" } = filter;
  const route = opcoId ? `lanes/${encodeURIComponent(opcoId)}/jobs` : "jobs";
  /** @type {(query: Record<string, string>) => Promise<JobPage>} */
  const list = (query) => ask(`${route}?${new URLSearchParams(query)}`);
  const [urgent, all] = await Promise.all([
    list({ errorCode: "OUTCOME_UNKNOWN", pageSize: "10", pageToken: urgentPage }),
    list({ status, type, pageSize: "25", pageToken: page }),
  ]);
  opcoIds ??= /** @type {Lane[]} */ (await ask("lanes")).map((lane) => lane.opcoId);
  jobTypes ??= /** @type {string[]} */ (await ask("job-types"));

  /** @type {(found: JobPage, key: string, none: string) => Element[]} */
  const listing = ({ jobs, nextPageToken }, key, none) => [
    jobs.length ? jobTable(jobs) : h("p", { class: "faint" }, none),
    h(
      "p",
      { class: "pages" },
      query.has(key) && h("a", { href: jobsUrl(filter) }, "← Newest"),
      nextPageToken && h("a", { href: jobsUrl({ ...filter, [key]: nextPageToken }) }, "Older →"),
    ),
  ];
  const why = "These may have reached the OPCO. Each waits until someone checks, and resolves it.";
  return [
    card(
      opcoId ? `Need a person at ${opcoId}` : "Need a person",
      urgent.jobs.length > 0 && h("p", { class: "faint" }, why),
      ...listing(urgent, "urgentPage", "No job needs a person."),
    ),
    card(
      "All jobs",
      h(
        "div",
        { class: "filters" },
        select("OPCO", "opcoId", opcoIds, filter),
        select("Status", "status", STATUSES, filter),
        select("Type", "type", jobTypes, filter),
        finder(),
      ),
      ...listing(all, "page", "No job matches."),
    ),
  ];
}

/**
 * @param {string} label
 * @param {string} key
 * @param {string[]} values
 * @param {Record<string, string>} filter
 */
function select(label, key, values, filter) {
  const change = (/** @type {Event} */ { target }) => {
    location.hash = jobsUrl({ ...filter, [key]: /** @type {HTMLSelectElement} */ (target).value });
  };
  const options = ["", ...values].map((value) => h("option", { value, selected: value === filter[key] }, value || "Any"));
  return h("label", {}, label, h("select", { name: key, change }, ...options));
}

function finder() {
  return form(
    {},
    ({ id = "" }) => (location.hash = `#/jobs/${encodeURIComponent(id)}`),
    h("label", {}, "Job id", h("input", { name: "id", required: true, size: 36, autocomplete: "off" })),
    h("button", {}, "Open"),
  );
}

/** @param {Job[]} jobs */
function jobTable(jobs) {
  return table(jobs, [
    ["Job", (job) => jobLink(job.jobId)],
    ["Status", jobBadge],
    ["OPCO", (job) => job.opcoId],
    ["Type", (job) => job.type],
    ["Steps", ({ progress }) => `${progress.completed} / ${progress.total}`, "figure"],
    ["Calls", (job) => number(job.attempts), "figure"],
    ["Accepted", (job) => time(job.createdAt)],
    ["Why", (job) => h("span", { title: cause(job) }, cause(job)), "cause"],
  ]);
}

/** @param {Job} job */
function cause(job) {
  // Every unknown outcome has the same message. Its first detail says what happened.
  return (needsPerson(job) ? job.error?.details[0] : (job.error ?? job.wait))?.message ?? "";
}
