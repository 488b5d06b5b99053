// Picks the page from the URL's fragment, refreshes it regularly, and asks for the token.

/** @import {Act} from "./api.js" */
import { ask, token, TokenRefused } from "./api.js";
import { form, h, show } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { lanesPage } from "./lanes.js";
import { card } from "./parts.js";

/** Lists refresh less often: they count every waiting job, while a job's page reads one row. */
const PERIOD_MS = { list: 3000, job: 1000 };

const element = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, notices, signOut] = [element("main"), element("#notices"), element("#sign-out")];

/** The errors shown. An action's stays until the next action or page; a read's, until a read succeeds. */
const faults = { action: "", read: "" };
/** Counts refreshes, so that a slow one cannot overwrite a later one. */
let latest = 0;
let timer = 0;

function showFaults() {
  show(notices, ...[...new Set(Object.values(faults))].map((text) => text && h("p", { class: "callout bad" }, text)));
}

/** @type {Act} */
async function act(path, body) {
  faults.action = await ask(path, { method: "POST", body: JSON.stringify(body) }).then(
    () => "",
    (error) => error.message,
  );
  await refresh();
}

function route() {
  const [path = "", query] = location.hash.slice(1).split("?");
  const [, section, id] = path.split("/");
  if (section !== "jobs") return { section: "lanes", title: "Lanes", load: () => lanesPage(act) };
  if (id) return { section, id, title: `Job ${id.slice(0, 8)}`, load: () => jobPage(id, act) };
  return { section, title: "Jobs", load: () => jobsPage(new URLSearchParams(query)) };
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest;
  signOut.hidden = !token.get();
  if (!token.get()) return askForToken();
  const { id, load } = route();
  const outcome = await load().catch((/** @type {Error} */ error) => error);
  if (mine !== latest) return;
  faults.read = outcome instanceof Error ? outcome.message : "";
  if (outcome instanceof TokenRefused) {
    token.forget();
    return refresh();
  }
  if (!(outcome instanceof Error)) show(main, ...outcome);
  showFaults();
  if (!document.hidden) timer = setTimeout(refresh, id ? PERIOD_MS.job : PERIOD_MS.list);
}

function askForToken() {
  const input = h("input", { name: "token", type: "password", required: true, autofocus: true });
  const submit = (/** @type {Record<string, string>} */ fields) => {
    token.set(fields.token ?? "");
    open();
  };
  const hint = h("p", { class: "faint" }, "Give the admin_token of the configuration. Only this tab keeps it.");
  const fields = [h("label", {}, "Admin token", input), h("button", { class: "primary" }, "Sign in")];
  show(main, h("div", { class: "narrow" }, card("Sign in", hint, form({}, submit, ...fields))));
  showFaults();
}

function open() {
  // URLSearchParams is not used here, since it would turn a base64 token's `+` into a space.
  if (location.hash.startsWith("#token=")) {
    const given = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#/lanes");
    token.set(new URLSearchParams(`token=${given.replace(/[+&]/g, encodeURIComponent)}`).get("token") ?? "");
  }
  const { section, title } = route();
  document.title = `${title} · opco-relay`;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#/${section}` ? "page" : "false");
  }
  faults.action = faults.read = "";
  main.replaceChildren();
  void refresh();
}

signOut.addEventListener("click", () => {
  token.forget();
  open();
});
addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
open();
