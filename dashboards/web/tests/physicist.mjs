// Tests a physicist's workflow: whether jobs are running, why they are held, and where and how they failed.

import assert from "node:assert/strict";
import { card, click, given, listed, number, open, rows, says, settled, visit } from "./browser.mjs";

const { buggyTask: buggy, tooLittleMemory: memory, missingInput, healthy } = given.truth.tasks;
const sum = (table, column) => table.reduce((total, row) => total + number(row[column] || "0"), 0);

await visit({ token: given.tokens.physicist }, async (page) => {
  const line = ({ task }) => page.getByRole("list", { name: "Tasks" }).locator("> li", { hasText: task });
  await says(page.locator("h1"), "My tasks");
  await says(line(buggy), `${buggy.failed} failed: cmsRun stopped`, "8002");
  await says(line(memory), `${memory.succeeded} succeeded`, `${memory.held} held: the job used more memory`);
  await says(line(healthy), "running", "done in about");
  assert.equal(await line(missingInput).count(), 0, "that one is another person's");

  // The cause and its advice are one click from the front page, and visible without scrolling.
  await click(line(buggy).getByRole("link", { name: buggy.task }));
  await says(
    card(page, "Why"),
    "Exit code 8002",
    `${buggy.jobs} jobs in ${buggy.failedAttempts} attempts`,
    "What to do",
  );
  const why = await card(page, "Why").boundingBox();
  assert.ok(why.y + why.height < 900);
  await says(page.locator("dl"), "CMSSW_15", "/Higgs4l/", "submit.grid-east");
  assert.deepEqual((await rows(page, "States"))[0], ["failed", String(buggy.failed), String(buggy.failedAttempts)]);
  assert.equal(sum(await rows(page, "Failures by site and exit code"), 1), buggy.failedAttempts);
  await click(card(page, "Attempts by site").getByRole("link", { name: "Show all" }));
  assert.equal(sum(await rows(page, "Attempts by site"), 3), buggy.failedAttempts);
  const ids = await card(page, "Jobs").locator('[role="cell"]:first-child').allInnerTexts();
  assert.deepEqual(
    ids.slice(0, 12),
    Array.from({ length: 12 }, (_, index) => String(index + 1)),
  );
  assert.match(
    await card(page, "Jobs").getByRole("link", { name: "post-job" }).first().getAttribute("href"),
    /^https:.*postjob\.1\.2\.txt$/,
  );

  const cell = page.getByRole("table", { name: "Failures by site and exit code" }).getByRole("link").first();
  const behind = number(await cell.innerText());
  await click(cell);
  assert.equal(await listed(page), behind);
  await click(page.locator('[role="cell"] a').first());
  assert.deepEqual(
    (await rows(page, "Attempts")).map((row) => row.slice(0, 3)),
    [0, 1, 2].map((retry) => [String(retry), "failed", "8002"]),
  );
  assert.match(
    await card(page, "Timeline").getByRole("img").getAttribute("aria-label"),
    /Retry 2: waited.*ran \(failed\)/,
  );

  await open(page, `/tasks/${memory.task}`);
  await says(card(page, "Why"), "Hold 34/102", "RequestMemory");
  await click(card(page, "Why").getByRole("link", { name: "Show the holds" }).first());
  await says(
    page.getByRole("list", { name: "Causes" }),
    `${memory.holds} holds`,
    `${memory.held} still held`,
    "What to do",
  );
  await click(page.getByRole("link", { name: "Released or removed" }));
  await says(page.getByRole("list", { name: "Causes" }), `${memory.holds - memory.held} holds`);
  assert.match((await rows(page, "Holds"))[0][5], /^wn\d+\./);

  // Using only the keyboard, search for the task and list the jobs behind a point of its chart.
  await page.keyboard.press("/");
  await page.keyboard.type("unfolding");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: memory.task }).waitFor();
  await settled(page);
  await card(page, "States over time").getByRole("link").focus();
  await page.keyboard.press("ArrowLeft");
  await says(
    card(page, "States over time").getByRole("status"),
    `succeeded ${memory.succeeded}`,
    `held ${memory.held}`,
  );
  await page.keyboard.press("Enter");
  await settled(page);
  assert.equal(await listed(page), memory.succeeded);

  await open(page, `/tasks/${missingInput.task}`);
  await says(page.locator("main"), "No task that you may see");
});
