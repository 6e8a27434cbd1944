// node console.mjs URL TOKEN [SCREENSHOT]: runs the console's first query in Chromium, and prints the answer shown.
// Fails on an error in the page, or on a request to anywhere but the gateway.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import process from "node:process";
import { chromium } from "playwright-core";

const [url, token, screenshot] = process.argv.slice(2);
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage({ viewport: { width: 1400, height: 2400 } });
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || request.url().startsWith("data:") || problems.push(request.url()));
  await page.goto(`${url}/console#token=${token}`);
  await page.locator(".graphiql-execute-button").click();
  const answer = page.locator(".result-window", { hasText: "nodes" });
  process.stdout.write(await answer.innerText());
  await page.getByLabel("Show Documentation Explorer").click();
  await page.locator(".graphiql-doc-explorer", { hasText: "Root Types" }).waitFor();
  if (screenshot) await page.screenshot({ path: screenshot, clip: { x: 0, y: 0, width: 1400, height: 800 } });
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}
