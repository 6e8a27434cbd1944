// Tests an empty gateway, then jobs whose names a browser or a spreadsheet might execute.

import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { card, click, downloaded, given, isSound, open, says, visit } from "./browser.mjs";

await visit({ token: given.token }, async (page) => {
  const empty = {
    jobs: "Remove a filter",
    holds: "Look at all time",
    sites: "gridscope invite",
    usage: "Choose a longer period",
    users: "Choose a longer period",
    nodes: "run --node",
    compare: "Add jobs",
    report: "No matching job",
    tasks: "gridscope invite",
  };
  for (const [section, advice] of Object.entries(empty)) {
    await open(page, `/${section}`);
    await says(page.locator("main"), advice);
    await isSound(page);
  }
  // The new jobs must appear without a page reload.
  appendFileSync(given.file, given.history);
  await click(page.getByRole("link", { name: given.markup }));

  const isText = async () => {
    await says(page.locator("main"), given.markup);
    assert.equal(await page.locator('main script, main img, a[href^="javascript"]').count(), 0);
  };
  await isText();
  await click(card(page, "Jobs").locator('[role="cell"] a').first());
  await isText();
  await click(card(page, "Attempts").getByRole("link", { name: given.markup }));
  await says(page.locator("h1"), given.markup);
  for (const section of ["holds", "sites", "jobs"]) {
    await open(page, `/${section}?range=all`);
    await isText();
    const csv = (
      await downloaded(page.getByRole("button", { name: /^CSV of (Holds|Status board|Jobs)$/ }))
    ).content.toString();
    assert.ok(csv.includes("'=cmd()") && csv.includes(given.markup) && !/(^|,|")=/m.test(csv), csv);
  }
});
