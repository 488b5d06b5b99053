// The choices for a job whose call may have arrived.

/** @import {Job} from "./api.js" */
/** @import {Shell} from "./main.js" */
import { post } from "./api.js";
import { button, form, h } from "./dom.js";
import { card, needsPerson } from "./parts.js";
import { stepSubject, tenantLabel } from "./subject.js";

/**
 * The numbers that the OPCO gives to a step, the required one first. Other steps get none.
 * @type {Record<string, string[]>}
 */
const NUMBERS = { dossier: ["numeroInterne", "numeroExterne"], facture: ["numeroInterneFacture"] };

/**
 * How many calls each job had made when its choices were first shown. The page refreshes by itself, so an
 * operator who is asking the OPCO about one call could otherwise decide about a later one unawares.
 * @type {Map<string, number>}
 */
const callsFirstSeen = new Map();

/** @param {Job} job */
export function isInDoubt(job) {
  return needsPerson(job) || job.wait?.reason === "lookup";
}

/**
 * @param {Job} job
 * @param {Shell} shell
 */
export function resolver(job, shell) {
  if (!callsFirstSeen.has(job.jobId)) callsFirstSeen.set(job.jobId, job.attempts);
  if (callsFirstSeen.get(job.jobId) === job.attempts) return choices(job, shell);
  return card(
    "This job has made another call",
    h("p", {}, "What the OPCO told you before that call no longer holds. Ask it again, then decide."),
    button({}, () => location.reload(), "I have asked again"),
  );
}

/**
 * @param {Job} job
 * @param {Shell} shell
 */
function choices(job, { act }) {
  const { jobId, opcoId, revision, progress } = job;
  const step = progress.steps.find(({ status }) => status === "failed" || status === "waiting")?.name ?? "paperwork";
  const what = `${stepSubject(job, step)} of ${tenantLabel(job)}`;
  const numbers = NUMBERS[step] ?? [];
  /** @type {(question: string, resolution: string, result?: Record<string, string>) => void} */
  const resolve = (question, resolution, result) => {
    const note = /** @type {HTMLInputElement} */ (document.querySelector("#note")).value;
    if (confirm(question)) act(() => post(`jobs/${jobId}/resolve`, { resolution, result, note, revision }));
  };
  const arrived = (/** @type {Record<string, string>} */ result) => {
    const given = Object.entries(result).map(([name, value]) => `${name}: ${value}`);
    resolve([`Record that ${opcoId} has ${what}?`, ...given, "It will never be sent again."].join("\n\n"), "arrived", result);
  };
  const resend = () => resolve(`Send ${what} again?\n\nIf ${opcoId} already has it, it will then have two.`, "resend");
  const abandon = () => resolve(`Abandon ${what}?\n\nThe job is cancelled, and nothing more of it is sent.`, "abandon");
  const numberInput = (/** @type {string} */ name, /** @type {number} */ index) =>
    h("label", {}, name, h("input", { name, required: index === 0, size: 16, autocomplete: "off" }));
  const noteInput = h("input", { id: "note", maxlength: 1000, autocomplete: "off" });
  return h(
    "div",
    { class: "stack", "data-key": `${jobId} ${step}` },
    h("label", { class: "card" }, "Note, which is kept with your decision and which the CFA can read", noteInput),
    h(
      "div",
      { class: "columns" },
      card(
        `The OPCO has the ${step}`,
        h("p", { class: "faint" }, numbers.length > 0 && "Give the numbers that the OPCO shows. ", "The job then carries on."),
        form({}, arrived, ...numbers.map(numberInput), h("button", { class: "primary" }, "It arrived")),
      ),
      card(
        "The OPCO does not have it",
        h("p", { class: "faint" }, "Make sure first: the OPCO may not catch a duplicate."),
        h(
          "div",
          { class: "buttons" },
          button({ class: "danger" }, resend, "Send it again"),
          button({ class: "danger" }, abandon, "Abandon it"),
        ),
      ),
    ),
  );
}
