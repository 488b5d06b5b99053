// What the pages have in common.

/** @import {Job, Wait} from "./api.js" */
/** @import {Child} from "./dom.js" */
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

/** @param {Record<string, string>} filter */
export function jobsUrl(filter) {
  return `#/jobs?${new URLSearchParams(filter)}`;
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
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[heading: string, cell: (row: Row) => Child, style?: string][]} columns
 */
export function table(rows, columns) {
  const head = columns.map(([heading, , style]) => h("th", { scope: "col", class: style ?? false }, heading));
  const cells = (/** @type {Row} */ row) =>
    columns.map(([, cell, style]) => h("td", { class: style ?? false }, cell(row)));
  const body = h("tbody", {}, ...rows.map((row) => h("tr", {}, ...cells(row))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, ...head)), body));
}
