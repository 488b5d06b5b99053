// Says which CFA and which paperwork a job is.

/** @import {Job, Subject, Tenant, Text} from "./api.js" */
import { h } from "./dom.js";
import { jobsUrl } from "./parts.js";

const EUROS = new Intl.NumberFormat("en-GB", { style: "currency", currency: "EUR" });

/**
 * The tenant's name or, failing that, the start of its id.
 * @param {Tenant} tenant
 */
export function tenantLabel({ tenantId, tenantName }) {
  return tenantName || `CFA ${tenantId.slice(0, 8)}`;
}

/** @param {Tenant} tenant */
export function tenantLink(tenant) {
  return h("a", { href: jobsUrl({ tenantId: tenant.tenantId }) }, h("bdi", {}, tenantLabel(tenant)));
}

/**
 * @param {Job} job
 * @returns {[string, Text | undefined][]}
 */
export function subjectFacts({ subject }) {
  const { dossier, facture, numeroInterneDossier } = subject ?? {};
  return [
    ["CFA's SIRET", dossier?.siretCfa ?? facture?.siretEmetteur],
    ["Employer's SIRET", dossier?.siretEmployeur],
    ["Contract starts", dossier?.dateDebutContrat],
    ["Facture", facture?.numero],
    ["Amount", amount(facture)],
    ["For dossier", numeroInterneDossier],
  ];
}

/**
 * One line for each piece of paperwork that the job's subject names.
 * @param {Job} job
 */
export function subjectLines(job) {
  const named = /** @type {const} */ (["dossier", "facture"]).filter((step) => job.subject?.[step]);
  return (named.length ? named : [job.type.replace(/^post-/, "")]).map((step) => stepSubject(job, step));
}

/**
 * Such as "facture F-12 (€480.00)".
 * @param {Job} job
 * @param {string} step
 */
export function stepSubject({ subject }, step) {
  const { dossier, facture, numeroInterneDossier } = subject ?? {};
  if (step === "facture" && facture) return [step, facture.numero, amount(facture) && `(${amount(facture)})`].filter(Boolean).join(" ");
  if (step !== "dossier" || !dossier) return numeroInterneDossier ? `${step} for dossier ${numeroInterneDossier}` : step;
  const { dateDebutContrat: start, siretEmployeur: employer } = dossier;
  return [step, start && `from ${start}`, employer && `at ${employer}`].filter(Boolean).join(" ");
}

/** @param {Subject["facture"] | undefined} facture */
function amount(facture) {
  return facture?.montantTotal ? EUROS.format(Number(facture.montantTotal)) : null;
}
