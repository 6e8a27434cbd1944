// Helpers for the browser tests. A test in tests/e2e runs each script with one argument: JSON with the gateway's URL.
// A script fails on any page error, any dialog, and any request to a host other than the gateway.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import process from "node:process";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const given = JSON.parse(process.argv[2]);

/** Returns a one-time link that signs in the holder of `token`. */
export async function loginLink(token) {
  const response = await fetch(`${given.url}/graphql`, {
    method: "POST",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: JSON.stringify({ query: "mutation { createLoginLink }" }),
  });
  return (await response.json()).data.createLoginLink;
}

/** Runs `steps` in a new browser, signed in if `token` is given. `expected` matches the console errors to allow. */
export async function visit({ token, expected, ...options }, steps) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking"] });
  try {
    const context = await browser.newContext({
      baseURL: given.url,
      viewport: { width: 1360, height: 900 },
      timezoneId: "Europe/Zurich",
      ...options,
    });
    context.setDefaultTimeout(60_000);
    const [page, problems] = [await context.newPage(), []];
    const allowed = [given.url, given.provider ?? given.url, "data:", "blob:"];
    page.on("pageerror", (error) => problems.push(error.message));
    page.on(
      "console",
      (message) => message.type() === "error" && !expected?.test(message.text()) && problems.push(message.text()),
    );
    page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on(
      "request",
      (request) => allowed.some((start) => request.url().startsWith(start)) || problems.push(request.url()),
    );
    if (token) await open(page, await loginLink(token));
    await steps(page);
    assert.deepEqual(problems, []);
  } finally {
    await browser.close();
  }
}

/** Returns once nothing on the page has been loading for a few frames. */
export async function settled(page) {
  await page.evaluate(() => (window.calm = 0));
  await page.waitForFunction(
    () =>
      (window.calm =
        document.querySelector("h1") && !document.querySelector('[aria-busy="true"]') ? (window.calm ?? 0) + 1 : 0) > 5,
  );
}

export async function open(page, address) {
  await page.goto(address);
  await settled(page);
}

/** Opens an address as a link within the pages does. That is faster than `open`, which loads the scripts again. */
export async function navigate(page, address) {
  for (const step of ["/blank", address]) {
    await page.evaluate((target) => {
      history.pushState(null, "", target);
      dispatchEvent(new PopStateEvent("popstate"));
    }, step);
  }
  await settled(page);
}

export async function click(locator) {
  await locator.click();
  await settled(locator.page());
}

export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const words = async (locator) => (await locator.innerText()).replace(/\s+/g, " ").trim();
export const number = (text) => Number(text.match(/\d[\d,]*(\.\d+)?/)[0].replaceAll(",", ""));
export const tile = async (page, name) =>
  number(await page.getByRole("group", { name, exact: true }).locator("strong").innerText());
/** Returns the row count that the jobs table reports. */
export const listed = async (page) => Number(await page.locator("[aria-rowcount]").getAttribute("aria-rowcount")) - 1;

export function rows(page, name) {
  const cells = (lines) =>
    lines.map((line) => [...line.children].map((cell) => cell.innerText.replace(/\s+/g, " ").trim()));
  return page.getByRole("table", { name, exact: true }).locator("tbody tr").evaluateAll(cells);
}

export async function says(locator, ...parts) {
  const text = await words(locator);
  for (const part of parts) assert.ok(text.includes(part), `"${part}" is not in: ${text}`);
}

/** Waits for the error message that belongs to an input, and returns it. */
export async function errorOf(input) {
  const id = await input.and(input.page().locator("[aria-describedby]")).getAttribute("aria-describedby");
  return words(input.page().locator(`[id="${id}"]`));
}

export async function downloaded(button) {
  const [download] = await Promise.all([button.page().waitForEvent("download"), button.click()]);
  return { name: download.suggestedFilename(), content: readFileSync(await download.path()) };
}

/** Returns the lines of a downloaded CSV, each as its fields. */
export async function csvFrom(button) {
  const text = (await downloaded(button)).content.toString().replace(/^\ufeff/, "");
  const lines = [[]];
  for (const [, quoted, plain, end] of text.matchAll(/(?:"((?:[^"]|"")*)"|([^,\r\n]*))(,|\r?\n)/g)) {
    lines.at(-1).push(quoted?.replaceAll('""', '"') ?? plain);
    if (end !== ",") lines.push([]);
  }
  return lines.slice(0, -1);
}

/** Asserts that the page shows no error, does not overflow horizontally, and has no serious axe-core violations. */
export async function isSound(page) {
  assert.deepEqual(await page.getByRole("alert").allInnerTexts(), [], page.url());
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${page.url()} is too wide`);
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  assert.deepEqual(
    serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`),
    [],
    page.url(),
  );
}
