// Tells the operator how old the page's data is, why it is not newer, and what came of the last action.

import { button, h, show } from "./dom.js";
import { duration, time } from "./parts.js";

/** A read that takes longer is reported while it still waits, since a frozen service gives no error. */
const PATIENCE_MS = 3000;
/** A notice that clears by itself stays at least this long, so that it can be read. */
const LEGIBLE_MS = 5000;

/** @typedef {{text: string, tone: string, passes: boolean}} Notice one that `passes` clears after a good read */

/** When the data on the page was read, and since when a read has been waiting. */
const reads = { shownAt: 0, waitingSince: 0, fault: "" };
/** @type {(Notice & {raisedAt: number}) | null} */
let lastAction = null;

/** For another page, which has no data yet. */
export function clearNotices() {
  Object.assign(reads, { shownAt: 0, waitingSince: 0, fault: "" });
  noteAction(null);
}

/** @param {Notice | null} notice */
export function noteAction(notice) {
  lastAction = notice && { ...notice, raisedAt: Date.now() };
  draw();
}

export function noteReadBegan() {
  reads.waitingSince ||= Date.now();
}

/** @param {Error} [error] */
export function noteReadEnded(error) {
  Object.assign(reads, { shownAt: error ? reads.shownAt : Date.now(), waitingSince: 0, fault: error?.message ?? "" });
  if (!error && lastAction?.passes && Date.now() - lastAction.raisedAt > LEGIBLE_MS) lastAction = null;
  draw();
}

function draw() {
  const { shownAt, waitingSince } = reads;
  const isLate = waitingSince > 0 && Date.now() - waitingSince > PATIENCE_MS;
  const fault = reads.fault || (isLate ? "The service is slow to answer." : "");
  const seconds = (Date.now() - shownAt) / 1000;
  // The age that ticks is kept out of the notices, which a screen reader reads out at each change.
  const asOf = shownAt ? [" This page shows how things stood on ", time(new Date(shownAt).toISOString()), "."] : [];
  const dismiss = button({}, () => noteAction(null), "Dismiss");
  show(
    /** @type {Element} */ (document.querySelector("#notices")),
    lastAction && h("div", { class: `callout ${lastAction.tone}` }, h("p", {}, lastAction.text), dismiss),
    fault && h("div", { class: "callout bad" }, h("p", {}, fault, ...asOf)),
  );
  const age = shownAt > 0 && `Updated ${seconds < 1 ? "just now" : `${duration(seconds)} ago`}`;
  show(/** @type {Element} */ (document.querySelector("#age")), age);
  document.body.classList.toggle("stale", Boolean(fault && shownAt));
}

setInterval(draw, 1000);
