// Runs the console's default query, and prints the response that the console shows.

import process from "node:process";
import { given, visit } from "./browser.mjs";

await visit({ viewport: { width: 1400, height: 2400 } }, async (page) => {
  await page.goto(`/console#token=${given.token}`);
  // The run button appears before the editors have loaded, and does nothing until then.
  await page.locator(".graphiql-query-editor", { hasText: "nodes" }).waitFor();
  await page.locator(".result-window .CodeMirror").first().waitFor();
  await page.locator(".graphiql-execute-button").click();
  process.stdout.write(await page.locator(".result-window", { hasText: "nodes" }).innerText());
  await page.getByLabel("Show Documentation Explorer").click();
  await page.locator(".graphiql-doc-explorer", { hasText: "Root Types" }).waitFor();
});
