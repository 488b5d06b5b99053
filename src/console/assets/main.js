// Picks the page from the URL's fragment, refreshes it regularly, and asks for the token.

/** @import {Child} from "./dom.js" */
/** @import {Notice} from "./notices.js" */
/** @import {Visit} from "./visits.js" */
import { token, TokenRefused, Unavailable } from "./api.js";
import { form, h, show } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { lanesPage } from "./lanes.js";
import { clearNotices, noteAction, noteReadBegan, noteReadEnded } from "./notices.js";
import { card } from "./parts.js";
import { currentVisit } from "./visits.js";

/**
 * @typedef {object} Shell what a page may ask of the console
 * @property {Visit} visit
 * @property {(action: () => Promise<Notice | void>) => void} act runs it, reports on it, and refreshes the page
 * @property {(url: string) => void} replace goes there with no new entry in the history
 * @property {() => void} redraw draws the page again from the data that it has
 *
 * @typedef {() => Child[]} View
 */

/** Lists refresh less often: they count every waiting job, while a job's page reads one row. */
const PERIOD_MS = { list: 3000, job: 1000 };

const element = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, signOut] = [element("main"), element("#sign-out")];

/** Counts refreshes, so that a slow one cannot overwrite a later one. */
let latest = 0;
let timer = 0;
/** @type {View} */
let view = () => [];
/** The page on screen. A change of filter keeps it, and with it the focus. */
let shownPath = "";

/** @type {Shell} */
const shell = {
  visit: currentVisit(),
  async act(action) {
    const failure = (/** @type {Error} */ error) => ({ text: error.message, tone: "bad", passes: error instanceof Unavailable });
    noteAction((await action().catch(failure)) ?? null);
    await refresh();
  },
  replace(url) {
    history.replaceState(null, "", url);
    open();
  },
  redraw() {
    const hadFocus = main.contains(document.activeElement);
    show(main, ...view());
    if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  },
};

function route() {
  const [path = "", query] = location.hash.slice(1).split("?");
  const [, section, id] = path.split("/");
  if (section !== "jobs") return { path: "lanes", section: "lanes", title: "Lanes", load: () => lanesPage(shell) };
  if (id) return { path, section, id, title: `Job ${id.slice(0, 8)}`, load: () => jobPage(id, shell) };
  return { path, section, title: "Jobs", load: () => jobsPage(new URLSearchParams(query), shell) };
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest;
  signOut.hidden = !token.get();
  if (!token.get()) return askForToken();
  const { id, load } = route();
  noteReadBegan();
  const outcome = await load().catch((/** @type {Error} */ error) => error);
  if (mine !== latest) return;
  if (outcome instanceof TokenRefused) {
    token.forget();
    open();
    return noteReadEnded(outcome);
  }
  if (outcome instanceof Error) {
    noteReadEnded(outcome);
  } else {
    noteReadEnded();
    view = outcome;
    shell.redraw();
    shell.visit.restore();
  }
  if (!document.hidden) timer = setTimeout(refresh, id ? PERIOD_MS.job : PERIOD_MS.list);
}

function askForToken() {
  const input = h("input", { name: "token", type: "password", required: true });
  const submit = (/** @type {Record<string, string>} */ fields) => {
    token.set(fields.token ?? "");
    open();
  };
  const hint = h("p", { class: "faint" }, "Give the admin_token of the configuration. Only this tab keeps it.");
  const fields = [h("label", {}, "Admin token", input), h("button", { class: "primary" }, "Sign in")];
  show(main, h("div", { class: "narrow" }, card("Sign in", hint, form({}, submit, ...fields))));
  /** @type {HTMLElement} */ (main.querySelector("input")).focus();
}

function open() {
  // URLSearchParams is not used here, since it would turn a base64 token's `+` into a space.
  if (location.hash.startsWith("#token=")) {
    const given = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#/lanes");
    token.set(new URLSearchParams(`token=${given.replace(/[+&]/g, encodeURIComponent)}`).get("token") ?? "");
  }
  const { path, section, title } = route();
  document.title = `${title} · opco-relay`;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#/${section}` ? "page" : "false");
  }
  const visit = currentVisit();
  if (visit !== shell.visit) shell.visit.leave();
  shell.visit = visit;
  const wantedPath = token.get() ? path : "";
  if (wantedPath !== shownPath || !wantedPath) {
    shownPath = wantedPath;
    clearNotices();
    view = () => [];
    shell.redraw();
  }
  noteAction(null);
  void refresh();
}

signOut.addEventListener("click", () => {
  token.forget();
  open();
});
addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
open();
