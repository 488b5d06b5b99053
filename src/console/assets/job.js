// The job page: whose paperwork one job is, its steps, calls and history, with cancel and resolve.

/** @import {Change, History, Job, Step, Wait} from "./api.js" */
/** @import {Child} from "./dom.js" */
/** @import {Shell, View} from "./main.js" */
import { ask, post } from "./api.js";
import { mayCancel } from "./cancelling.js";
import { nextStep } from "./causes.js";
import { button, h } from "./dom.js";
import { badge, card, counted, dash, duration, jobBadge, jobLink, table, time, waitBadge, withJobLinks } from "./parts.js";
import { isInDoubt, resolver } from "./resolver.js";
import { subjectFacts, tenantLink } from "./subject.js";

/** @type {Record<string, [label: string, tone: string]>} */
const OUTCOMES = {
  "under-way": ["Under way", "busy"],
  accepted: ["Accepted", "good"],
  refused: ["Refused", "bad"],
  "not-received": ["Not received", "warn"],
  unknown: ["May have arrived", "bad"],
};
/** @type {Record<string, string>} */
const ACTIONS = {
  cancel: "Cancelled",
  restart: "Submitted again",
  "resolve-arrived": "Marked as arrived",
  "resolve-resend": "Sent again",
  "resolve-abandon": "Abandoned",
};

/**
 * @param {string} id as written in the URL
 * @param {Shell} shell
 * @returns {Promise<View>}
 */
export async function jobPage(id, shell) {
  /** @type {{job: Job, changes: Change[], history: History}} */
  const { job, changes, history } = await ask(`jobs/${encodeURIComponent(id)}`);
  const cancel = () => {
    if (confirm("Cancel this job? Its steps that are not completed will never be sent.")) {
      shell.act(() => post(`jobs/${job.jobId}/cancel`));
    }
  };
  return () => [
    h(
      "div",
      { class: "title" },
      h("h1", { class: "id" }, job.jobId),
      jobBadge(job),
      mayCancel(job) && button({ class: "danger" }, cancel, "Cancel job"),
    ),
    h("div", { class: "card stack" }, factList(paperworkFacts(job)), factList(jobFacts(job))),
    errorOrWait(job),
    isInDoubt(job) && resolver(job, shell),
    history.calls.length > 0 && card("Calls", ...callTable(history)),
    h("div", { class: "columns" }, card("Steps", stepTable(job)), card("History", changeTable(job, changes, history))),
  ];
}

/** @param {[string, Child][]} facts those with no value are left out */
function factList(facts) {
  return h("dl", {}, ...facts.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

/**
 * @param {Job} job
 * @returns {[string, Child][]}
 */
function paperworkFacts(job) {
  return [["CFA", tenantLink(job)], ["Reference", job.reference], ...subjectFacts(job), ...Object.entries(job.numbers)];
}

/**
 * @param {Job} job
 * @returns {[string, Child][]}
 */
function jobFacts(job) {
  return [
    ["OPCO", job.opcoId],
    ["Type", job.type],
    ["Priority", job.priority],
    ["Batches", job.type === "sync-discovery" && `${job.progress.completed} / ${job.progress.total}`],
    ["Tenant id", h("span", { class: "id" }, job.tenantId)],
    ["Accepted", time(job.createdAt)],
    ["Ended", job.finishedAt && time(job.finishedAt)],
    ["Resumes", job.resumes && jobLink(job.resumes)],
    ["Duplicate of", job.duplicateOf && jobLink(job.duplicateOf)],
  ];
}

/** @param {Job} job */
function errorOrWait(job) {
  const { error, wait } = job;
  if (!error) return wait && h("p", { class: "callout warn" }, ...withJobLinks(wait.message));
  const details = error.details.map(({ path, message }) => h("li", {}, path && h("code", {}, path), message));
  return h(
    "div",
    { class: "callout bad" },
    h("p", {}, h("code", {}, error.code), ...withJobLinks(error.message)),
    details.length > 0 && h("ul", {}, ...details),
    h("p", { class: "next" }, h("strong", {}, "What to do: "), nextStep(error.code, isSync(job))),
  );
}

/** @param {Job} job */
function isSync(job) {
  return job.type.startsWith("sync-");
}

/**
 * @param {Step} step
 * @param {Wait | null} wait
 */
function stepBadge({ status, recovered, duplicateOf }, wait) {
  if (duplicateOf) return badge("Already delivered", "good");
  if (status === "waiting" && wait) return waitBadge(wait);
  return recovered ? badge("Found at the OPCO", "good") : badge(status);
}

/** @param {Job} job */
function stepTable({ progress, wait }) {
  const deliveredBy = (/** @type {Step} */ { duplicateOf }) => (duplicateOf ? [" by ", jobLink(duplicateOf)] : []);
  return table(progress.steps, [
    ["Step", (step) => step.name, "lead"],
    ["Status", (step) => h("span", {}, stepBadge(step, wait), ...deliveredBy(step)), "corner"],
    ["Calls", (step) => String(step.attempts), "figure"],
    ["Unanswered", (step) => String(step.uncertainAttempts), "figure"],
  ]);
}

/** @param {History} history */
function callTable({ calls, unlistedAttempts }) {
  return [
    unlistedAttempts > 0 && h("p", { class: "faint" }, `Not listed: ${counted(unlistedAttempts, "earlier call")}.`),
    table(calls, [
      ["Step", (call) => call.step, "lead"],
      ["Outcome", (call) => badge(...(OUTCOMES[call.outcome] ?? [call.outcome, ""])), "corner"],
      ["Sent", (call) => time(call.sentAt)],
      ["Took", (call) => (call.durationMs === null ? dash() : duration(call.durationMs / 1000)), "figure"],
      ["HTTP status", (call) => (call.httpStatus ? String(call.httpStatus) : dash()), "figure"],
      ["Why", (call) => call.message || dash(), "whole prose"],
    ]),
  ];
}

/**
 * @param {Job} job
 * @param {Change[]} changes
 * @param {History} history
 */
function changeTable(job, changes, { actions }) {
  const event = (/** @type {Change} */ { step, wait, revision, note }) => {
    const action = actions.find((action) => action.revision === revision);
    const actor = action?.actor === "operator" ? "an operator" : "the CFA";
    return h(
      "div",
      { class: "lines" },
      step.status === "processing" && !isSync(job) ? badge(`Call ${step.attempts}`, "busy") : stepBadge(step, wait),
      action && h("span", { class: "faint small" }, `${ACTIONS[action.type] ?? action.type} by ${actor}`),
      note && h("p", { class: "prose" }, note),
    );
  };
  const since = (/** @type {Change} */ change) => (Date.parse(change.time) - Date.parse(job.createdAt)) / 1000;
  if (!changes.length) return h("p", { class: "faint" }, "Nothing has happened yet.");
  // A sync has a revision for each batch, so only its changes of status are shown.
  const shown = changes.filter(({ step }, at) => !isSync(job) || step.status !== changes[at - 1]?.step.status);
  return table(shown, [
    ["Step", ({ step }) => step.name, "lead"],
    ["Event", event, "corner"],
    ["Time", (change) => time(change.time)],
    ["After", (change) => duration(Math.max(0, since(change))), "figure"],
  ]);
}
