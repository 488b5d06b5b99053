// The service and the simulator that ./run has started, as a CFA and an OPCO would use them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

export const stack = JSON.parse(readFileSync(process.env.RELAY_MANIFEST));
export const API_KEY = "key-of-the-browser-tests";

async function send(method, url, body, key = API_KEY) {
  const reply = await fetch(url, { method, headers: { "x-api-key": key }, body: JSON.stringify(body) });
  const text = await reply.text();
  assert(reply.ok, text);
  return JSON.parse(text || "null");
}

export const simulator = (method, path, body) => send(method, `${stack.simulator_url}/_sim/${path}`, body);

export async function admin(method, path) {
  const reply = await fetch(`http://${stack.admin}/api/${path}`, { method, headers: { authorization: `Bearer ${stack.admin_token}` } });
  assert(reply.ok, await reply.text());
}

/** Waits until `probe` gives something, and gives that. */
export async function until(probe, what) {
  for (const deadline = Date.now() + 60_000; ; await sleep(25)) {
    const found = await probe();
    if (found) return found;
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

/** A new CFA with this name. Its `submit` and `jobInDoubt` are those below, under its own key. */
export async function newCfa(name) {
  const key = `key-${crypto.randomUUID()}`;
  const { tenantId } = await send("PATCH", `http://${stack.http}/tenant`, { name }, key);
  return {
    key,
    name,
    tenantId,
    submit: (opco, route, body, reference) => submit(opco, route, body, { key, reference }),
    jobInDoubt: (opco, reference) => jobInDoubt(opco, true, { key, reference }),
  };
}

/** The results of `count` calls of `make`, one after another. */
export async function times(count, make) {
  const made = [];
  while (made.length < count) made.push(await make(made.length));
  return made;
}

let serial = 0;

/** New paperwork each time. It lacks the numbers that a composite fills in, if `inComposite`. */
export function sample(name, inComposite = false) {
  const left = inComposite ? ["numeroInterneDossier", "numeroDossier", "numeroDeca"] : [];
  const text = readFileSync(new URL(`../../samples/${name}.json`, import.meta.url));
  const body = JSON.parse(text, (key, value) => (left.includes(key) ? undefined : value));
  const digits = String(++serial).padStart(6, "0");
  if (name === "dossier") body.cerfa.apprenti.nir = `2070344${digits}`;
  if (name === "facture") body.numero = `F-${digits}`;
  if (name === "document") body.objets[0].idObjet = `D-${digits}`;
  return body;
}

export function composite() {
  const parts = ["dossier", "convention", "facture", "certificat"];
  return Object.fromEntries(parts.map((name) => [name, sample(name, true)]));
}

/** Gives the job's id, a way to wait for one of its statuses, and one to resolve it. */
export async function submit(opco, route, body, { key, reference } = {}) {
  const query = reference ? `?${new URLSearchParams({ reference })}` : "";
  const { jobId, statusUrl } = await send("POST", `http://${stack.http}/${opco}/${route}${query}`, body, key);
  const read = () => send("GET", `http://${stack.http}${statusUrl}`, undefined, key);
  const reaches = (status) => until(() => read().then((job) => job.status === status && job), `${jobId} to be ${status}`);
  const resolve = (decision) => send("POST", `http://${stack.http}${statusUrl}/resolve`, decision, key);
  return { id: jobId, body, reaches, resolve };
}

export const dropNextPost = (opco, path, storeFirst = false) =>
  simulator("POST", "rules", { opco, method: "POST", path, times: 1, storeFirst, action: "drop" });

/** A composite whose facture met a cut connection, at an OPCO that cannot look one up. */
export async function jobInDoubt(opco, storeFirst, options) {
  await dropNextPost(opco, "/v1/factures", storeFirst);
  const job = await submit(opco, "dossiers/complet", composite(), options);
  assert.equal((await job.reaches("failed")).error.code, "OUTCOME_UNKNOWN");
  return job;
}

export const posts = (opco, path, apiKey = API_KEY) =>
  simulator("GET", `calls?${new URLSearchParams({ opco, path, apiKey, method: "POST" })}`);
