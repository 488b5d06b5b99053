// Signing in, and the page of one job.

import assert from "node:assert/strict";

import { API_KEY, composite, dropNextPost, jobInDoubt, posts, sample, simulator, stack, submit } from "./stack.js";
import { button, card, confirmation, inTab, lane, open, ORIGIN, screenshot, showsStatus } from "./tab.js";

inTab("the token is asked for once, and nothing shows without it", async (page) => {
  for (const route of ["GET lanes", "GET jobs", "GET failures", "POST jobs/cancel", "POST lanes/akto/pause"]) {
    const [method, path] = route.split(" ");
    assert.equal((await fetch(`${ORIGIN}/api/${path}`, { method })).status, 401, route);
  }
  await page.goto(ORIGIN);
  for (const [wrong, why] of [["not-the-token", "is not valid"], ["jeton collé…", "only ASCII"]]) {
    await page.getByLabel("Admin token").fill(wrong);
    await button(page, "Sign in").click();
    await page.getByRole("alert").getByText(why).waitFor();
  }
  await screenshot(page, "sign-in");

  await page.getByLabel("Admin token").fill(` ${stack.admin_token} `);
  await page.keyboard.press("Enter");
  await card(page, "Lanes").waitFor();
  await page.reload();
  await card(page, "Lanes").waitFor();

  await button(page, "Sign out").click();
  await page.reload();
  await card(page, "Sign in").waitFor();
});

inTab("a token in the fragment is sent as it is, and leaves the address", async (page) => {
  for (const written of ["a+b/c==", "a%2Bb%2Fc%3D%3D"]) {
    const request = page.waitForRequest("**/api/lanes");
    await page.goto(`${ORIGIN}/#token=${written}`);
    assert.equal((await request).headers().authorization, "Bearer a+b/c==");
    await card(page, "Sign in").waitFor();
    assert.equal(page.url(), `${ORIGIN}/#/lanes`);
  }
});

inTab("a job in doubt comes first, and carries on once it is found to have arrived", async (page) => {
  const job = await jobInDoubt("opco-ep", true);
  await (await submit("opco-ep", "dossiers", sample("dossier"))).reaches("completed");
  await open(page, "jobs");
  const first = page.getByRole("main").getByRole("link").first();
  assert.equal(await first.getAttribute("title"), job.id);
  await first.click();

  page.on("dialog", (dialog) => dialog.accept());
  await page.getByLabel("numeroInterneFacture").fill(" ");
  await button(page, "It arrived").click();
  await page.getByRole("alert").getByText("numeroInterneFacture: is required").waitFor();
  const [{ created }] = await posts("opco-ep", "/v1/factures");
  await page.getByLabel("numeroInterneFacture").fill(created.numeroInterneFacture);
  // What was typed outlives a refresh.
  for (let refresh = 0; refresh < 2; refresh++) await page.waitForResponse(`**/api/jobs/${job.id}`);
  await button(page, "It arrived").click();

  await showsStatus(page, "Completed");
  const facture = (await job.reaches("completed")).progress.steps[2];
  assert.deepEqual(facture.result, { numeroInterneFacture: created.numeroInterneFacture });
  assert.equal((await posts("opco-ep", "/v1/factures")).length, 1);
  await card(page, "Steps").getByText("Found at the OPCO").waitFor();
  assert.equal(await page.getByRole("alert").textContent(), "");
});

inTab("a job in doubt is sent again only after a confirmation", async (page) => {
  const job = await jobInDoubt("opco-2i", false);
  await open(page, `jobs/${job.id}`);
  let resolves = 0;
  page.on("request", (request) => (resolves += request.url().endsWith("/resolve")));
  page.once("dialog", (dialog) => dialog.dismiss());
  await button(page, "Send it again").click();
  await page.waitForResponse(`**/api/jobs/${job.id}`);
  assert.equal(resolves, 0);

  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Send it again").click();
  await showsStatus(page, "Completed");
  await card(page, "History").getByRole("row", { name: "facture Call 2" }).waitFor();
  await card(page, "Calls").getByRole("row", { name: "facture May have arrived" }).waitFor();
  await card(page, "Calls").getByRole("row", { name: /facture Accepted .* 20\d/ }).waitFor();
  assert.deepEqual((await posts("opco-2i", "/v1/factures")).map((call) => call.stored), [false, true]);
});

