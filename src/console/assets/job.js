// The job page: one job's steps and attempts, with cancel and resolve.

/** @import {Act, Change, Job, Step, Wait} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { ask } from "./api.js";
import { h } from "./dom.js";
import { badge, card, duration, jobBadge, jobLink, table, time, waitBadge, withJobLinks } from "./parts.js";
import { isInDoubt, resolver } from "./resolver.js";

/**
 * @param {string} id as written in the URL
 * @param {Act} act
 */
export async function jobPage(id, act) {
  /** @type {{job: Job, changes: Change[]}} */
  const { job, changes } = await ask(`jobs/${encodeURIComponent(id)}`);
  const cancel = () => {
    if (confirm("Cancel this job? Its steps that are not completed will never be sent.")) {
      act(`jobs/${job.jobId}/cancel`);
    }
  };
  const canCancel = !job.finishedAt && !isInDoubt(job);
  return [
    h(
      "div",
      { class: "title" },
      h("h1", { class: "id" }, job.jobId),
      jobBadge(job),
      canCancel && h("button", { type: "button", class: "danger", click: cancel }, "Cancel job"),
    ),
    facts(job),
    // Always present, even when empty, so that a refresh does not rebuild the cards after it.
    h("div", { class: "stack" }, errorOrWait(job), isInDoubt(job) && resolver(job, act)),
    h("div", { class: "columns" }, card("Steps", stepTable(job)), card("History", history(job, changes))),
  ];
}

/** @param {Job} job */
function facts(job) {
  /** @type {[string, Child][]} */
  const facts = [
    ["OPCO", job.opcoId],
    ["Type", job.type],
    ["Priority", job.priority],
    ["Batches", job.type === "sync-discovery" && `${job.progress.completed} / ${job.progress.total}`],
    ["Tenant", h("span", { class: "id" }, job.tenantId)],
    ["Accepted", time(job.createdAt)],
    ["Ended", job.finishedAt && time(job.finishedAt)],
    ["Resumes", job.resumes && jobLink(job.resumes)],
    ["Duplicate of", job.duplicateOf && jobLink(job.duplicateOf)],
  ];
  const items = facts.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "card" }, ...items);
}

/** @param {Job} job */
function errorOrWait({ error, wait }) {
  if (!error) return wait && h("p", { class: "callout warn" }, ...withJobLinks(wait.message));
  const details = error.details.map(({ path, message }) => h("li", {}, path && h("code", {}, path), message));
  return h(
    "div",
    { class: "callout bad" },
    h("p", {}, h("code", {}, error.code), ...withJobLinks(error.message)),
    details.length > 0 && h("ul", {}, ...details),
  );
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
    ["Step", (step) => step.name],
    ["Status", (step) => h("span", {}, stepBadge(step, wait), ...deliveredBy(step))],
    ["Calls", (step) => String(step.attempts), "figure"],
    ["Unanswered", (step) => String(step.uncertainAttempts), "figure"],
  ]);
}

/**
 * @param {Job} job
 * @param {Change[]} changes
 */
function history(job, changes) {
  const isSync = job.type.startsWith("sync-");
  const event = (/** @type {Change} */ { step, wait }) =>
    step.status === "processing" && !isSync ? badge(`Call ${step.attempts}`, "busy") : stepBadge(step, wait);
  const since = (/** @type {Change} */ change) => (Date.parse(change.time) - Date.parse(job.createdAt)) / 1000;
  if (!changes.length) return h("p", { class: "faint" }, "Nothing has happened yet.");
  // A sync has a revision for each batch, so only its changes of status are shown.
  const shown = changes.filter(({ step }, at) => !isSync || step.status !== changes[at - 1]?.step.status);
  return table(shown, [
    ["Time", (change) => time(change.time)],
    ["After", (change) => duration(Math.max(0, since(change))), "figure"],
    ["Step", ({ step }) => step.name],
    ["Event", (change) => h("div", {}, event(change), change.note && h("p", { class: "note" }, change.note))],
  ]);
}
