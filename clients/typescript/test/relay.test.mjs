import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { AdminService, JobState, Relay, Resolution, toRelayError } from "opco-relay-client";

import { awaitWrite, lossyProxy, restart, sample, simulator, stack, url, writes } from "./stack.mjs";

const request = (name, value = sample(name)) => ({ opcoId: "opco-ep", work: { case: name, value } });

function newCfa() {
  const apiKey = randomUUID();
  const rule = async (fields) => (await simulator("POST", "rules", { method: "POST", apiKey, ...fields })).id;
  return { apiKey, rule, relay: new Relay({ url, apiKey: `${apiKey}\n` }) };
}

test("a composite is watched to its end across a restart", async () => {
  const { apiKey, rule, relay } = newCfa();
  const held = await rule({ path: "/v1/conventions", hold: true });
  const parts = ["dossier", "convention", "facture", "certificat"].map((name) => [name, sample(name)]);
  const { jobId } = await relay.submit(request("composite", Object.fromEntries(parts)));

  const seen = [];
  for await (const job of relay.watch(jobId, { afterRevision: 0 })) {
    if (seen.push(job) > 1) continue;
    await awaitWrite(apiKey, "/v1/conventions");
    await restart();
    await simulator("DELETE", `rules/${held}`);
  }

  seen.forEach((job, index) => assert.equal(job.revision, index + 1));
  assert.deepEqual([seen.at(-1).state, seen.at(-1).progress.completed], [JobState.COMPLETED, 4]);
  const sent = (await writes(apiKey)).filter((path) => path !== "/v1/conventions");
  assert.deepEqual(sent, ["/v1/dossiers", "/v1/factures", "/v1/documents"]);
  assert.ok(JSON.parse((await relay.wait(jobId)).resultJson).numeroInterne);
});

test("a submit whose reply is lost makes one job", async (t) => {
  const { apiKey, relay } = newCfa();
  const proxy = await lossyProxy(t);
  const receipt = new Relay({ url: proxy.url, apiKey }).submit(request("dossier"));
  await awaitWrite(apiKey, "/v1/dossiers");
  proxy.cut();
  const { jobId, duplicate } = await receipt;
  await relay.wait(jobId);
  assert.deepEqual([duplicate, await writes(apiKey)], [true, ["/v1/dossiers"]]);
});

test("a refusal names its code and paths", async () => {
  const { relay } = newCfa();
  const { name, code, details } = await relay
    .submit(request("dossier", { json: "{}" }))
    .catch((error) => error);
  assert.deepEqual(
    [name, code, details.map(({ path }) => path)],
    ["RefusedError", "VALIDATION_ERROR", ["cerfa"]],
  );
  await assert.rejects(relay.wait(randomUUID()), { name: "RefusedError", code: "NOT_FOUND" });
});

test("a rejected job throws with the job", async () => {
  const { rule, relay } = newCfa();
  await rule({ action: { answer: { status: 400 } } });
  const { jobId } = await relay.submit(request("dossier"));
  const { name, code, job } = await relay.wait(jobId).catch((error) => error);
  assert.deepEqual([name, code, job.jobId], ["JobError", "OPCO_REJECTED", jobId]);
});

test("an unknown outcome has its own error and can be resolved", async () => {
  const { rule, relay } = newCfa();
  await rule({ action: "drop", times: 1 });
  const { jobId } = await relay.submit(request("facture"));
  await assert.rejects(relay.wait(jobId), { name: "OutcomeUnknownError" });
  await relay.jobs.resolveJob({ jobId, resolution: Resolution.RESEND });
  assert.equal((await relay.wait(jobId)).state, JobState.COMPLETED);
});

test("a job is abandoned only at the revision that was checked", async () => {
  const { rule, relay } = newCfa();
  await rule({ action: "drop", times: 1 });
  const { jobId } = await relay.submit(request("facture"));
  const { revision } = (await relay.wait(jobId).catch((error) => error)).job;
  const abandon = (revision) =>
    relay.jobs.resolveJob({ jobId, resolution: Resolution.ABANDON, note: "billed on paper", revision });
  assert.equal((await abandon(revision - 1).catch(toRelayError)).code, "CONFLICT");
  const { job } = await abandon(revision);
  assert.deepEqual([job.state, job.note], [JobState.CANCELLED, "billed on paper"]);
});

test("the same paperwork is sent again only when allowed", async () => {
  const { apiKey, relay } = newCfa();
  const submit = (fields) => relay.submit({ ...request("dossier"), ...fields });
  const deliver = async (fields) => relay.wait((await submit(fields)).jobId);
  const first = await deliver({ idempotencyKey: "contract-42" });
  const repeat = await submit({ idempotencyKey: "contract-42" });
  assert.deepEqual([repeat.duplicate, repeat.jobState], [true, JobState.COMPLETED]);
  assert.equal((await deliver()).duplicateOf, first.jobId);
  assert.deepEqual(await writes(apiKey), ["/v1/dossiers"]);
  await deliver({ allowDuplicate: true });
  assert.deepEqual(await writes(apiKey), ["/v1/dossiers", "/v1/dossiers"]);
});

test("a signal ends a wait and the job carries on", async () => {
  const { rule, relay } = newCfa();
  const held = await rule({ hold: true });
  const { jobId } = await relay.submit(request("dossier"));
  await assert.rejects(relay.wait(jobId, { signal: globalThis.AbortSignal.timeout(200) }), {
    name: "TimeoutError",
  });
  await simulator("DELETE", `rules/${held}`);
  assert.equal((await relay.wait(jobId)).state, JobState.COMPLETED);
});

test("giving up hands back the key that was used", async (t) => {
  const proxy = await lossyProxy(t);
  proxy.close();
  const relay = new Relay({ url: proxy.url, apiKey: "key", retryForMs: 300 });
  const expected = { name: "UnavailableError", idempotencyKey: "contract-42" };
  await assert.rejects(relay.submit({ idempotencyKey: "contract-42" }), expected);
});

test("other services are reached with a token", async () => {
  const admin = new Relay({ url: `http://${stack.admin}`, token: stack.admin_token }).service(AdminService);
  assert.ok((await admin.listLanes({})).lanes.some((lane) => lane.opcoId === "opco-ep"));
});
