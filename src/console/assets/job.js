// The job page: one job's steps and attempts, with cancel and resolve.

/** @import {Act, Change, Job, Step, Wait} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { ask } from "./api.js";
import { form, h } from "./dom.js";
import { badge, card, duration, jobBadge, jobLink, needsPerson, table, time, waitBadge } from "./parts.js";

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
  return [
    h(
      "div",
      { class: "title" },
      h("h1", { class: "id" }, job.jobId),
      jobBadge(job),
      !job.finishedAt && h("button", { type: "button", class: "danger", click: cancel }, "Cancel job"),
    ),
    facts(job),
    // Always present, even when empty, so that a refresh does not rebuild the cards after it.
    h("div", { class: "stack" }, errorOrWait(job), needsPerson(job) && resolver(job, act)),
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
  ];
  const items = facts.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "card" }, ...items);
}

/** @param {Job} job */
function errorOrWait({ error, wait }) {
  if (!error) return wait && h("p", { class: "callout warn" }, wait.message);
  const details = error.details.map(({ path, message }) => h("li", {}, path && h("code", {}, path), message));
  return h(
    "div",
    { class: "callout bad" },
    h("p", {}, h("code", {}, error.code), error.message),
    details.length > 0 && h("ul", {}, ...details),
  );
}

/**
 * @param {Job} job
 * @param {Act} act
 */
function resolver(job, act) {
  const path = `jobs/${job.jobId}/resolve`;
  const step = job.progress.steps.find(({ status }) => status === "failed")?.name;
  const numbers = step === "facture" ? ["numeroInterneFacture"] : ["numeroInterne", "numeroExterne"];
  const arrived = (/** @type {Record<string, string>} */ result) => {
    if (confirm(`Record that ${job.opcoId} has the ${step}? It will never be sent again.`)) {
      act(path, { resolution: "arrived", result });
    }
  };
  const resend = () => {
    if (confirm(`Send the ${step} again? If ${job.opcoId} already has it, it will then have two.`)) {
      act(path, { resolution: "resend" });
    }
  };
  return h(
    "div",
    { class: "columns", "data-revision": job.revision },
    card(
      `The OPCO has the ${step}`,
      h("p", { class: "faint" }, "Give the numbers that the OPCO shows. The job then carries on."),
      form(
        {},
        arrived,
        ...numbers.map((name) => h("label", {}, name, h("input", { name, size: 16, autocomplete: "off" }))),
        h("button", { class: "primary" }, "It arrived"),
      ),
    ),
    card(
      "The OPCO does not have it",
      h("p", { class: "faint" }, "Make sure first: the OPCO may not catch a duplicate."),
      h("button", { type: "button", class: "danger", click: resend }, "Send it again"),
    ),
  );
}

/**
 * @param {Step} step
 * @param {Wait | null} wait
 */
function stepBadge({ status, recovered }, wait) {
  if (status === "waiting" && wait) return waitBadge(wait);
  return recovered ? badge("Found at the OPCO", "good") : badge(status);
}

/** @param {Job} job */
function stepTable({ progress, wait }) {
  return table(progress.steps, [
    ["Step", (step) => step.name],
    ["Status", (step) => stepBadge(step, wait)],
    ["Calls", (step) => String(step.attempts), "figure"],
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
    ["Event", event],
  ]);
}
