// Tests the main paths by touch, at a phone's width.

import assert from "node:assert/strict";
import { downloaded, given, isSound, settled, open, says, visit } from "./browser.mjs";

const WIDTH = 360;

async function tap(locator) {
  await locator.tap();
  await settled(locator.page());
}

/** Asserts that no control lies beside the screen. Tables and charts may scroll sideways. */
async function controlsAreOnScreen(page) {
  const outside = await page.locator("a, button, input, select").evaluateAll((controls) =>
    controls
      .filter((control) => !control.closest('table, [role="table"], .scrolls'))
      .filter((control) => control.getBoundingClientRect().right > innerWidth + 1)
      .map((control) => control.outerHTML),
  );
  assert.deepEqual(outside, [], page.url());
}

const phone = { viewport: { width: WIDTH, height: 740 }, isMobile: true, hasTouch: true };
await visit({ token: given.token, ...phone }, async (page) => {
  const search = page.getByRole("combobox", { name: "Search" });
  await search.tap();
  await search.fill("Higgs4l");
  const hits = page.getByRole("listbox", { name: "Found" }).getByRole("option");
  await hits.nth(4).waitFor();
  // The names differ only in their last character, which must be in view.
  for (const hit of await hits.all()) {
    const end = await hit.locator("bdi").boundingBox();
    const row = await hit.boundingBox();
    assert.ok(end.width > 50 && end.x + end.width <= row.x + row.width);
  }
  const name = await hits.first().locator("[title]").getAttribute("title");
  await tap(hits.first());
  await says(page.locator("h1"), name);
  await controlsAreOnScreen(page);

  await tap(page.locator('[role="table"] a[href^="/jobs/"]').first());
  await tap(page.getByRole("button", { name: "Add a note" }));
  await page.getByLabel("Note", { exact: true }).fill("From the train.");
  await tap(page.getByRole("button", { name: "Save" }));
  await page.getByText("From the train.").waitFor();

  const sections = page.getByRole("navigation", { name: "Sections" }).getByRole("link");
  for (const section of await sections.all()) {
    await tap(section);
    assert.equal(await section.getAttribute("aria-current"), "page");
    await controlsAreOnScreen(page);
  }
  for (const address of [
    "/jobs?site=T2_Test&state=failed&exitCode=1",
    "/report?site=T2_Test",
    "/compare?job=1&job=2",
    "/jobs/1",
  ]) {
    await open(page, address);
    await controlsAreOnScreen(page);
  }

  await tap(page.getByRole("group", { name: "Lines" }).getByRole("link", { name: "Job" }));
  await tap(page.getByRole("group", { name: "Combined as" }).getByRole("link", { name: "Max" }));
  await tap(page.getByRole("slider").last());
  await says(page.locator(".tip").last(), "176 GFLOP/s");
  await tap(page.getByRole("button", { name: "Metrics, nodes and time" }));
  await controlsAreOnScreen(page);
  await page.getByLabel("Nodes, such as").fill("e[001-004]");
  await tap(page.getByRole("button", { name: "Show", exact: true }));
  await says(page.getByRole("link", { name: "Show all nodes" }), "e[001-004]");
  await isSound(page);
  assert.match((await downloaded(page.getByRole("button", { name: "PDF", exact: true }))).name, /\.pdf$/);
});