inTab("a decision about a call is refused once someone else has sent it again", async (page) => {
  const job = await jobInDoubt("opco-ep", false);
  await open(page, `jobs/${job.id}`);
  await button(page, "Send it again").waitFor();
  const before = (await posts("opco-ep", "/v1/factures")).length;
  // The other person's resend is lost too, while this operator reads the confirmation.
  page.once("dialog", async (dialog) => {
    await dropNextPost("opco-ep", "/v1/factures", true);
    await job.resolve({ resolution: "resend", note: "The OPCO has nothing." });
    await job.reaches("failed");
    await dialog.accept();
  });
  await button(page, "Send it again").click();
  await page.getByRole("alert").getByText("The job has changed since revision").waitFor();
  await card(page, "This job has made another call").waitFor();
  assert.equal(await button(page, "Send it again").count(), 0);
  await card(page, "History").getByText("The OPCO has nothing.").waitFor();
  await card(page, "Steps").getByRole("row", { name: "facture Failed 2 2" }).waitFor();

  await button(page, "I have asked again").click();
  const sent = await posts("opco-ep", "/v1/factures");
  assert.equal(sent.length, before + 1);
  await page.getByLabel("numeroInterneFacture").fill(sent.at(-1).created.numeroInterneFacture);
  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "It arrived").click();
  await showsStatus(page, "Completed");
});

inTab("a job that waits for a look-up is abandoned with a note, and the job behind it goes on", async (page) => {
  const dossier = sample("dossier");
  await dropNextPost("opco-ep", "/v1/dossiers");
  const first = await submit("opco-ep", "dossiers", dossier);
  await open(page, `jobs/${first.id}`);
  await showsStatus(page, "Looking it up");
  const second = await submit("opco-ep", "dossiers", dossier);
  await open(page, `jobs/${second.id}`);
  await showsStatus(page, "Awaits an earlier job");
  await page.locator(".callout").getByTitle(first.id).click();

  const note = "<b>Rien reçu</b>, dit l'OPCO";
  await page.getByLabel("Note").fill(note);
  await screenshot(page, "look-up");
  const question = await confirmation(page, () => button(page, "Abandon it").click());
  assert.match(question, new RegExp(`^Abandon dossier from .* at ${dossier.cerfa.employeur.siret}`));
  await showsStatus(page, "Cancelled");
  await card(page, "History").getByText(note).waitFor();
  await card(page, "History").getByText("Abandoned by an operator").waitFor();
  assert.equal((await first.reaches("cancelled")).note, note);
  assert.equal((await second.reaches("completed")).attempts, 1);
});

inTab("a termination in doubt names its dossier, and is recorded as arrived with no number", async (page) => {
  const [numeroInterne] = await simulator("POST", "constructys/dossiers", { apiKey: API_KEY, count: 1 });
  await dropNextPost("constructys", "/v2/dossiers/rupture/employeur");
  const job = await submit("constructys", "ruptures", { numeroInterne, rupture: { numeroInterne } });
  await open(page, `jobs/${job.id}`);
  const question = await confirmation(page, () => button(page, "It arrived").click());
  assert.match(question, new RegExp(`^Record that constructys has rupture for dossier ${numeroInterne} of `));
  await job.reaches("completed");
  assert.equal((await posts("constructys", "/v2/dossiers/rupture/employeur")).length, 1);
});

inTab("a duplicate links to the job that delivered its paperwork", async (page) => {
  const dossier = sample("dossier");
  const first = await submit("opco-ep", "dossiers", dossier);
  await first.reaches("completed");
  const second = await submit("opco-ep", "dossiers", dossier);
  await open(page, `jobs/${second.id}`);
  await showsStatus(page, "Already delivered");
  await card(page, "Steps").getByTitle(first.id).waitFor();
  await screenshot(page, "duplicate");
  await page.getByRole("definition").getByTitle(first.id).click();
  await page.getByRole("heading", { name: first.id }).waitFor();
});

