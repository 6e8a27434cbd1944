// Tests the main paths in Debian's Firefox. Playwright needs its own patched Firefox, so this uses WebDriver BiDi.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { dirname } from "node:path";
import process from "node:process";
import puppeteer from "puppeteer-core";
import { given, loginLink } from "./browser.mjs";

/** Without name resolution, Firefox can reach only the gateway, whose URL has a loopback address. */
const OFFLINE = {
  "network.dns.disabled": true,
  "network.trr.mode": 5,
  "network.proxy.type": 0,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "dom.push.connection.enabled": false,
  "app.normandy.enabled": false,
  "toolkit.telemetry.enabled": false,
  "media.gmp-manager.updateEnabled": false,
};

const browser = await puppeteer.launch({
  browser: "firefox",
  executablePath: process.env.FIREFOX ?? execFileSync("which", ["firefox-esr"], { encoding: "utf8" }).trim(),
  extraPrefsFirefox: OFFLINE,
  env: { ...process.env, HOME: dirname(given.csv) },
  defaultViewport: { width: 1280, height: 900 },
  timeout: 120_000,
});
try {
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));

  const click = (selector) => page.locator(selector).click();
  const press = (text) => click(`::-p-xpath(//button[normalize-space()="${text}"])`);
  /** Waits until the page has loaded and contains `text`, and checks that it has no error and fits the window. */
  async function shows(text) {
    await page.waitForFunction(
      (wanted) =>
        !document.querySelector('[aria-busy="true"]') && document.querySelector("main")?.textContent.includes(wanted),
      {},
      text,
    );
    assert.deepEqual(await page.$$eval('[role="alert"]', (alerts) => alerts.map((alert) => alert.textContent)), []);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), page.url());
  }

  await page.goto(`${given.url}/tasks`);
  await shows("Sign in");
  await page.goto(await loginLink(given.token));
  await page.waitForSelector("nav");

  await page.type('[role="combobox"]', "calibration_v3");
  await click('[role="option"]');
  await page.waitForSelector("h1::-p-text(calibration_v3)");
  await click('[role="table"] a[href^="/jobs/"]');
  await press("Add a note");
  await page.type("dialog textarea", "Seen in Firefox.");
  await page.locator("dialog button.primary").click({ count: 2 });
  await shows("Seen in Firefox.");
  assert.equal((await page.$$('[aria-label="Remove the note"]')).length, 1);
  await press("Share");
  await press("Make the link");
  const shareLink = await (await page.waitForSelector("input[readonly]")).evaluate((input) => input.value);

  for (const section of await page.$$eval('nav[aria-label="Sections"] a', (links) =>
    links.map((link) => link.pathname),
  )) {
    await click(`nav a[href="${section}"]`);
    await page.waitForSelector(`nav a[href="${section}"][aria-current]`);
    await shows("");
  }
  for (const [address, text] of [
    [shareLink, "Job 13.0"],
    ["/sites/T2_Test", "T2_Test"],
    ["/report?range=all", "Coverage"],
    ["/compare?job=1&job=2", "176 GFLOP/s"],
    ["/jobs/1", "32 nodes"],
  ]) {
    await page.goto(new URL(address, given.url).href);
    await shows(text);
  }

  const plot = await page.waitForSelector('[role="slider"]');
  await plot.evaluate((element) => element.scrollIntoView({ block: "center" }));
  const { x, y } = await plot.boundingBox();
  await page.mouse.move(x + 150, y + 60);
  await page.mouse.down();
  await page.mouse.move(x + 250, y + 60, { steps: 3 });
  await page.mouse.up();
  await page.waitForSelector("a.chip::-p-text(Zoom out)");
  await shows("32 nodes");
  if (process.env.GRIDSCOPE_SCREENSHOTS)
    await page.screenshot({ path: `${process.env.GRIDSCOPE_SCREENSHOTS}/report-firefox.png`, fullPage: true });

  await page.goto(`${given.url}/anomalies`);
  await (await page.waitForSelector('input[type="file"]')).uploadFile(given.csv);
  await shows("leak.csv: anomalous");
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}
