// A tab of Chromium on the console.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { chromium } from "playwright-core";

import { stack, until } from "./stack.js";

export const ORIGIN = `http://${stack.admin}`;
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
after(() => browser.close());

/** Runs `steps` in a new tab, and fails on a script error, a breach of the CSP or an outside request. */
export function inTab(name, steps) {
  test(name, async () => {
    const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, timezoneId: "Europe/Paris" });
    page.setDefaultTimeout(60_000);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    page.on("request", (request) => request.url().startsWith(`${ORIGIN}/`) || faults.push(request.url()));
    await steps(page).finally(() => page.close());
    assert.deepEqual(faults, []);
  });
}

export async function open(page, place) {
  await page.goto(`${ORIGIN}/#token=${stack.admin_token}`);
  await card(page, "Lanes").waitFor();
  await page.goto(`${ORIGIN}/#/${place}`);
}

export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const showsStatus = (page, text) => page.locator(".title").getByText(text).waitFor();
export const rows = (page, name = "Jobs") => card(page, name).locator("tbody tr");
export const lane = (page, opco) => rows(page, "Lanes").filter({ has: page.getByRole("link", { name: opco, exact: true }) });
export const notice = (page, text) => page.getByRole("alert").getByText(text);

/** Waits until the list of jobs has exactly these, in any order. */
export function lists(page, jobs) {
  const isListed = (wanted) => {
    const links = document.querySelectorAll('[aria-label="Jobs"] tbody a.id');
    return String([...links].map((link) => link.title).sort()) === wanted;
  };
  return until(() => page.evaluate(isListed, String(jobs.map((job) => job.id).sort())), `a list of ${jobs.length}`);
}

export async function search(page, text) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
}

/** Answers the confirmation that `action` brings up, and gives its text. */
export async function confirmation(page, action, accept = true) {
  const answered = page.waitForEvent("dialog").then(async (dialog) => {
    await (accept ? dialog.accept() : dialog.dismiss());
    return dialog.message();
  });
  return (await Promise.all([answered, action()]))[0];
}

/** Saves the page, wide and narrow, dark and light, if SCREENSHOTS names a folder. */
export async function screenshot(page, name) {
  if (!process.env.SCREENSHOTS) return;
  const viewport = page.viewportSize();
  for (const width of [360, 1200]) {
    await page.setViewportSize({ width, height: 800 });
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}-${colorScheme}.png`, fullPage: true });
    }
  }
  await page.setViewportSize(viewport);
}
