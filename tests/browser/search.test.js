// Support's questions: whose paperwork a job is, where a contract is, what failed and why.

import assert from "node:assert/strict";

import { admin, composite, newCfa, posts, sample, simulator, times, until } from "./stack.js";
import { button, card, confirmation, inTab, lane, lists, notice, open, rows, screenshot, search, showsStatus } from "./tab.js";

const choose = (page, name, value) => page.getByRole("combobox", { name }).selectOption(value);

inTab("two invoices that need a person are named, and so are their CFAs", async (page) => {
  const cfas = [await newCfa("CFA du Bâtiment de Nantes"), await newCfa("Lycée hôtelier de Brest")];
  const jobs = await times(2, (at) => cfas[at].jobInDoubt("opco-2i", `contrat-2026-${417 + at}`));
  await open(page, "jobs");
  for (const [at, job] of jobs.entries()) {
    const text = await rows(page, "Need a person").filter({ has: page.getByTitle(job.id) }).textContent();
    for (const part of [cfas[at].name, job.body.facture.numero, "€3,330.40", `contrat-2026-${417 + at}`]) {
      assert(text.includes(part), `${text} lacks ${part}`);
    }
  }
  await screenshot(page, "jobs");

  await card(page, "Need a person").getByTitle(jobs[0].id).click();
  await page.getByRole("definition").getByText(cfas[0].name).waitFor();
  await screenshot(page, "job");
  const [{ created }] = await posts("opco-2i", "/v1/factures", cfas[0].key);
  await page.getByLabel("numeroInterneFacture").fill(created.numeroInterneFacture);
  const question = await confirmation(page, () => button(page, "It arrived").click());
  for (const part of [created.numeroInterneFacture, jobs[0].body.facture.numero, cfas[0].name]) {
    assert(question.includes(part), `${question} lacks ${part}`);
  }
  await showsStatus(page, "Completed");
});

inTab("one contract is found among 300 jobs by each thing that support may know of it", async (page) => {
  const [cfa, other] = [await newCfa("École des Métiers du Gers"), await newCfa("Campus du Cuir")];
  const contract = await cfa.submit("opcommerce", "dossiers/complet", composite(), "contrat 2026/88 é");
  const document = await cfa.submit("opcommerce", "documents", sample("document"));
  // No read ever shows this dossier, since it has no facture that needs its DECA number.
  const unread = await other.submit("atlas", "dossiers", sample("dossier"));
  const [{ numbers, createdAt }, { numbers: unreadNumbers }] = [await contract.reaches("completed"), await unread.reaches("completed")];
  const opcos = ["akto", "atlas", "ocapiat", "opcommerce", "opco-mobilites", "opco-sante"];
  const crowd = await times(300, (at) => other.submit(opcos[at % opcos.length], "documents", sample("document"), `doc-${at}`));
  await open(page, "jobs");

  for (const [text, found] of [
    ["contrat 2026/88 é", [contract]],
    ["ecole des metiers", [contract, document]],
    [cfa.tenantId, [contract, document]],
    [cfa.tenantId.slice(0, 8), [contract, document]],
    [numbers.numeroInterne, [contract]],
    [numbers.numeroExterne.toLowerCase(), [contract]],
    [numbers.numeroDeca, [contract]],
    [numbers.numeroInterneFacture, [contract]],
    [unreadNumbers.numeroExterne, [unread]],
    [contract.id.slice(0, 8), [contract]],
    [` ${contract.id.toUpperCase()} `, [contract]],
  ]) {
    await search(page, "100% of _nothing_");
    await page.getByText("No job matches.").waitFor();
    await search(page, text);
    await lists(page, found).catch((error) => assert.fail(`${text}: ${error.message}`));
  }

  await card(page, "Jobs").getByRole("link", { name: cfa.name }).click();
  await lists(page, [contract, document]);
  await page.mouse.move(0, 0);
  await choose(page, "Type", "composite");
  await lists(page, [contract]);
  // The tab is in Paris, and so are the times that are typed in it.
  const minute = (shift) => new Date(Date.parse(createdAt) + shift).toLocaleString("sv", { timeZone: "Europe/Paris" }).slice(0, 16).replace(" ", "T");
  for (const [from, before, found] of [[60_000, 120_000, []], [0, 60_000, [contract]], [-60_000, 0, []]]) {
    await page.getByLabel("Accepted from").fill(minute(from));
    await page.getByLabel("Accepted before").fill(minute(before));
    await lists(page, found);
  }

  await open(page, `jobs?tenantId=${other.tenantId}`);
  await page.getByText("301 jobs").waitFor();
  await lists(page, crowd.slice(-25));
  await page.getByRole("link", { name: "Older" }).click();
  await lists(page, crowd.slice(-50, -25));
  await crowd.at(-1).reaches("completed");
});

inTab("a reference that is also part of a CFA's name hides neither", async (page) => {
  const [named, other] = [await newCfa("CFA de Vierzon"), await newCfa("CFA de Bourges")];
  const byName = await named.submit("akto", "documents", sample("document"));
  const byReference = await other.submit("akto", "documents", sample("document"), "Vierzon");
  await open(page, "jobs?q=Vierzon");
  await lists(page, [byReference]);
  await page.getByRole("link", { name: named.name }).click();
  await lists(page, [byName]);
});

