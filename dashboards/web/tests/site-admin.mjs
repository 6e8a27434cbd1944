// Tests a site admin's workflow: site health, black hole nodes, notices and the status board.

import assert from "node:assert/strict";
import { card, click, given, listed, number, open, rows, says, tile, visit } from "./browser.mjs";

const { blackHole: hole, storageOutage: outage, silentAgent: silent, tasks } = given.truth;
const during = ({ site, since, until }) => `/sites/${site}?since=${since}&until=${until}`;

await visit({ token: given.tokens.siteAdmin }, async (page) => {
  await says(page.locator("h1"), hole.site);
  assert.equal((await rows(page, "Failures by node"))[0][0], hole.host);
  await open(page, during(hole));
  const [node, failed] = (await rows(page, "Failures by node"))[0];
  assert.deepEqual([node, number(failed)], [hole.host, hole.failed]);
  await click(card(page, "Failures by node").locator("tbody a").first());
  assert.equal(await listed(page), hole.failed);

  await open(page, `/sites/${hole.site}`);
  await page.getByRole("button", { name: "Post a notice" }).click();
  await page.getByLabel("Kind").selectOption("downtime");
  await page.getByLabel("Text").fill("Draining <b>wn001</b>");
  let posts = 0;
  page.on("request", (request) => (posts += Number(request.postData()?.includes("PostNotice") ?? false)));
  await page.getByRole("button", { name: "Save" }).dblclick();
  await page.getByText("Down now").waitFor();
  assert.equal(posts, 1, "a double click posts the downtime once");
  await page.getByRole("button", { name: "Links and pledges" }).click();
  await page.getByLabel("Address of Tickets").fill("https://tickets.example.org/cobalt");
  await page.getByRole("button", { name: "Save" }).click();
  await page.locator('a[href="https://tickets.example.org/cobalt"]').waitFor();

  await open(page, during(outage));
  await says(page.locator("main"), "Failing", "Past downtime", "Only the jobs that you may see");
  assert.equal(await tile(page, "Failed attempts"), outage.failed);
  assert.equal(await page.getByRole("button", { name: "Post a notice" }).count(), 0, "that is another admin's site");
});

await visit({ token: given.tokens.admin }, async (page) => {
  await says(page.getByRole("complementary"), `no data from ${silent.origin} for 3 h`);
  await open(page, "/sites");
  const board = Object.fromEntries((await rows(page, "Status board")).map((row) => [row[0], row]));
  assert.equal(Object.keys(board).length, 21);
  assert.match(board[silent.origin].join("|"), /^\w+\|\? Not known.*\|–\|–\|stale for 3 h/);
  assert.match(board.T3_Willow[1], /Not known/);
  assert.match(board.T1_Aurora[1], /Healthy/, "the buggy task failed there too");
  assert.match(board[hole.site].join(" "), /downtime/);
  const strip = page.getByRole("link", { name: `${outage.site}, last 48 hours` });
  assert.ok((await strip.locator('i[style*="--failed"]').count()) >= 15, "the outage's hours are red");
  assert.deepEqual([await strip.locator(".incident").count(), await strip.locator(".downtime").count()], [1, 1]);
  await says(card(page, "Closed incidents"), `Jobs fail at ${outage.site}`);
  await says(page.getByRole("list", { name: "Notices" }), "Draining <b>wn001</b>");
  await page.getByRole("listitem").filter({ hasText: "Draining" }).getByRole("button", { name: "Remove" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Remove" }).click();
  await page.getByText("Down now").waitFor({ state: "detached" });

  await open(page, `/sites/${silent.origin}`);
  assert.deepEqual((await rows(page, "Agents"))[0].slice(0, 2), [silent.origin, "silent"]);
  await open(page, "/sites/T1_Aurora?sort=task");
  assert.ok((await listed(page)) > tasks.tooLittleMemory.held);
  await open(page, `/jobs?state=pending&user=${tasks.neverMatches.user}&sort=-task`);
  await says(
    page.getByRole("row", { name: tasks.neverMatches.task }).first(),
    "more memory than any suitable slot has",
  );
});
