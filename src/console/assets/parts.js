// What the pages have in common.

/** @import {Job, Wait} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { causeLabel } from "./causes.js";
import { h } from "./dom.js";

/** @type {Record<string, string>} */
const TONES = { completed: "good", processing: "busy", waiting: "warn", failed: "bad" };
/** @type {Record<string, string>} */
const WAITS = {
  retry: "Will retry",
  lookup: "Looking it up",
  "deca-number": "Awaits DECA number",
  "earlier-job": "Awaits an earlier job",
  outage: "OPCO down",
  credentials: "Credentials refused",
  "api-key": "API key refused",
  throttled: "Throttled",
  paused: "Paused",
};
const TIME = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const number = NUMBER.format;

/**
 * @param {string} text
 * @param {string} tone
 */
export function badge(text, tone = TONES[text] ?? "") {
  return h("span", { class: `badge ${tone}` }, text.charAt(0).toUpperCase() + text.slice(1));
}

/** @param {Wait} wait */
export function waitBadge({ reason }) {
  return badge(WAITS[reason] ?? reason, ["outage", "credentials", "api-key"].includes(reason) ? "bad" : "warn");
}

/** @param {Job} job */
export function needsPerson(job) {
  return job.error?.code === "OUTCOME_UNKNOWN";
}

/** @param {Job} job */
export function jobBadge(job) {
  if (needsPerson(job)) return badge("Needs a person", "urgent");
  if (job.duplicateOf) return badge("Already delivered", "good");
  if (job.error) return badge(causeLabel(job.error.code), "bad");
  return job.wait ? waitBadge(job.wait) : badge(job.status);
}

/** @param {string} id */
export function jobLink(id) {
  return h("a", { class: "id", href: `#/jobs/${id}`, title: id }, id.slice(0, 8));
}

/**
 * The text, with a link for each job that it names.
 * @param {string} text
 */
export function withJobLinks(text) {
  return text.split(/(?<=\bjob )([0-9a-f-]{36})/).map((piece, index) => (index % 2 ? jobLink(piece) : piece));
}

/** @param {Record<string, string>} filter blank values are left out */
export function jobsUrl(filter) {
  return `#/jobs?${new URLSearchParams(Object.entries(filter).filter(([, value]) => value))}`;
}

export function dash() {
  return h("span", { class: "faint none" }, "–");
}

/**
 * Such as "1 job" or "2 jobs".
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} instant */
export function time(instant) {
  return h("time", { datetime: instant, title: instant }, TIME.format(new Date(instant)));
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return cardWithTools(title, [], ...children);
}

/**
 * @param {string} title
 * @param {Child[]} tools shown beside the title
 * @param {Child[]} children
 */
export function cardWithTools(title, tools, ...children) {
  const head = h("div", { class: tools.length ? "head tools" : "head" }, h("h2", {}, title), ...tools);
  return h("section", { class: "card", "aria-label": title, "data-key": title }, head, ...children);
}

/**
 * On a narrow screen each row becomes a block, whose cells show their `data-heading`.
 * @template Row
 * @param {Row[]} rows
 * @param {[heading: string, cell: (row: Row) => Child, style?: string][]} columns
 * @param {(row: Row) => string} [keyOf] for rows that may come and go, and hold something that takes the focus
 */
export function table(rows, columns, keyOf) {
  const head = columns.map(([heading, , style]) => h("th", { scope: "col", class: style ?? false }, heading));
  const cells = (/** @type {Row} */ row) =>
    columns.map(([heading, cell, style]) => h("td", { class: style ?? false, "data-heading": heading }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf?.(row) ?? false }, ...cells(row)));
  return h("table", {}, h("thead", {}, h("tr", {}, ...head)), h("tbody", {}, ...body));
}
