// The jobs page's search box and filters, which are kept in the URL.

/** @import {Choices} from "./api.js" */
/** @import {Shell} from "./main.js" */
import { causeLabel } from "./causes.js";
import { form, h } from "./dom.js";
import { jobsUrl } from "./parts.js";

/** @typedef {Record<string, string>} Filter */

const STATUSES = ["pending", "processing", "completed", "failed", "cancelled"];

/**
 * The filter as the service takes it. The URL has times as their inputs do: in the browser's zone.
 * @param {Filter} filter
 */
export function asQuery({ from, before, ...query }) {
  const instant = (/** @type {string} */ local) => new Date(local).toJSON() ?? local;
  if (from) query.createdAfter = instant(from);
  if (before) query.createdBefore = instant(before);
  return query;
}

/**
 * The minute of `instant`, as a filter's `from`.
 * @param {string} instant
 */
export function localMinute(instant) {
  const time = new Date(instant);
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/**
 * @param {Filter} filter
 * @param {Choices} choices
 * @param {Shell} shell
 */
export function filterForm(filter, choices, shell) {
  const onchange = (/** @type {Event} */ { target }) => /** @type {HTMLInputElement} */ (target).form?.requestSubmit();
  /** @type {(label: string, name: string, values: string[], text?: (value: string) => string) => Element} */
  const select = (label, name, values, text = String) => {
    const option = (/** @type {string} */ value) =>
      h("option", { value, selected: value === (filter[name] ?? "") }, value ? text(value) : "Any");
    return h("label", {}, label, h("select", { name, onchange }, ...["", ...values].map(option)));
  };
  /** @type {(name: string, type: string, attributes?: object) => Element} */
  const input = (name, type, attributes) => h("input", { name, type, value: filter[name] ?? "", ...attributes });
  /** @type {(label: string, name: string) => Element} */
  const moment = (label, name) => h("label", { class: "moment" }, label, input(name, "datetime-local", { onchange }));
  const box = input("q", "search", { autocomplete: "off", spellcheck: "false" });
  return form(
    // A time that is half typed counts as blank. Validation would stop the search, and move the focus.
    { class: "card filters", role: "search", novalidate: true },
    (fields) => shell.replace(jobsUrl(fields)),
    h(
      "div",
      { class: "search" },
      h("label", {}, "Reference, CFA, OPCO number or job id", box),
      h("button", { class: "primary" }, "Search"),
    ),
    select("OPCO", "opcoId", choices.opcoIds),
    select("Status", "status", STATUSES),
    select("Cause", "errorCode", choices.errorCodes, causeLabel),
    select("Type", "type", choices.types),
    moment("Accepted from", "from"),
    moment("Accepted before", "before"),
    input("tenantId", "hidden"),
  );
}
