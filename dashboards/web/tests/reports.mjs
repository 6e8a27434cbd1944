// Tests job reports, job comparison, node pages, share links and period reports.

import assert from "node:assert/strict";
import {
  card,
  click,
  downloaded,
  given,
  isSound,
  listed,
  number,
  open,
  rows,
  says,
  settled,
  tile,
  visit,
  words,
} from "./browser.mjs";

const { site, jobs } = given.truth.gpuCluster;
const chart = (page, section, name) => card(page, section).getByRole("figure", { name, exact: true });
const choose = (page, group, name) =>
  click(page.getByRole("group", { name: group, exact: true }).getByRole("link", { name, exact: true }));
let link;

await visit({ token: given.tokens.admin }, async (page) => {
  for (const [story, sentence, evidence] of [
    ["memoryLeak", /memory grew steadily, by (59\.\d|60(\.\d)?) GiB an hour/, "The job's memory"],
    ["oneGpuOfFour", /left 3 of its 4 GPUs idle/, "GPU utilization"],
    ["idleSms", /only (5|4\.9\d|5\.0\d) % of the SMs/, "SM activity"],
    ["throttled", /1 of its GPUs had their clocks cut .* 8\d.* gpu04 GPU 2/, "GPU clock"],
    ["unbalanced", /The busiest was on gpu05, and/, "CPU use"],
  ]) {
    await open(page, `/jobs/${jobs[story].id}`);
    const first = card(page, "Why").locator("li").first();
    assert.match(await words(first), sentence);
    assert.ok((await first.boundingBox()).y < 700, "it is on the first screen");
    await chart(page, "At a glance", evidence).waitFor();
  }
  const { cores, gpus, start, end } = jobs.unbalanced;
  assert.deepEqual(
    [await tile(page, "Core-hours"), await tile(page, "GPU-hours")],
    [cores, gpus].map((count) => (count * (end - start)) / 3600),
  );
  await click(page.getByRole("table", { name: "Mean by node" }).getByRole("link", { name: "CPU use" }));
  assert.equal((await rows(page, "Mean by node"))[0][0], "gpu05");

  await open(page, `/jobs/${jobs.memoryLeak.id}`);
  assert.deepEqual(
    (await rows(page, "System errors")).map((row) => row.slice(1, 3)),
    [["gpu01", "out of memory"]],
  );
  assert.deepEqual(
    (await rows(page, "Steps")).map((row) => row[2]),
    ["out of memory", "completed, exit code 0", "out of memory"],
  );
  await says(page.getByRole("group", { name: "Peak memory", exact: true }), "400 GiB", "alert");
  await says(card(page, "Job script"), "srun python3 fold_ensemble.py");
  const pdf = await downloaded(page.getByRole("button", { name: "PDF", exact: true }));
  assert.deepEqual(
    [pdf.name, pdf.content.toString("latin1", 0, 5)],
    [`simulated-job-${jobs.memoryLeak.id}.pdf`, "%PDF-"],
  );

  await page.getByRole("button", { name: "Add a tag" }).click();
  await page.getByLabel("Tag", { exact: true }).fill("<b>leak</b>");
  await page.getByRole("button", { name: "Save" }).click();
  await page.getByRole("button", { name: "Share" }).click();
  await page.getByRole("button", { name: "Make the link" }).click();
  link = await page.getByLabel("Copy the link now").inputValue();
  await click(page.getByRole("link", { name: "<b>leak</b>" }));
  assert.equal(await listed(page), 1);

  // This job is running, has no problems, and changes phase after one hour and after seven hours.
  await open(page, `/jobs/${jobs.phases.id}?tz=utc`);
  assert.equal(await card(page, "At a glance").count(), 0);
  await says(page.getByRole("group", { name: "Wall time", exact: true }), "left");
  const changes = (await rows(page, "Phases"))
    .slice(1)
    .map(([from]) => Date.parse(`${from}Z`) / 1000 - jobs.phases.start);
  assert.deepEqual(
    changes.map((seconds) => Math.round(seconds / 600)),
    [6, 42],
  );
  assert.deepEqual(
    (await rows(page, "Node list")).map((row) => row.slice(0, 2)),
    [
      ["leaf1", "gpu[09-12]"],
      ["leaf2", "gpu[13-18]"],
    ],
  );
  assert.equal(await chart(page, "CPU, load and memory", "CPU use").locator("canvas").count(), 1);
  await chart(page, "I/O", "Lustre reads: scratch").waitFor();

  const plot = chart(page, "CPU, load and memory", "CPU use").getByRole("slider");
  const intervals = async () => Number(await plot.getAttribute("aria-valuemax")) + 1;
  await plot.hover({ position: { x: 200, y: 60 } });
  assert.equal(await page.locator(".cursor").count(), await page.getByRole("slider").count(), "the cursors are linked");
  await page.mouse.down();
  await plot.hover({ position: { x: 300, y: 60 } });
  await page.mouse.up();
  await settled(page);
  const { since, until } = Object.fromEntries(new URL(page.url()).searchParams);
  assert.equal(await intervals(), Math.ceil((until - since) / 60), "a zoom has every reading");
  await click(page.getByRole("link", { name: "Zoom out" }));
  await choose(page, "Lines", "Job");
  await choose(page, "Combined as", "Max");
  await says(chart(page, "GPU", "GPU power"), "the greatest of 10 nodes");
  // Node gpu12 sent no samples for an hour.
  await open(page, `/jobs/${jobs.phases.id}?hosts=gpu12&metric=load`);
  assert.equal((await page.locator("path.line").getAttribute("d")).split("M").length - 1, 2);

  await open(page, `/jobs?view=footprint&site=${site}&gpuUsed=..50&sort=gpuUsed`);
  await page.locator('[aria-rowindex="2"] svg').first().waitFor();
  await says(page.locator('[aria-rowindex="2"]'), jobs.unbalanced.id, "kWh");
  await card(page, "Roofline").getByRole("img").waitFor();
  await page.getByLabel(`Compare ${jobs.unbalanced.id}`).check();
  await click(page.getByRole("link", { name: "Compare 1" }));
  await page.getByLabel("A job's id").fill(jobs.memoryLeak.id);
  await page.getByRole("button", { name: "Add", exact: true }).click();
  await page.getByRole("button", { name: `Leave out Job ${jobs.memoryLeak.id}` }).waitFor();
  await settled(page);
  assert.deepEqual(
    (await rows(page, "Side by side")).find(([figure]) => figure === "GPU-hours"),
    ["GPU-hours", "112", "24"],
  );
  assert.equal(await chart(page, "From each job's start", "GPU utilization").locator("path.line").count(), 2);

  await open(page, `/nodes?site=${site}`);
  assert.deepEqual(
    [await tile(page, "Nodes that take jobs"), (await rows(page, "Running")).length],
    [19, await tile(page, "Running jobs")],
  );
  await card(page, "Running").getByRole("link", { name: jobs.phases.id }).hover();
  assert.equal(await page.locator("li.lit").count(), 10);
  assert.match(
    (await card(page, "Queue").locator('[aria-rowindex="2"] [role="cell"]').allInnerTexts())[4],
    /\d\d:\d\d/,
  );
  await page.getByLabel("Colour by").selectOption("gpu_temperature");
  await page
    .getByRole("link", { name: /^gpu04/ })
    .locator('[title^="GPU 2"][title*="GPU temperature"]')
    .waitFor();
  await click(page.getByRole("link", { name: /^gpu20: drained/ }));
  await says(card(page, "Jobs and errors"), "Xid");
  await open(page, `/nodes?site=${site}&view=status&metric=gpu_used`);
  assert.equal((await rows(page, "Top users"))[0][0], jobs.phases.user);
  assert.equal((await rows(page, "Mean by node")).length, 12);

  const { user } = jobs.idleSms;
  await open(page, `/users?user=${user}`);
  await Promise.all([page.waitForEvent("load"), page.getByRole("link", { name: "Their view" }).click()]);
  await settled(page);
  await says(page.getByRole("complementary"), `what ${user} at ${site} sees`);
  await click(page.getByRole("link", { name: "Nodes", exact: true }));
  assert.deepEqual([...new Set((await rows(page, "Running")).map((row) => row[2]))], [user]);
  assert.ok((await page.getByRole("link", { name: /in use/ }).count()) > 0);
});

