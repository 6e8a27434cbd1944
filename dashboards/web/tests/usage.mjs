// Tests that Usage shows the period that was chosen. The site Steady has run one core half of the time for 70 days.

import assert from "node:assert/strict";
import { card, click, given, number, open, rows, says, tile, visit, words } from "./browser.mjs";

const DAY = 86_400;

await visit({ token: given.tokens.manager }, async (page) => {
  const used = page.getByRole("group", { name: "Core-hours used" });

  // The period "All" lasts from the list of users to a person's usage.
  await open(page, "/users?range=all");
  const [user, , hours] = (await rows(page, "Users"))[0];
  await click(page.getByRole("link", { name: user, exact: true }));
  await says(page.getByRole("group", { name: "Period" }).locator("[aria-current]"), "All");
  assert.deepEqual([await tile(page, "Core-hours used"), number(hours)], [840, 840]);

  // A week of which three days have passed is compared with three days.
  await open(page, `/usage?site=Steady&since=${given.now - 3 * DAY}&until=${given.now + 4 * DAY}`);
  assert.match(await words(used), /[±+−][0-3]% on the period before/);
  await says(page.locator("main"), "compared with the same part of the period before");

  // The tiny import from two days ago changes neither the coverage nor the comparison.
  await open(page, `/usage?since=${given.now - 7 * DAY}&until=${given.now - DAY}`);
  await says(used, "100% of the period has data", "on the period before");
  assert.ok((await rows(page, "Usage by site")).some(([site]) => site === "Laptop"));

  // The pledge card follows the dates, even after its own month was chosen.
  const query = `mutation { describeSite(site: "Steady", pledges: [{since: 0, hs23PerCore: 10, pledgedHs23: 10}]) }`;
  await page.request.post("/graphql", { headers: { authorization: `Bearer ${given.tokens.admin}` }, data: { query } });
  const monthsAgo = (count) => {
    const now = new Date(given.now * 1000);
    return new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - count)).toISOString().slice(0, 7);
  };
  await open(page, `/usage?pledged=${monthsAgo(0)}`);
  await page.getByRole("button", { name: "Dates…" }).click();
  const show = async (from, to) => {
    await page.getByLabel("From", { exact: true }).fill(`${from}-01T00:00`);
    await page.getByLabel("To, or empty for now").fill(`${to}-01T00:00`);
    await click(page.getByRole("button", { name: "Show", exact: true }));
  };
  await show(monthsAgo(0), monthsAgo(1));
  await says(page.getByRole("alert"), "“To” must be after “From”");
  await show(monthsAgo(1), monthsAgo(0));
  assert.equal(await page.getByLabel("Period of the pledges").inputValue(), monthsAgo(1));
  await says(card(page, "Delivered against pledge"), "Steady", "50%", `${monthsAgo(1)}-01 to`);

  // Reversed dates in the address are put in order. `open` returns only once nothing is loading.
  await open(page, `/usage?site=Steady&since=${given.now - DAY}&until=${given.now - 3 * DAY}`);
  assert.equal(await tile(page, "Core-hours used"), 24);
  await card(page, "Claimed cores").locator("svg").waitFor();
});
