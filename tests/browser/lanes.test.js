// What holds a lane, and what the console says while it cannot know.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";

import { newCfa, sample, simulator, stack, times } from "./stack.js";
import { button, card, inTab, lane, notice, open, rows, screenshot } from "./tab.js";

/** Runs `steps` while one of the stack's processes is stopped. */
async function whileFrozen(pid, steps) {
  process.kill(pid, "SIGSTOP");
  await steps().finally(() => process.kill(pid, "SIGCONT"));
}

async function redisPid() {
  const { hostname, port } = new URL(stack.redis_url);
  const socket = connect(Number(port), hostname);
  socket.write("INFO server\r\n");
  const [info] = await once(socket, "data");
  socket.destroy();
  return Number(/process_id:(\d+)/.exec(info)[1]);
}

inTab("an outage shows since when, what has failed, and a Pause button", async (page) => {
  const cfa = await newCfa("CFA du Transport");
  const document = () => cfa.submit("opco-mobilites", "documents", sample("document"));
  await simulator("POST", "rules", { apiKey: cfa.key, method: "POST", times: 2, action: { answer: { status: 400 } } });
  for (const job of await times(2, document)) await job.reaches("failed");
  const began = Date.now();
  await simulator("PATCH", "opco-mobilites/settings", { outage: true });
  const held = await document();

  await open(page, "lanes");
  const row = lane(page, "opco-mobilites");
  await row.getByText("OPCO down").waitFor();
  const since = () => row.getByText("Down since").locator("time").getAttribute("datetime");
  const first = await since();
  assert(began <= Date.parse(first) && Date.parse(first) <= Date.now(), first);
  await row.getByRole("link", { name: "2", exact: true }).waitFor();
  await button(page, "Probe opco-mobilites").waitFor();
  await screenshot(page, "outage");

  await button(page, "Pause opco-mobilites").click();
  await row.getByText("Paused").waitFor();
  assert.equal(await since(), first);
  await simulator("PATCH", "opco-mobilites/settings", { outage: false });
  await button(page, "Resume opco-mobilites").click();
  await held.reaches("completed");
  await row.getByText("Running").waitFor();
  assert.equal(await row.getByText("Down since").count(), 0);
});

inTab("a held route, a refused key and a throttled CFA each show on their lane", async (page) => {
  const [expired, hasty, unlucky] = await times(3, (at) => newCfa(`CFA du Littoral ${at}`));
  const dossier = (cfa) => cfa.submit("ocapiat", "dossiers", sample("dossier"));
  await (await dossier(expired)).reaches("completed");
  await simulator("PATCH", "ocapiat/settings", { refusedKeys: [expired.key] });
  await simulator("POST", "rules", { apiKey: hasty.key, method: "POST", action: { answer: { status: 429 } } });
  const jobs = [await dossier(expired), await dossier(hasty)];
  await open(page, "lanes");
  const row = lane(page, "ocapiat");
  for (const text of ["API key refused: 1 waiting", "Throttled: 1 waiting"]) await row.getByText(text).waitFor();

  await simulator("POST", "rules", { apiKey: unlucky.key, method: "POST", action: { answer: { status: 503 } } });
  jobs.push(...(await times(5, () => unlucky.submit("ocapiat", "documents", sample("document")))));
  for (const text of ["/v1/documents down", "Down since"]) await row.getByText(text).waitFor();
  await screenshot(page, "held");

  await simulator("DELETE", "rules");
  await simulator("PATCH", "ocapiat/settings", { refusedKeys: [] });
  await button(page, "Probe ocapiat").click();
  for (const job of jobs) await job.reaches("completed");
});

inTab("a double click on Pause pauses, and so does Enter held down", async (page) => {
  await open(page, "lanes");
  const actions = [];
  page.on("request", (request) => request.method() === "POST" && actions.push(request.url().split("/").pop()));
  const [pause, resume] = [button(page, "Pause constructys"), button(page, "Resume constructys")];
  const click = async (clickCount) => {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
  };
  await pause.hover();
  for (const press of [click, () => page.keyboard.down("Enter")]) {
    await press(1);
    // The second comes once the button has changed, as it does when the service is quick.
    await resume.waitFor();
    await press(2);
    await page.keyboard.up("Enter");
    await page.waitForResponse("**/api/lanes");
    assert.deepEqual(actions.splice(0), ["pause"]);
    await resume.click();
    await pause.waitFor();
    assert.deepEqual(actions.splice(0), ["resume"]);
  }
});

inTab("while the service is frozen the page says how old it is, and the notice clears", async (page) => {
  await open(page, "lanes");
  await page.getByText("Updated just now").waitFor();
  await whileFrozen(stack.service_pid, async () => {
    await notice(page, "This page shows how things stood on").waitFor();
    await page.locator("body.stale").getByText(/Updated ([3-9]|\d\d) s ago/).waitFor();
    await screenshot(page, "frozen");
    await page.getByRole("link", { name: "Jobs" }).click();
    await notice(page, /^The service is slow to answer\.$/).waitFor();
  });
  await card(page, "Jobs").waitFor();
  assert.equal(await page.getByRole("alert").textContent(), "");
  assert.equal(await page.locator(".stale").count(), 0);
});

inTab("while Redis is frozen the lanes are marked as old, and jobs are still listed", async (page) => {
  const cfa = await newCfa("CFA de la Métallurgie");
  await (await cfa.submit("akto", "documents", sample("document"))).reaches("completed");
  await open(page, "lanes");
  await whileFrozen(await redisPid(), async () => {
    await notice(page, "Redis does not answer. This page shows how things stood on").waitFor();
    await page.getByRole("link", { name: "Jobs" }).click();
    await rows(page).getByText(cfa.name).waitFor();
    await page.getByRole("link", { name: "Lanes" }).click();
    await notice(page, "Redis does not answer.").waitFor();
  });
  await lane(page, "akto").getByText("Running").waitFor();
  assert.equal(await page.getByRole("alert").textContent(), "");
});

inTab("the notice of an action that found no service clears once it is back", async (page) => {
  await open(page, "lanes");
  await page.context().setOffline(true);
  await button(page, "Pause constructys").click();
  await button(page, "Dismiss").waitFor();
  await notice(page, "This page shows how things stood on").waitFor();
  await page.context().setOffline(false);
  await page.getByRole("alert").locator(".callout").first().waitFor({ state: "detached" });
  await lane(page, "constructys").getByText("Running").waitFor();
});
