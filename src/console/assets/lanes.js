// The lanes page: each OPCO's lane, what has failed lately, and the calls of the last hour.

/** @import {Lane, RecentFailures} from "./api.js" */
/** @import {Shell, View} from "./main.js" */
import { ask, post } from "./api.js";
import { causeLabel } from "./causes.js";
import { button, h } from "./dom.js";
import { localMinute } from "./filters.js";
import { badge, card, dash, duration, jobsUrl, number, table, time, waitBadge } from "./parts.js";

/**
 * @param {Shell} shell
 * @returns {Promise<View>}
 */
export async function lanesPage(shell) {
  /** @type {[Lane[], RecentFailures]} */
  const [lanes, failures] = await Promise.all([ask("lanes"), ask("failures")]);
  const total = (/** @type {(lane: Lane) => number} */ part) => lanes.reduce((sum, lane) => sum + part(lane), 0);
  const calls = (lanes[0]?.callsByMinute ?? []).map((_, at) => total((lane) => lane.callsByMinute[at] ?? 0));
  const [unresolved, paused] = [total((lane) => lane.unresolved), total((lane) => (lane.pause ? 1 : 0))];
  return () => [
    h(
      "div",
      { class: "tiles" },
      tile("Need a person", unresolved, "#/jobs", unresolved ? "bad" : ""),
      tile("Paused lanes", paused, false, paused ? "warn" : ""),
      tile("Waiting", total((lane) => lane.waiting), false),
      tile("Calls under way", total((lane) => lane.inFlight), false),
    ),
    card("Lanes", laneTable(lanes, failures, shell)),
    card("Failed in the last 24 hours", failureTable(failures)),
    card("Calls a minute", chart(calls)),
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
 * @param {RecentFailures} failures
 * @param {Shell} shell
 */
function laneTable(lanes, failures, shell) {
  const outOf = (/** @type {number} */ value, /** @type {number} */ limit) =>
    h("span", {}, number(value), h("span", { class: "faint" }, ` / ${number(limit)}`));
  const unresolved = (/** @type {Lane} */ { opcoId, unresolved }) =>
    unresolved ? h("a", { class: "badge urgent", href: jobsUrl({ opcoId }) }, number(unresolved)) : dash();
  const failed = (/** @type {Lane} */ { opcoId }) => {
    const groups = failures.groups.filter((group) => group.opcoId === opcoId);
    const [oldest] = groups.map((group) => group.oldestCreatedAt).sort();
    if (!oldest) return dash();
    const count = groups.reduce((sum, group) => sum + group.count, 0);
    return h("a", { href: jobsUrl({ opcoId, status: "failed", from: localMinute(oldest) }) }, number(count));
  };
  return table(lanes, [
    ["OPCO", ({ opcoId }) => h("a", { class: "name", href: jobsUrl({ opcoId }) }, opcoId), "lead"],
    ["Health", health, "whole"],
    ["Need a person", unresolved, "figure"],
    ["Failed in 24 h", failed, "figure"],
    ["Waiting", (lane) => (lane.waiting ? number(lane.waiting) : dash()), "figure"],
    ["Longest wait", (lane) => (lane.longestWaitSeconds ? duration(lane.longestWaitSeconds) : dash()), "figure"],
    ["Under way", (lane) => outOf(lane.inFlight, lane.concurrencyLimit), "figure"],
    ["Allowed a second", (lane) => outOf(lane.currentRate, lane.rateLimit), "figure"],
    ["Last hour", (lane) => bars(lane.callsByMinute, Math.max(1, ...lane.callsByMinute)), "spark"],
    ["", (lane) => laneButtons(lane, shell), "corner"],
  ]);
}

/** @param {Lane} lane */
function health(lane) {
  const { pause, downSince, downRoutes, routesDownSince, waitingForApiKey, waitingThrottled } = lane;
  const running = lane.currentRate < lane.rateLimit ? badge("Slowed by a 429", "warn") : badge("Running", "good");
  const since = (/** @type {string} */ instant) => h("span", { class: "faint small" }, "Down since ", time(instant));
  return h(
    "div",
    { class: "lines health" },
    pause ? h("span", { title: pause.message }, waitBadge(pause)) : running,
    downSince && since(downSince),
    ...downRoutes.map((route) => badge(`${route} down`, "bad")),
    !downSince && routesDownSince && since(routesDownSince),
    waitingForApiKey > 0 && badge(`API key refused: ${number(waitingForApiKey)} waiting`, "bad"),
    waitingThrottled > 0 && badge(`Throttled: ${number(waitingThrottled)} waiting`, "warn"),
  );
}

/**
 * @param {Lane} lane
 * @param {Shell} shell
 */
function laneButtons({ opcoId, pause, downRoutes, waitingForApiKey }, { act }) {
  const isPaused = pause?.reason === "paused";
  const isHeld = pause !== null || downRoutes.length > 0 || waitingForApiKey > 0;
  /** @type {(label: string, verb: string) => Element} */
  const action = (label, verb) =>
    button({ "aria-label": `${label} ${opcoId}` }, () => act(() => post(`lanes/${encodeURIComponent(opcoId)}/${verb}`)), label);
  return h(
    "div",
    { class: "lane-buttons" },
    // Resuming a lane that no operator paused only has it probed at once.
    isHeld && !isPaused && action("Probe", "resume"),
    isPaused ? action("Resume", "resume") : action("Pause", "pause"),
  );
}

/** @param {RecentFailures} failures */
function failureTable({ groups, capped }) {
  if (!groups.length) return h("p", { class: "faint" }, "Nothing has failed.");
  // Not by time, which would move the rows at each failure.
  const rows = groups.toSorted((a, b) => a.opcoId.localeCompare(b.opcoId) || a.errorCode.localeCompare(b.errorCode));
  const link = (/** @type {typeof groups[0]} */ { opcoId, errorCode, oldestCreatedAt }) =>
    h("a", { href: jobsUrl({ opcoId, errorCode, from: localMinute(oldestCreatedAt) }) }, causeLabel(errorCode));
  return h(
    "div",
    { class: "stack" },
    table(
      rows,
      [
        ["OPCO", ({ opcoId }) => h("span", { class: "name" }, opcoId), "lead"],
        ["Cause", link, "whole"],
        ["Jobs", ({ count }) => number(count), "figure"],
        ["Latest", ({ lastFailedAt }) => time(lastFailedAt), "figure"],
      ],
      ({ opcoId, errorCode }) => `${opcoId} ${errorCode}`,
    ),
    capped && h("p", { class: "faint" }, "So many have failed that only the newest are counted."),
  );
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
    labels("minutes", ["60 min ago", "30 min ago", "now"]),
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