inTab("markup in an OPCO's message stays text", async (page) => {
  const markup = `<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>gras</b> &amp;`;
  const body = JSON.stringify({ title: markup, errors: { "<i>champ</i>": [markup] } });
  const rule = { opco: "akto", method: "POST", times: 1, action: { answer: { status: 400, body } } };
  await simulator("POST", "rules", rule);
  const job = await submit("akto", "dossiers", sample("dossier"));
  await job.reaches("failed");

  for (const [place, texts] of [["jobs", [markup]], [`jobs/${job.id}`, [markup, "<i>champ</i>"]]]) {
    await open(page, place);
    for (const text of texts) await page.getByText(text).first().waitFor();
    assert.equal(await page.locator("main :is(img, script, b, i)").count(), 0);
    assert.equal(await page.evaluate(() => window.ran), undefined);
  }
  await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<b>gras</b>")), /TrustedHTML/);
});

inTab("a job's steps show live, and no person's name, paperwork or key reaches the browser", async (page) => {
  const { id: held } = await simulator("POST", "rules", { opco: "atlas", path: "/v1/factures", hold: true });
  const paperwork = composite();
  const job = await submit("atlas", "dossiers/complet", paperwork);
  await open(page, `jobs/${job.id}`);
  await card(page, "Steps").getByRole("row", { name: "facture Processing" }).waitFor();
  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Cancel job").click();
  await page.getByRole("alert").getByText("a call to the OPCO is under way").waitFor();

  await simulator("DELETE", `rules/${held}`);
  await showsStatus(page, "Completed");
  const { apprenti, maitre1 } = paperwork.dossier.cerfa;
  for (const path of ["jobs", `jobs/${job.id}`]) {
    const headers = { authorization: `Bearer ${stack.admin_token}` };
    const text = await (await fetch(`${ORIGIN}/api/${path}`, { headers })).text();
    assert(text.includes(job.id));
    for (const hidden of [apprenti.nom, apprenti.prenom, apprenti.nir, maitre1.nom, paperwork.facture.ibanEmetteur, API_KEY]) {
      assert(hidden && !text.includes(hidden), `${path} shows ${hidden}`);
    }
  }
});

inTab("a paused lane holds its jobs, which can be cancelled, until it is resumed", async (page) => {
  await open(page, "lanes");
  await button(page, "Pause afdas").click();
  await button(page, "Resume afdas").waitFor();
  const dossier = () => submit("afdas", "dossiers", sample("dossier"));
  const [kept, unwanted] = [await dossier(), await dossier()];
  const row = lane(page, "afdas");
  await row.getByRole("cell", { name: "2", exact: true }).waitFor();

  await row.getByRole("link", { name: "afdas" }).click();
  await card(page, "Jobs").getByTitle(unwanted.id).click();
  await showsStatus(page, "Paused");
  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Cancel job").click();
  await showsStatus(page, "Cancelled");

  await page.getByRole("link", { name: "Lanes" }).click();
  await button(page, "Resume afdas").click();
  await kept.reaches("completed");
  assert.equal((await posts("afdas", "/v1/dossiers")).length, 1);
  await row.getByText("Running").waitFor();
  await row.locator("rect").first().waitFor();
});

inTab("an id that names no job is reported", async (page) => {
  await open(page, "jobs/no-such-job");
  await page.getByRole("alert").getByText("There is no such job.").waitFor();
});

inTab("a sync shows its batches", async (page) => {
  await simulator("POST", "opcommerce/dossiers", { apiKey: API_KEY, count: 70 });
  const sync = await submit("opcommerce", "sync");
  await open(page, `jobs/${sync.id}`);
  await showsStatus(page, "Completed");
  await page.getByRole("definition").getByText("3 / 3").waitFor();
  await screenshot(page, "sync");
});
