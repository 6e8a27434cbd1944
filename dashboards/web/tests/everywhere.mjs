// Checks that apply to every page. If GRIDSCOPE_SCREENSHOTS names a folder, saves a screenshot of each page there.

import assert from "node:assert/strict";
import process from "node:process";
import { card, click, given, isSound, listed, open, says, settled, visit } from "./browser.mjs";

const {
  tasks,
  blackHole,
  gpuCluster: { jobs },
} = given.truth;
const PAGES = {
  tasks: "/tasks",
  task: `/tasks/${tasks.buggyTask.task}`,
  job: "/jobs/1000.0",
  jobs: "/jobs?range=24h",
  holds: "/holds",
  board: "/sites",
  site: `/sites/${blackHole.site}`,
  usage: "/usage",
  accounting: "/usage?site=GPU_Zenith&by=project&and=qos",
  users: "/users",
  projects: "/projects",
  report: `/jobs/${jobs.unbalanced.id}`,
  footprints: "/jobs?view=footprint&site=GPU_Zenith&state=running&state=succeeded",
  compare: `/compare?job=${jobs.throttled.id}&job=${jobs.idleSms.id}`,
  nodes: "/nodes",
  status: "/nodes?view=status",
  node: "/nodes/gpu19?range=6h",
  period: "/report?site=GPU_Zenith",
  findings: "/findings",
};
const LOOKS = {
  light: {},
  dark: { colorScheme: "dark" },
  phone: { viewport: { width: 390, height: 844 }, isMobile: true },
};

for (const [look, options] of Object.entries(LOOKS)) {
  await visit({ token: given.tokens.admin, ...options }, async (page) => {
    for (const [name, address] of Object.entries(PAGES)) {
      await open(page, address);
      await says(page.getByRole("complementary"), "Simulated data");
      if (process.env.GRIDSCOPE_SCREENSHOTS)
        await page.screenshot({ path: `${process.env.GRIDSCOPE_SCREENSHOTS}/${name}-${look}.png`, fullPage: true });
      await isSound(page);
    }
  });
}

await visit({ token: given.tokens.admin }, async (page) => {
  const scripts = await page.evaluate(() =>
    performance
      .getEntriesByType("resource")
      .filter(({ name }) => name.endsWith(".js"))
      .map((entry) => entry.encodedBodySize),
  );
  const bytes = scripts.reduce((sum, size) => sum + size, 0);
  assert.ok(bytes > 10_000 && bytes <= 250_000, `${bytes} bytes of script`);
  const policy = (await page.request.get("/tasks")).headers()["content-security-policy"];
  assert.ok(policy.includes("default-src 'none'") && !policy.includes("unsafe"), policy);

  await open(page, "/tasks/toy_mc_scan");
  assert.equal(await listed(page), 100_000);
  const table = card(page, "Jobs").getByRole("table");
  for (const row of [54_321, 99_999]) {
    await table.evaluate((frame, row) => frame.scrollTo(0, row * 33), row);
    await table
      .locator(`[aria-rowindex="${row + 2}"] a`)
      .first()
      .filter({ hasText: new RegExp(`\\.${row}$`) })
      .waitFor();
    assert.ok((await table.getByRole("row").count()) < 40);
  }

  // A copied URL shows the same view, in the same time zone.
  await open(page, `/jobs?user=${tasks.buggyTask.user}`);
  await page.getByLabel("Filter by state").selectOption("failed");
  await page.getByRole("button", { name: "More filters" }).click();
  await page.getByLabel("Exit code").fill("8002");
  await page.getByLabel("Wall time, minutes, at most").fill("5");
  await click(page.getByRole("button", { name: "Apply" }));
  await click(page.getByRole("columnheader", { name: "Started" }).getByRole("link"));
  const firstRow = () => page.locator('[aria-rowindex="2"]').innerText();
  const local = await firstRow();
  await click(page.getByRole("button", { name: "Local time" }));
  const [address, count, inUtc] = [page.url(), await listed(page), await firstRow()];
  assert.ok(count > 0 && count < tasks.buggyTask.jobs && inUtc !== local);
  await page.evaluate(() => localStorage.removeItem("gridscope-tz"));
  await open(page, address);
  assert.deepEqual([await listed(page), await firstRow()], [count, inUtc]);

  const bar = card(page, "Wall time").getByRole("link");
  await bar.hover();
  const inBin = Number((await card(page, "Wall time").getByRole("status").locator("p").innerText()).match(/\d+$/)[0]);
  await click(bar);
  assert.equal(await listed(page), inBin);
  await page.goBack();
  await settled(page);
  assert.equal(await listed(page), count);

  for (const [text, heading] of [
    [blackHole.site, blackHole.site],
    ["bob", "Tasks of bob"],
    [blackHole.host, "Jobs"],
    ["1000.0", "Job "],
  ]) {
    await page.getByRole("combobox", { name: "Search" }).fill(text);
    await page.keyboard.press("Enter");
    await page.locator("h1", { hasText: new RegExp(`^${heading}`) }).waitFor();
  }
});
