// Tests the status board and a site's page: the strips, editing by two admins, notes, and what a manager may not see.

import assert from "node:assert/strict";
import { card, click, given, isSound, listed, open, rows, says, tile, visit } from "./browser.mjs";

const dialog = (page) => page.getByRole("dialog");
const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();

async function save(page) {
  await press(dialog(page), "Save");
  await dialog(page).waitFor({ state: "detached" });
}

/** Sends a request as another admin would. */
async function asOtherAdmin(page, query) {
  const headers = { authorization: `Bearer ${given.tokens.admin}` };
  const { data, errors } = await (await page.request.post("/graphql", { headers, data: { query } })).json();
  assert.equal(errors, undefined);
  return data;
}
const describe = (page, lists) => asOtherAdmin(page, `mutation { describeSite(site: "Broken", ${lists}) }`);
const stored = async (page, fields) => (await asOtherAdmin(page, `{ board(site: "Broken") { ${fields} } }`)).board[0];

/** Moves the pointer to the cell of the hour in which the outage was, and returns the cell. */
async function pointAtOutage(page) {
  const cell = page.getByRole("link", { name: "Broken, last 48 hours" }).locator('i[style*="--failed"]').first();
  await cell.hover();
  return cell;
}

async function stripsShowTheOutage(page) {
  const times = `since: ${given.outage}, until: ${given.outage + 3600}`;
  const notice = `{ site: "Broken", kind: downtime, text: "Power cut", ${times} }`;
  await asOtherAdmin(page, `mutation { postNotice(notice: ${notice}) { id } }`);
  await open(page, "/sites");
  const [broken] = await rows(page, "Status board");
  assert.deepEqual(broken.slice(0, 4), ["Broken", "✕ Failing", "33%", "33%"]);
  await says(page.getByRole("list", { name: "Legend" }), "80% or more", "under 50%", "incident", "downtime");
  await isSound(page);
  const strip = page.getByRole("link", { name: "Broken, last 48 hours" });
  const counts = await Promise.all(["i", ".incident", ".downtime"].map((part) => strip.locator(part).count()));
  assert.deepEqual(counts, [48, 1, 1]);

  const cell = await pointAtOutage(page);
  await says(page.locator(".tip"), "0% succeeded: 0 of 24 attempts", "Downtime: Power cut");
  const [hour, downtime] = [await cell.boundingBox(), await strip.locator(".downtime").boundingBox()];
  assert.ok(Math.abs(hour.x - downtime.x) < 2, "the downtime is drawn over its hour");
  await strip.press("ArrowLeft");
  await says(page.locator(".tip"), "100% succeeded: 24 of 24 attempts");
  assert.match(await strip.locator(".selected").getAttribute("style"), /--succeeded/);
  await click(cell);
  assert.equal(await listed(page), 24);
}

async function aPledgeNeedsItsScore(page) {
  await press(page, "Links and pledges");
  await page.getByLabel("From (UTC)").fill("2020-01-01");
  await page.getByLabel("HS23 pledged").fill("500");
  await press(dialog(page), "Save");
  await says(dialog(page).getByRole("alert"), "Enter the score of a core.");
  await page.getByLabel("HS23 a core").fill("12.5");
  await save(page);
  assert.deepEqual(await stored(page, "pledges { pledgedHs23 }"), { pledges: [{ pledgedHs23: 500 }] });
}

async function twoAdminsDoNotOverwriteEachOther(page) {
  const edits = [
    {
      title: "Links and pledges",
      fields: { "Address of Tickets": "https://mine.example.org/" },
      list: "links",
      theirs: { label: "Wiki", url: "https://theirs.example.org/" },
    },
    {
      title: "Links and pledges",
      fields: { "HS23 pledged": "600" },
      list: "pledges",
      theirs: { since: "2021-01-01T00:00:00Z", hs23PerCore: 10 },
    },
    {
      title: "Emission factors",
      fields: { "From (UTC)": "2020-01-01", "CO2, g/kWh": "300", PUE: "1.2" },
      list: "emissionFactors",
      theirs: { since: "2021-01-01T00:00:00Z", gramsPerKwh: 50, pue: 1.5 },
    },
    {
      title: "Thresholds",
      fields: { Metric: "mine", Caution: "1", Alert: "2" },
      list: "thresholds",
      theirs: { metric: "theirs", caution: 3, alert: 4 },
    },
  ];
  for (const { title, fields, list, theirs } of edits) {
    const field = (label) => dialog(page).getByLabel(label, { exact: true }).first();
    const fill = async () => {
      await press(page, title);
      for (const [label, value] of Object.entries(fields)) await field(label).fill(value);
    };
    const query = `${list} { ${Object.keys(theirs).join(" ")} }`;
    await fill();
    await describe(page, `${list}: [${JSON.stringify(theirs).replace(/"(\w+)":/g, "$1:")}]`);
    await press(dialog(page), "Save");
    await says(dialog(page).getByRole("alert"), "Someone else changed the site's", "nothing was saved");
    for (const [label, value] of Object.entries(fields)) assert.equal(await field(label).inputValue(), value);
    assert.deepEqual(await stored(page, query), { [list]: [theirs] });
    await press(dialog(page), "Cancel");
    await fill();
    await save(page);
  }
  assert.deepEqual(await stored(page, "links { label } thresholds { metric } emissionFactors { pue }"), {
    links: [{ label: "Wiki" }, { label: "Tickets" }],
    thresholds: [{ metric: "mine" }],
    emissionFactors: [{ pue: 1.2 }],
  });

  // A change to another list is no conflict, and is kept.
  await press(page, "Links and pledges");
  await page.getByLabel("Address of Wiki").fill("");
  await describe(page, "pledges: []");
  await save(page);
  assert.deepEqual(await stored(page, "links { label } pledges { since }"), {
    links: [{ label: "Tickets" }],
    pledges: [],
  });
}

