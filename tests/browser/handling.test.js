// The console on a narrow screen, and with the keyboard alone.

import assert from "node:assert/strict";

import { admin, newCfa, posts, sample, times, until } from "./stack.js";
import { button, card, confirmation, inTab, lane, lists, open, rows, showsStatus } from "./tab.js";

const hasFocus = (locator) => locator.evaluate((element) => element === document.activeElement);

async function tabTo(page, locator, key = "Tab") {
  await locator.waitFor();
  for (let presses = 0; !(await hasFocus(locator)); presses++) {
    assert(presses < 200, "the keyboard does not reach it");
    await page.keyboard.press(key);
  }
}

inTab("every page fits each width from 360 px, and a button stays beside its OPCO's name", async (page) => {
  const cfa = await newCfa("W".repeat(255));
  const job = await cfa.jobInDoubt("constructys", "M".repeat(255));
  const pages = [["lanes", "Lanes"], ["jobs", "Need a person"], [`jobs?tenantId=${cfa.tenantId}`, "Jobs"], [`jobs/${job.id}`, "History"]];
  for (const [place, name] of pages) {
    await open(page, place);
    await rows(page, name).first().waitFor();
    for (const width of [360, 600, 1079, 1080]) {
      await page.setViewportSize({ width, height: 740 });
      const overflowing = await page.evaluate(() => {
        const boxes = [document.documentElement, ...document.querySelectorAll(".card, .callout")];
        return boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.ariaLabel ?? box.tagName);
      });
      assert.deepEqual(overflowing, [], `${place} at ${width} px`);
    }
  }

  await page.setViewportSize({ width: 360, height: 740 });
  await open(page, "lanes");
  const name = await lane(page, "opco-mobilites").getByRole("link").first().boundingBox();
  const pause = await button(page, "Pause opco-mobilites").boundingBox();
  assert(name.x >= 0 && pause.x + pause.width <= 360 && Math.abs(name.y - pause.y) < pause.height);
});

inTab("a filter keeps the focus from key to key, and a search keeps its text through a refresh", async (page) => {
  await open(page, "jobs");
  const status = page.getByRole("combobox", { name: "Status" });
  await tabTo(page, status);
  for (const value of ["pending", "processing", "completed"]) {
    await page.keyboard.press("ArrowDown");
    await status.locator(`option[selected][value=${value}]`).waitFor({ state: "attached" });
    assert(await hasFocus(status));
  }
  await tabTo(page, page.getByRole("searchbox"), "Shift+Tab");
  await page.keyboard.type("contrat-");
  for (let refresh = 0; refresh < 2; refresh++) await page.waitForResponse(/api\/jobs\?/);
  await page.keyboard.type("0\n");
  await page.getByText("No job matches.").waitFor();
  assert.match(page.url(), /\?q=contrat-0&status=completed$/);
  assert(await hasFocus(page.getByRole("searchbox")));
});

inTab("a refresh neither takes the focus nor moves a row, and Back returns to the same place", async (page) => {
  const cfa = await newCfa("CFA des Travaux publics");
  const document = () => cfa.submit("afdas", "documents", sample("document"));
  await admin("POST", "lanes/afdas/pause");
  const jobs = await times(25, document);
  await open(page, `jobs?tenantId=${cfa.tenantId}`);
  // The oldest, which the next job would push off the page.
  const link = card(page, "Jobs").getByTitle(jobs[0].id);
  await tabTo(page, link);
  const place = async () => ({ focus: await hasFocus(link), top: (await link.boundingBox()).y, scroll: await page.evaluate(() => scrollY) });
  const before = await place();
  assert(before.scroll > 0);

  const newer = await document();
  await button(page, "Show the latest").waitFor();
  assert.deepEqual(await place(), before);

  await page.keyboard.press("Enter");
  await showsStatus(page, "Paused");
  await page.goBack();
  await link.waitFor();
  assert.deepEqual(await place(), before);

  await admin("POST", "lanes/afdas/resume");
  await until(async () => (await rows(page).getByText("Completed").count()) === 25, "the rows to be updated");
  assert(await hasFocus(link));
  await tabTo(page, button(page, "Show the latest"), "Shift+Tab");
  await page.keyboard.press("Enter");
  await lists(page, [...jobs.slice(1), newer]);
});

inTab("a job is found and resolved with the keyboard alone", async (page) => {
  const cfa = await newCfa("CFA de la Boulangerie");
  const job = await cfa.jobInDoubt("opco-ep", "pain-1");
  const [{ created }] = await posts("opco-ep", "/v1/factures", cfa.key);
  await open(page, "lanes");
  for (const [control, keys] of [
    [page.getByRole("link", { name: "Jobs" }), "\n"],
    [page.getByRole("searchbox"), "pain-1\n"],
  ]) {
    await tabTo(page, control);
    await page.keyboard.type(keys);
  }
  await lists(page, [job]);
  await tabTo(page, card(page, "Jobs").getByTitle(job.id));
  await page.keyboard.press("Enter");
  await tabTo(page, page.getByLabel("numeroInterneFacture"));
  await confirmation(page, () => page.keyboard.type(`${created.numeroInterneFacture}\n`));
  await showsStatus(page, "Completed");
});
