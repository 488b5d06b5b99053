// The causes for which a job fails: a short name for each, and what to do next.

const REPEAT = "repeat the request under the same idempotency key, which starts this job again";

/** @type {Record<string, {label: string, next: string}>} */
const CAUSES = {
  OPCO_REJECTED: {
    label: "Rejected by the OPCO",
    next: "Have the CFA correct what the OPCO names, and submit it under a new idempotency key. Steps that were delivered are not sent twice.",
  },
  ALREADY_SENT: {
    label: "Sent before, with other content",
    next: "Have the CFA send an amendment to the contract, or give the invoice a numero of its own. Repeating this request fails again.",
  },
  OPCO_FORBIDDEN: {
    label: "Forbidden by the OPCO",
    next: `Have the CFA check its API key at this OPCO and replace it if need be, then ${REPEAT}.`,
  },
  OPCO_NOT_FOUND: {
    label: "Not found at the OPCO",
    next: "Have the CFA check the numbers that the paperwork cites. If every CFA meets this, run opco-relay check: the OPCO's base_url may be wrong.",
  },
  OPCO_UNAVAILABLE: {
    label: "OPCO unavailable",
    next: `See on the Lanes page that the OPCO is running, then have the CFA ${REPEAT}.`,
  },
  OPCO_REPLY_INVALID: {
    label: "Invalid reply from the OPCO",
    next: "Run opco-relay check. If it passes, report the reply to the OPCO with the time of the call.",
  },
  OUTCOME_UNKNOWN: {
    label: "Needs a person",
    next: "Have the CFA look for this paperwork at the OPCO, then give the answer on the job's page. The same paperwork waits until then.",
  },
  NOT_READY: {
    label: "A number never came",
    next: `Have the CFA ask the OPCO where the dossier stands. Once it has its numbers, the CFA can ${REPEAT}.`,
  },
  WORKER_LOST: {
    label: "Worker lost",
    next: `Look in the logs for a replica that stopped or stalled at that time, then have the CFA ${REPEAT}.`,
  },
  PAYLOAD_UNREADABLE: {
    label: "Stored job unreadable",
    next: `Run opco-relay check, and find out what altered the database. Then have the CFA ${REPEAT}.`,
  },
};

/** @param {string} code */
export function causeLabel(code) {
  return CAUSES[code]?.label ?? code;
}

/** @param {string} code */
export function nextStep(code, isSync = false) {
  if (isSync) return "A sync only reads, so nothing is lost. Once the cause above is gone, the next sync catches up.";
  return CAUSES[code]?.next;
}