await visit({ expected: /404/ }, async (page) => {
  await open(page, link);
  await says(page.locator("main"), `Job ${jobs.memoryLeak.id}`, "Its memory grew steadily");
  await choose(page, "Lines", "Core");
  await says(chart(page, "CPU, load and memory", "CPU use"), "32 cores");
  assert.equal(await card(page, "Job script").count(), 0);
  await isSound(page);
  await open(page, `/jobs/${jobs.memoryLeak.id}`);
  await says(page.locator("h1"), "Sign in");
  await open(page, `${link}x`);
  await says(page.getByRole("alert"), "expired or was revoked");
});

await visit({ token: given.tokens.manager }, async (page) => {
  const { week } = given.truth;
  await open(page, `/report?since=${week.since}&until=${week.until}&tz=utc`);
  assert.deepEqual(
    [await tile(page, "Core-hours"), await tile(page, "Active users")],
    [Math.round(week.coreSeconds / 3600), week.activeUsers],
  );
  for (const [name, used] of await rows(page, "By site"))
    assert.ok(Math.abs(number(used) - week.coreSecondsBySite[name] / 3600) <= 0.5, name);
  const [, ...months] = (await downloaded(page.getByRole("button", { name: "Monthly CSV" }))).content
    .toString()
    .trim()
    .split("\n");
  assert.equal(Math.round(months.reduce((sum, line) => sum + 3600 * line.split(",")[3], 0)), week.coreSeconds);
});