async function aNoteIsRemovedAfterConfirmation(page) {
  const incidents = page.getByRole("list", { name: "Incidents" });
  for (const text of ["Wrong site", "Disk replaced"]) {
    await press(page, "Add a note");
    await page.getByLabel("Text").fill(text);
    await save(page);
    await incidents.getByText(text).waitFor();
  }
  for (const choice of ["Cancel", "Remove"]) {
    await says(incidents, "Wrong site");
    await page.getByRole("button", { name: "Remove the note" }).first().click();
    await says(dialog(page), "Wrong site");
    await press(dialog(page), choice);
    await dialog(page).waitFor({ state: "detached" });
  }
  await incidents.getByText("Wrong site").waitFor({ state: "detached" });
  await says(incidents, "Disk replaced");

  const [{ id, notes }] = (await asOtherAdmin(page, `{ incidents(place: "Broken") { id notes { id } } }`)).incidents;
  const refusal = await page.request.post("/graphql", {
    headers: { authorization: `Bearer ${given.tokens.manager}` },
    data: { query: `mutation { removeIncidentNote(id: "${id}", note: "${notes[0].id}") { id } }` },
  });
  assert.match((await refusal.json()).errors[0].message, /admin/);
}

await visit({ token: given.tokens.admin }, async (page) => {
  await stripsShowTheOutage(page);
  await open(page, "/sites/Broken?range=all");
  await says(page.getByRole("group", { name: "Period" }).locator("[aria-current]"), "24 h");
  await aPledgeNeedsItsScore(page);
  await twoAdminsDoNotOverwriteEachOther(page);
  await aNoteIsRemovedAfterConfirmation(page);
});

await visit({ token: given.tokens.manager }, async (page) => {
  await open(page, "/sites");
  await click(await pointAtOutage(page));
  assert.equal(await tile(page, "Failed attempts"), 24);
  await says(card(page, "Failures by node, code and user"), "You may not see these");
  await says(card(page, "Queue wait"), "You may not see");
  assert.equal(await page.locator(".tiles a").count(), 0, "the counts would lead to empty lists");

  // One node has a GPU that a job holds idle and a free GPU. The other node is drained.
  const gpu = (index, inUse) => ({ index, inUse, value: 0, job: null });
  const node = (name, takesJobs, gpus) => ({
    ...Object.fromEntries(
      ["state", "reason", "switch", "cpus", "claimedCpus", "claimedGpus", "value"].map((key) => [key, null]),
    ),
    ...{ name, takesJobs, gpus, jobs: [], hasOthers: takesJobs },
  });
  const cluster = {
    ...{ site: "Broken", sites: ["Broken"], origins: [], jobs: [] },
    metrics: [{ name: "gpu", title: "GPU utilization", unit: "%" }],
    nodes: [node("a", true, [gpu(0, true), gpu(1, false)]), node("b", false, [gpu(0, false)])],
  };
  await page.route("/graphql", (route) =>
    route.request().postData().includes("query Cluster")
      ? route.fulfill({ json: { data: { cluster } } })
      : route.continue(),
  );
  await open(page, "/nodes?colour=gpu");
  const backgrounds = await page
    .locator(".gpus i")
    .evaluateAll((tiles) => tiles.map((tile) => getComputedStyle(tile).background));
  assert.equal(new Set(backgrounds).size, 3);
  await says(card(page, "Nodes and GPUs"), "Held by a job", "free", "drained or down");
});
