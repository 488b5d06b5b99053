// The choices for a job whose call may have arrived.

/** @import {Act, Job} from "./api.js" */
import { form, h } from "./dom.js";
import { card, needsPerson } from "./parts.js";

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
 * @param {Act} act
 */
export function resolver(job, act) {
  if (!callsFirstSeen.has(job.jobId)) callsFirstSeen.set(job.jobId, job.attempts);
  if (callsFirstSeen.get(job.jobId) === job.attempts) return choices(job, act);
  return card(
    "This job has made another call",
    h("p", {}, "What the OPCO told you before that call no longer holds. Ask it again, then decide."),
    h("button", { type: "button", click: () => location.reload() }, "I have asked again"),
  );
}

/**
 * @param {Job} job
 * @param {Act} act
 */
function choices({ jobId, opcoId, revision, progress }, act) {
  const step = progress.steps.find(({ status }) => status === "failed" || status === "waiting")?.name;
  const numbers = step === "facture" ? ["numeroInterneFacture"] : ["numeroInterne", "numeroExterne"];
  /** @type {(question: string, resolution: string, result?: Record<string, string>) => void} */
  const resolve = (question, resolution, result) => {
    const note = /** @type {HTMLInputElement} */ (document.querySelector("#note")).value;
    if (confirm(question)) act(`jobs/${jobId}/resolve`, { resolution, result, note, revision });
  };
  const arrived = (/** @type {Record<string, string>} */ result) =>
    resolve(`Record that ${opcoId} has the ${step}? It will never be sent again.`, "arrived", result);
  const resend = () => resolve(`Send the ${step} again? If ${opcoId} already has it, it will then have two.`, "resend");
  const abandon = () => resolve(`Cancel this job? The ${step} and the steps after it will not be sent.`, "abandon");
  const noteInput = h("input", { id: "note", maxlength: 1000, autocomplete: "off" });
  return h(
    "div",
    { class: "stack", "data-revision": revision },
    h("label", { class: "card" }, "Note, which is kept with your decision and which the CFA can read", noteInput),
    h(
      "div",
      { class: "columns" },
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
        h(
          "div",
          { class: "buttons" },
          h("button", { type: "button", class: "danger", click: resend }, "Send it again"),
          h("button", { type: "button", class: "danger", click: abandon }, "Abandon it"),
        ),
      ),
    ),
  );
}