inTab("40 failed jobs are counted by cause, and one filter shows a cause and what to do", async (page) => {
  const cfa = await newCfa("CFA Agricole du Cantal");
  for (const [status, count] of [[400, 28], [404, 12]]) {
    await simulator("POST", "rules", { apiKey: cfa.key, method: "POST", times: count, action: { answer: { status } } });
  }
  const jobs = await times(40, () => cfa.submit("uniformation", "documents", sample("document")));
  const codes = await times(40, async (at) => (await jobs[at].reaches("failed")).error.code);

  await open(page, "lanes");
  await rows(page, "Failed in the last 24 hours").filter({ hasText: /uniformationRejected by the OPCO28/ }).waitFor();
  await lane(page, "uniformation").getByRole("link", { name: "40" }).click();
  await page.getByText("40 jobs").waitFor();
  await page.getByRole("link", { name: "Rejected by the OPCO: 28" }).waitFor();
  await screenshot(page, "failed");
  await page.getByRole("link", { name: "Not found at the OPCO: 12" }).click();
  await lists(page, jobs.filter((_, at) => codes[at] === "OPCO_NOT_FOUND"));
  await page.getByText("check the numbers that the paperwork cites").waitFor();

  await choose(page, "Cause", "OPCO_REJECTED");
  await page.getByText("28 jobs").waitFor();
  await rows(page).locator("a.id").first().click();
  await showsStatus(page, "Rejected by the OPCO");
  await page.getByText("What to do: Have the CFA correct").waitFor();
  await screenshot(page, "rejected");
});

inTab("every cause that the service knows has a name and a next step", async (page) => {
  await open(page, "jobs");
  const options = page.getByRole("combobox", { name: "Cause" }).locator('option:not([value=""])');
  await options.first().waitFor({ state: "attached" });
  const unexplained = await options.evaluateAll(async (options) => {
    const { nextStep } = await import("/assets/causes.js");
    return options.filter(({ value, text }) => text === value || !nextStep(value)).map(({ value }) => value);
  });
  assert.deepEqual(unexplained, []);
});

inTab("30 jobs are cancelled in one action, and no other is", async (page) => {
  const [cfa, other] = [await newCfa("CFA de la Coiffure"), await newCfa("CFA des Fleuristes")];
  const document = (cfa) => cfa.submit("opco-sante", "documents", sample("document"));
  const { id: hold } = await simulator("POST", "rules", { apiKey: cfa.key, method: "POST", hold: true });
  const underWay = await document(cfa);
  await until(async () => (await posts("opco-sante", "/v1/documents", cfa.key)).length, "the call");
  await admin("POST", "lanes/opco-sante/pause");
  const [unwanted, kept] = [await times(30, () => document(cfa)), await times(3, () => document(other))];

  await open(page, "jobs?q=coiffure");
  await page.getByText("31 jobs").waitFor();
  await screenshot(page, "cancel");
  const cancelAll = () => button(page, "Cancel all open").click();
  assert.match(await confirmation(page, cancelAll, false), /^Cancel 31 jobs of CFA de la Coiffure\?/);
  // The second confirmation shows that the first, which was declined, cancelled nothing.
  assert.match(await confirmation(page, cancelAll), /^Cancel 31 jobs/);
  await notice(page, /Cancelled 30 of 31 jobs\. 1 refused\..* under way/).waitFor();
  for (const job of unwanted) await job.reaches("cancelled");

  await search(page, "fleuristes");
  await lists(page, kept);
  await page.getByLabel(`Select ${kept[1].id.slice(0, 8)}`).check();
  await confirmation(page, () => button(page, "Cancel 1 selected").click());
  await notice(page, "Cancelled 1 job.").waitFor();
  await kept[1].reaches("cancelled");

  await simulator("DELETE", `rules/${hold}`);
  await admin("POST", "lanes/opco-sante/resume");
  for (const job of [underWay, kept[0], kept[2]]) await job.reaches("completed");
  assert.equal((await posts("opco-sante", "/v1/documents", cfa.key)).length, 1);
});

inTab("markup in a reference, a name and a subject stays text", async (page) => {
  const markup = (word) => `<img src=x onerror=ran=1><b>${word}</b>&amp;`;
  const cfa = await newCfa(markup("nom"));
  const job = await cfa.submit("akto", "factures", { ...sample("facture"), numero: markup("n") }, markup("ref"));
  await job.reaches("completed");
  for (const place of [`jobs?${new URLSearchParams({ q: markup("ref") })}`, `jobs?tenantId=${cfa.tenantId}`, `jobs/${job.id}`]) {
    await open(page, place);
    for (const word of ["nom", "n", "ref"]) await page.getByText(markup(word)).first().waitFor();
    assert.equal(await page.locator("main :is(img, b)").count(), 0);
    assert.equal(await page.evaluate(() => window.ran), undefined);
  }
});

inTab("one click on Older finds a job behind more than two pages can test", async (page) => {
  const [cfa, other] = [await newCfa("CFA de la Vigne"), await newCfa("CFA des Grands Nombres")];
  for (const opco of ["afdas", "constructys"]) await admin("POST", `lanes/${opco}/pause`);
  const old = await cfa.submit("constructys", "documents", sample("document"));
  const crowd = () => times(200, () => other.submit("afdas", "documents", sample("document")));
  await Promise.all(Array.from({ length: 21 }, crowd));

  await open(page, "jobs?opcoId=constructys&status=pending");
  await page.getByText("No job matches so far. Older ones may.").waitFor();
  await page.getByRole("link", { name: "Older" }).click();
  await lists(page, [old]);
  assert.match(await confirmation(page, () => button(page, "Cancel all open").click()), /^Cancel 1 job of CFA de la Vigne/);
  await old.reaches("cancelled");
});
