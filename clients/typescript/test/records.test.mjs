// Reads, references, receipts, feeds and erasure.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { DossierView, Relay } from "opco-relay-client";

import { allTenantsToken, restart, sample, simulator, url } from "./stack.mjs";

const opcoId = "akto";
const jobIdOf = (event) => JSON.parse(event.bodyJson).data.jobId;

async function collect(items, pick = (item) => item) {
  const all = [];
  for await (const item of items) all.push(pick(item));
  return all;
}

function newCfa() {
  const apiKey = randomUUID();
  const relay = new Relay({ url, apiKey });
  const seed = (kind, count) => simulator("POST", `${opcoId}/${kind}`, { apiKey, count });
  const deliver = async (kind, reference) => {
    const { jobId } = await relay.submit({ opcoId, reference, work: { case: kind, value: sample(kind) } });
    return (await relay.wait(jobId)).jobId;
  };
  return { apiKey, relay, seed, deliver };
}

test("a list goes through its pages though one fails", async () => {
  const { apiKey, relay, seed } = newCfa();
  const seeded = await seed("dossiers", 5);
  const dossiers = relay.listDossiers({ opcoId, view: DossierView.FULL, pageSize: 2 });
  const first = (await dossiers.next()).value;
  const rule = { apiKey, path: "/v1/dossiers/liste", times: 1, action: { answer: { status: 503 } } };
  const { id } = await simulator("POST", "rules", rule);
  const numbers = [first, ...(await collect(dossiers))].map(({ json }) => JSON.parse(json).cerfa.numeroInterne);
  assert.deepEqual(numbers.sort(), seeded);
  assert.ok((await simulator("GET", `calls?apiKey=${apiKey}`)).some((call) => call.rule === id));
});

test("a dossier has its instalments and invoices are listed", async () => {
  const { relay, seed } = newCfa();
  const [[numero], invoices] = [await seed("dossiers", 1), await seed("factures", 3)];
  await simulator("POST", `${opcoId}/dossiers/${numero}/engage`);
  const { echeances } = await relay.dossier({ opcoId, numero });
  assert.deepEqual(await collect(echeances, (echeance) => echeance.codification), ["1", "2", "3", "99"]);
  const listed = await collect(relay.listFactures({ opcoId, pageSize: 2 }), (one) => one.numeroInterneFacture);
  assert.deepEqual(listed.sort(), invoices);
});

test("a reference finds its jobs and a receipt has their digests", async () => {
  const { apiKey, relay, deliver } = newCfa();
  const [dossier, facture] = [await deliver("dossier", "C-42"), await deliver("facture", "C-42")];
  await deliver("document", "C-43");
  const found = await collect(relay.listJobs({ reference: "C-42", pageSize: 1 }), (job) => job.jobId);
  assert.deepEqual(found, [facture, dossier]);
  const [sent] = await simulator("GET", `calls?path=/v1/factures&apiKey=${apiKey}`);
  const [call] = (await relay.receipt(facture)).calls;
  assert.deepEqual([call.jsonSha256, call.fileSha256], [sent.jsonSha256, sent.file.sha256]);
});

test("a feed goes on across a restart and from a cursor", async () => {
  const { relay, deliver } = newCfa();
  const { feedId } = await relay.createFeed({ events: ["job.completed"] });
  const events = relay.follow(feedId);
  const [firstJob, { value: first }] = [await deliver("dossier"), await events.next()];
  const waiting = events.next();
  await restart();
  const [secondJob, { value: second }] = [await deliver("facture"), await waiting];
  assert.deepEqual([first, second].map(jobIdOf), [firstJob, secondJob]);
  assert.deepEqual(await collect(relay.follow(feedId, { after: first.cursor, wait: false })), [second]);
});

test("a feed for all tenants names each tenant", async () => {
  const { relay, deliver } = newCfa();
  const vendor = new Relay({ url, allTenantsToken });
  const { feedId } = await vendor.createFeed({ events: ["job.completed"] });
  const jobId = await deliver("dossier");
  const events = await collect(vendor.follow(feedId, { wait: false }));
  assert.equal(events.find((event) => jobIdOf(event) === jobId).tenantId, (await relay.tenant()).tenantId);
});

test("a contract and then its tenant are erased", async () => {
  const { relay, deliver } = newCfa();
  await relay.nameTenant("CFA Brévane");
  const [gone, kept] = [await deliver("dossier", "C-42"), await deliver("document", "C-43")];
  const { erased } = await relay.eraseContract({ contract: { case: "reference", value: "C-42" } });
  assert.equal(erased.jobs, 1);
  await assert.rejects(relay.receipt(gone), { name: "RefusedError", code: "NOT_FOUND" });
  assert.equal((await relay.receipt(kept)).reference, "C-43");
  assert.equal((await relay.tenant()).name, "CFA Brévane");
  assert.equal((await relay.deleteTenant()).jobs, 1);
  assert.equal((await relay.tenant()).name, "");
});
