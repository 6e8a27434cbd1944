// Tests a manager's workflow: usage, waste and pledges.

import assert from "node:assert/strict";
import { card, click, csvFrom, downloaded, given, number, open, rows, says, tile, visit } from "./browser.mjs";

const { week, anchor } = given.truth;
const hours = (seconds) => Math.round(seconds / 3600);

await visit({ token: given.tokens.manager }, async (page) => {
  await says(page.locator("h1"), "Usage");
  await open(page, `/usage?since=${week.since}&until=${week.until}&tz=utc&shares.rows=50`);
  const shown = await Promise.all(
    ["Core-hours used", "GPU-hours used", "Active users"].map((name) => tile(page, name)),
  );
  assert.deepEqual(shown, [hours(week.coreSeconds), hours(week.gpuSeconds), week.activeUsers]);
  await says(
    page.getByRole("group", { name: "Core-hours used" }),
    "on the period before",
    "100% of the period has data",
  );
  assert.equal(number((await rows(page, "Lost core-hours"))[0][2]), hours(week.failedCoreSeconds));
  for (const [site, used] of await rows(page, "Usage by site")) {
    assert.ok(Math.abs(number(used) - week.coreSecondsBySite[site] / 3600) <= 0.5, site);
  }

  // For every grouping, the chart's area equals the total.
  for (const by of ["VO", "User"]) {
    await click(page.getByRole("group", { name: "Stack by" }).getByRole("link", { name: by }));
    const [head, ...steps] = await csvFrom(card(page, "Claimed cores").getByRole("button", { name: "CSV" }));
    const area = ([from, to, ...means]) =>
      (means.slice(0, -1).reduce((sum, mean) => sum + Number(mean), 0) * (Date.parse(to) - Date.parse(from))) / 1000;
    assert.equal(head.at(-1), "capacity");
    assert.equal(Math.round(steps.reduce((sum, step) => sum + area(step), 0)), week.coreSeconds);
  }
  const svg = await downloaded(card(page, "Claimed cores").getByRole("button", { name: "SVG" }));
  assert.match(
    svg.content.toString(),
    /^<svg.*Claimed cores by user \(simulated data\).*<path[^>]*fill="rgb.*capacity/,
  );
  const png = await downloaded(card(page, "Claimed cores").getByRole("button", { name: "PNG" }));
  assert.deepEqual(
    [png.name, png.content.toString("latin1", 1, 4), png.content.length > 20_000],
    ["simulated-claimed-cores-by-user.png", "PNG", true],
  );

  // A manager may not see single jobs, so a total links to a finer breakdown.
  await click(page.getByRole("group", { name: "Stack by" }).getByRole("link", { name: "Site" }));
  const [[site, used]] = await rows(page, "Usage by site");
  await click(
    page.getByRole("table", { name: "Usage by site", exact: true }).getByRole("link", { name: site, exact: true }),
  );
  assert.equal(await tile(page, "Core-hours used"), number(used));
  assert.ok((await rows(page, "Usage by user")).length > 1);
  await page.goBack();

  await click(page.getByRole("link", { name: "Quarter" }));
  assert.equal(await card(page, "Delivered against pledge").locator("tbody tr").count(), 18);
  // The simulation is 31 days old, so half of these 62 days have no data, and the period before has none.
  await open(page, `/usage?since=${anchor - 62 * 86_400}&until=${anchor}`);
  assert.match(
    await page.getByRole("group", { name: "Core-hours used" }).innerText(),
    /no fair comparison\s+(4\d|50)% of the period has data/,
  );

  await open(page, `/users?since=${week.since}&until=${week.until}`);
  await says(page.locator("main"), `Show all ${week.activeUsers}`);
  await open(page, "/jobs");
  await says(page.locator("main"), "No job that you may see");
});
