// Tests a centre's accounting on the simulated Slurm cluster: groupings, energy and CO2, budgets and the monthly CSV.

import assert from "node:assert/strict";
import {
  card,
  click,
  csvFrom,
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
} from "./browser.mjs";

const SITE = "GPU_Zenith";
const { week, anchor, gpuCluster } = given.truth;
const period = `since=${week.since}&until=${anchor}&tz=utc`;

const headings = (page, name) => page.getByRole("table", { name, exact: true }).locator("th").allInnerTexts();
const sum = (values) => values.reduce((total, value) => total + Number(value), 0);

/** Returns a table's CSV as an object for each row. */
async function exported(page, name) {
  const [head, ...lines] = await csvFrom(page.getByRole("button", { name: `CSV of ${name}`, exact: true }));
  return lines.map((line) => Object.fromEntries(head.map((heading, index) => [heading, line[index]])));
}

async function submit(dialog, action = "Save") {
  await dialog.getByRole("button", { name: action, exact: true }).click();
  await dialog.waitFor({ state: "detached" });
}

// Every grouping adds up to the total, and unknown billing units and energy are never shown as 0.
await visit({ token: given.tokens.manager }, async (page) => {
  await open(page, `/usage?${period}&shares.rows=500`);
  const total = await tile(page, "Core-hours used");
  for (const by of ["partition", "QOS", "application", "project"]) {
    await click(page.getByRole("group", { name: "Stack by" }).getByRole("link", { name: by }));
    const shares = await exported(page, `Usage by ${by}`);
    assert.equal(Math.round(sum(shares.map((share) => share["Core-hours"]))), total, by);
    assert.deepEqual(Object.keys(shares[0]), await headings(page, `Usage by ${by}`));
  }
  await page.getByLabel("And by").selectOption("qos");
  await settled(page);
  const shares = await exported(page, "Usage by project and QOS");
  assert.equal(Math.round(sum(shares.map((share) => share["Core-hours"]))), total);
  const withoutQos = shares.find((share) => share.QOS === "none");
  assert.deepEqual(
    [withoutQos["Billing-hours"], withoutQos["Core-hours without billing"]],
    ["", withoutQos["Core-hours"]],
  );
  const long = shares.find((share) => share.QOS === "long");
  assert.ok(Number(long["Billing-hours"]) > Number(long["Core-hours"]));
  await click(card(page, "By project and QOS").getByRole("link", { name: "long", exact: true }).first());
  assert.equal(await tile(page, "Core-hours used"), Math.round(long["Core-hours"]));

  await open(page, `/usage?${period}`);
  const [measured, unmeasured] = await rows(page, "Energy by site");
  assert.deepEqual([measured[0], unmeasured[1]], [SITE, "–"]);
  assert.ok(!(await headings(page, "Energy by site")).includes("kg CO2"));
  await open(page, `/usage?${period}&site=T1_Aurora`);
  assert.ok(!(await headings(page, "Usage by site")).includes("Billing-hours"));
  assert.equal(await card(page, "Energy").count(), 0);
  assert.equal(await card(page, "Budgets").count(), 0);
});

// An incomplete emission factor is refused beside its field, and a complete one turns energy into CO2.
await visit({ token: given.tokens.admin }, async (page) => {
  await open(page, `/sites/${SITE}`);
  await page.getByRole("button", { name: "Emission factors" }).click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("CO2, g/kWh").fill("400");
  await dialog.getByRole("button", { name: "Save" }).click();
  assert.deepEqual(await dialog.getByRole("alert").allInnerTexts(), [
    "Enter the first day.",
    "Enter the PUE, such as 1.3.",
  ]);
  await dialog.getByLabel("From").fill("2020-01-01");
  await dialog.getByLabel("PUE").fill("0.5");
  await dialog.getByRole("button", { name: "Save" }).click();
  assert.equal(await dialog.getByLabel("PUE").getAttribute("aria-invalid"), "true");
  await dialog.getByLabel("PUE").fill("1.5");
  await dialog.getByRole("button", { name: "Add a line" }).click();
  await isSound(page);
  await submit(dialog);

  await open(page, `/usage?${period}`);
  const [energy, unmeasured] = await exported(page, "Energy by site");
  assert.ok(Math.abs(energy["kg CO2"] / energy["Measured kWh"] - 0.4 * 1.5) < 1e-4);
  assert.deepEqual([unmeasured["Measured kWh"], unmeasured["kg CO2"]], ["", ""]);

  await open(page, `/sites/${SITE}`);
  await page.getByRole("button", { name: "Emission factors" }).click();
  assert.equal(await dialog.getByLabel("PUE").first().inputValue(), "1.5");
  await dialog.getByRole("button", { name: "Remove" }).first().click();
  await submit(dialog);
  await open(page, `/usage?${period}`);
  await says(card(page, "Energy"), "CO2 is unknown");
});

