// Tests that a report's charts, its PDF and a comparison show what was chosen.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { card, click, downloaded, errorOf, given, open, rows, says, visit } from "./browser.mjs";

const flopsChart = (within) => within.getByRole("figure", { name: /^Floating/ }).last();

/** Moves a chart's cursor to the right `steps` times, and returns the values that the chart reads out. */
async function valuesAt(chart, steps) {
  const plot = chart.getByRole("slider");
  await plot.focus();
  for (let step = 0; step < steps; step++) await plot.press("ArrowRight");
  return plot.getAttribute("aria-valuetext");
}

await visit({ token: given.token }, async (page) => {
  await open(page, "/compare?job=1");
  const id = page.getByLabel("A job's id");
  await id.fill("77");
  await id.press("Enter");
  assert.match(await errorOf(id), /no job “77”/);
  await id.fill("2");
  await click(page.getByRole("button", { name: "Add", exact: true }));
  await page.getByRole("link", { name: "Job 2" }).first().waitFor();
  const [, ...means] = (await rows(page, "Side by side")).find(([label]) => label.startsWith("Floating"));
  assert.deepEqual(means, ["176 GFLOP/s", "176 GFLOP/s"]);
  assert.match(
    await valuesAt(flopsChart(card(page, "From each job's start")), 1),
    /Job 1 176 GFLOP\/s, Job 2 176 GFLOP\/s/,
  );

  // In every minute, two of the 32 nodes have no sample.
  const zoom = `since=${given.start + 3600}&until=${given.start + 7200}`;
  await open(page, `/jobs/1?by=job&${zoom}`);
  const line = await flopsChart(page).locator("path.line").getAttribute("d");
  assert.equal(line.split("M").length - 1, 1, "the line is in one piece");
  assert.ok(line.split("L").length >= 58);
  assert.match(await valuesAt(flopsChart(page), 2), /sum 5.63 TFLOP\/s/);
  await says(flopsChart(page), "interpolated");

  // The peak lasts one minute, and each interval of the chart six.
  await open(page, "/jobs/1?by=job&combine=max");
  await flopsChart(page).scrollIntoViewIfNeeded();
  assert.match(await valuesAt(flopsChart(page), Math.floor(700 / 6)), /413 GFLOP\/s/);

  async function pdfText(address) {
    await open(page, address);
    const { content } = await downloaded(page.getByRole("button", { name: "PDF", exact: true }));
    return execFileSync("pdftotext", ["-", "-"], { input: content, encoding: "utf8" }).replace(/\s+/g, " ");
  }
  assert.match(
    await pdfText(`/jobs/1?hosts=e[001-004]&${zoom}&tz=utc`),
    /only 4 of 32 nodes \(e\[001-004\]\), and the time from 2023-11-14 23:13\S* to 2023-11-15 00:13/,
  );
  assert.doesNotMatch(await pdfText("/jobs/2"), /excerpt/);

  await open(page, "/report?range=all");
  assert.equal(await page.locator(".surface", { hasText: "of the period has data" }).count(), 0);
  await says(page.locator("main"), "Coverage:");
});
