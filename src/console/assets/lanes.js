// The lanes page: each OPCO's lane, and the calls of the last hour.

/** @import {Act, Lane} from "./api.js" */
import { ask } from "./api.js";
import { h } from "./dom.js";
import { badge, card, duration, jobsUrl, number, table, time, waitBadge } from "./parts.js";

/** @param {Act} act */
export async function lanesPage(act) {
  /** @type {Lane[]} */
  const lanes = await ask("lanes");
  const total = (/** @type {(lane: Lane) => number} */ part) => lanes.reduce((sum, lane) => sum + part(lane), 0);
  const calls = (lanes[0]?.callsByMinute ?? []).map((_, at) => total((lane) => lane.callsByMinute[at] ?? 0));
  const [unresolved, paused] = [total((lane) => lane.unresolved), total((lane) => (lane.pause ? 1 : 0))];
  return [
    h(
      "div",
      { class: "tiles" },
      tile("Need a person", unresolved, "#/jobs", unresolved ? "bad" : ""),
      tile("Paused lanes", paused, false, paused ? "warn" : ""),
      tile("Waiting", total((lane) => lane.waiting), false),
      tile("Calls under way", total((lane) => lane.inFlight), false),
    ),
    card("Calls a minute", chart(calls)),
    card("Lanes", laneTable(lanes, act)),
  ];
}

/**
 * @param {string} label
 * @param {number} value
 * @param {string | false} href
 */
function tile(label, value, href, tone = "") {
  return h(href ? "a" : "div", { class: `card tile ${tone}`, href }, label, h("strong", {}, number(value)));
}

/**
 * @param {Lane[]} lanes
 * @param {Act} act
 */
function laneTable(lanes, act) {
  const dash = () => h("span", { class: "faint" }, "–");
  const outOf = (/** @type {number} */ value, /** @type {number} */ limit) =>
    h("span", {}, number(value), h("span", { class: "faint" }, ` / ${number(limit)}`));
  const unresolved = (/** @type {Lane} */ { opcoId, unresolved }) =>
    unresolved ? h("a", { class: "badge urgent", href: jobsUrl({ opcoId }) }, number(unresolved)) : dash();
  return table(lanes, [
    ["OPCO", ({ opcoId }) => h("a", { class: "name", href: jobsUrl({ opcoId }) }, opcoId)],
    ["Health", health],
    ["Need a person", unresolved, "figure"],
    ["Waiting", (lane) => (lane.waiting ? number(lane.waiting) : dash()), "figure"],
    ["Longest wait", (lane) => (lane.longestWaitSeconds ? duration(lane.longestWaitSeconds) : dash()), "figure"],
    ["Under way", (lane) => outOf(lane.inFlight, lane.concurrencyLimit), "figure"],
    ["Allowed a second", (lane) => outOf(lane.currentRate, lane.rateLimit), "figure"],
    ["Last hour", (lane) => bars(lane.callsByMinute, Math.max(1, ...lane.callsByMinute)), "spark"],
    ["", (lane) => pauseButton(lane, act), "figure"],
  ]);
}

/** @param {Lane} lane */
function health(lane) {
  const { pause, downSince, downRoutes, waitingForApiKey, waitingThrottled } = lane;
  const running = lane.currentRate < lane.rateLimit ? badge("Slowed by a 429", "warn") : badge("Running", "good");
  return h(
    "div",
    { class: "health" },
    pause ? h("span", { title: pause.message }, waitBadge(pause)) : running,
    downSince !== null && h("span", { class: "faint" }, "Down since ", time(downSince)),
    ...downRoutes.map((route) => badge(`${route} down`, "bad")),
    waitingForApiKey > 0 && badge(`API key refused: ${number(waitingForApiKey)} waiting`, "bad"),
    waitingThrottled > 0 && badge(`Throttled: ${number(waitingThrottled)} waiting`, "warn"),
  );
}

/**
 * @param {Lane} lane
 * @param {Act} act
 */
function pauseButton({ opcoId, pause }, act) {
  // Resuming a lane that no operator paused only has it probed at once.
  const verb = !pause ? "Pause" : pause.reason === "paused" ? "Resume" : "Probe";
  const click = () => act(`lanes/${encodeURIComponent(opcoId)}/${pause ? "resume" : "pause"}`);
  return h("button", { type: "button", "aria-label": `${verb} ${opcoId}`, click }, verb);
}

/** @param {number[]} calls */
function chart(calls) {
  // The top of the y axis is rounded up so that its middle label is a whole number.
  const most = Math.max(10, ...calls);
  const step = 10 ** Math.floor(Math.log10(most)) / 5;
  const top = Math.ceil(most / step) * step;
  const labels = (/** @type {string} */ axis, /** @type {string[]} */ texts) =>
    h("div", { class: axis }, ...texts.map((text) => h("span", {}, text)));
  return h(
    "div",
    { class: "chart" },
    labels("scale", [top, top / 2, 0].map(number)),
    bars(calls, top),
    labels("minutes", ["60 min ago", "45", "30", "15", "now"]),
  );
}

/**
 * @param {number[]} calls one figure a minute, oldest first
 * @param {number} top
 */
function bars(calls, top) {
  const bar = (/** @type {number} */ count, /** @type {number} */ minute) => {
    const [height, ago] = [Math.max(2, (100 * count) / top), calls.length - 1 - minute];
    const title = h("title", {}, `${number(count)} ${ago ? `calls, ${ago} min ago` : "calls so far this minute"}`);
    return count > 0 && h("rect", { x: minute + 0.12, width: 0.76, y: 100 - height, height }, title);
  };
  const label = `${number(calls.reduce((sum, count) => sum + count, 0))} calls in the last hour`;
  const frame = { viewBox: `0 0 ${calls.length} 100`, preserveAspectRatio: "none" };
  return h("svg", { ...frame, role: "img", "aria-label": label }, ...calls.map(bar));
}