// An admin sets a budget, which the project's members and the managers see but cannot change.
await visit({ token: given.tokens.admin }, async (page) => {
  await open(page, "/usage?tz=utc&range=90d&project=plasma");
  const gpuHours = await tile(page, "GPU-hours used");
  const dialog = page.getByRole("dialog");
  await page.getByRole("button", { name: "Set a budget" }).click();
  await dialog.getByLabel("Project or group").fill("plasma");
  await dialog.getByRole("button", { name: "Save" }).click();
  await says(dialog.getByRole("alert"), "Enter how much");
  await dialog.getByLabel("Amount").fill(String(2 * gpuHours));
  await dialog.getByLabel("Unit").selectOption("GPU-hours");
  await dialog.getByLabel("From").fill("2020-01-01");
  await isSound(page);
  await submit(dialog);
  await card(page, "Budgets").getByRole("table").waitFor();
  const [budget] = await exported(page, "Budgets");
  assert.ok(Math.abs(budget.Used / gpuHours - 1) < 0.01, `${budget.Used} of ${gpuHours}`);
  assert.equal(Math.round(sum([budget.Used, budget.Left])), 2 * gpuHours);
  assert.ok(Date.parse(budget["Runs out"]) > anchor * 1000);

  for (const token of [given.tokens.member, given.tokens.manager]) {
    await visit({ token }, async (page) => {
      await open(page, "/usage");
      await says(card(page, "Budgets"), "plasma", "50%", "GPU-hours");
      assert.deepEqual(await card(page, "Budgets").getByRole("button").allInnerTexts(), ["CSV"]);
    });
  }
  await visit({ token: given.tokens.physicist }, async (page) => {
    await open(page, "/usage");
    assert.equal(await card(page, "Budgets").count(), 0);
  });

  // What was typed survives a refresh of the table.
  await page.clock.install();
  await open(page, page.url());
  await page.getByRole("button", { name: "Change the budget of plasma" }).click();
  await dialog.getByLabel("Amount").fill("10");
  const refresh = page.waitForResponse((response) => response.request().postData()?.includes("query Budgets") ?? false);
  await page.clock.fastForward("02:30");
  await refresh;
  await settled(page);
  assert.equal(await dialog.getByLabel("Amount").inputValue(), "10");
  await submit(dialog);
  await card(page, "Budgets").getByText("used up").waitFor();
  assert.equal((await rows(page, "Budgets")).length, 1);
  await isSound(page);
  await page.getByRole("button", { name: "Remove the budgets of plasma" }).click();
  await submit(dialog, "Remove");
  await page.getByText("No budget is set").waitFor();
});

// The monthly CSV has the chosen groupings, and a report without names has none.
await visit({ token: given.tokens.manager }, async (page) => {
  const monthly = () => csvFrom(page.getByRole("button", { name: "Monthly CSV" }));
  await open(page, `/report?site=${SITE}&${period}`);
  await click(page.getByRole("link", { name: "Do not group by VO" }));
  for (const by of ["qos", "user"]) await page.getByLabel("Monthly table and CSV by").selectOption(by);
  await settled(page);
  assert.deepEqual((await monthly())[0].slice(0, 5), ["Month", "Site", "QOS", "User", "Core-hours"]);
  await says(page.locator("main"), "veery1");
  await page.getByLabel("Leave out people's names").check();
  await settled(page);
  assert.deepEqual((await monthly())[0].slice(0, 4), ["Month", "Site", "QOS", "Core-hours"]);
  assert.doesNotMatch(await page.locator("main").innerText(), /veery1/);
});

// The filters by QOS, job name and application, and the same facts on a job's page.
await visit({ token: given.tokens.admin }, async (page) => {
  const jobs = `/jobs?site=${SITE}&state=succeeded&until=${anchor}&endedUntil=${anchor}`;
  const counts = [];
  for (const qos of ["long", "normal"]) {
    await open(page, jobs);
    await page.getByLabel("Filter by qos").selectOption(qos);
    await settled(page);
    counts.push(await listed(page));
  }
  await click(page.getByRole("link", { name: "Remove the filter QOS: normal" }));
  assert.ok(counts.every((count) => count > 0));
  assert.equal(sum(counts), await listed(page));

  await open(page, `/jobs?site=${SITE}`);
  await page.getByRole("button", { name: "More filters" }).click();
  await page.getByLabel("Job name").fill("tokamak_*");
  await click(page.getByRole("button", { name: "Apply" }));
  assert.equal(await listed(page), 1);

  const fact = (label) => page.locator("dt", { hasText: label }).first().locator("+ dd").innerText();
  await open(page, "/jobs?range=24h&state=succeeded");
  const [application] = await page.getByLabel("Filter by application").selectOption({ index: 1 });
  await settled(page);
  await click(page.locator('[aria-rowindex="2"] a').first());
  assert.equal(await fact("Application"), application);

  await open(page, `/jobs/${gpuCluster.jobs.unbalanced.id}`);
  assert.match(await fact("QOS"), /^(long|normal)$/);
  assert.ok(number(await fact("Billing units")) > 0);
});
