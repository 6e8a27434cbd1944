// Tests how a pending job's page shows its standing. The standing is made up, and added to a real response.

import assert from "node:assert/strict";
import { card, click, given, isSound, open, says, visit, words } from "./browser.mjs";

const LIMIT = "The QOS small has a limit of 2 CPUs (GrpTRES); 2 CPUs in use.";
const QUEUE = {
  at: new Date().toISOString(),
  places: [{ partition: "gpu", jobsAhead: 3, waitingJobs: 12 }],
  priority: 10_432,
  factors: [
    { name: "age", value: 432 },
    { name: "fair share", value: 10_000 },
  ],
  fairShare: 0.5,
  usersAhead: null,
  limit: { description: LIMIT },
  summary: [LIMIT, "It is number 4 of 12 waiting jobs in the partition gpu."],
};

await visit({ token: given.tokens.admin }, async (page) => {
  await page.route("**/graphql", async (route) => {
    if (!route.request().postData().includes("query JobWhy")) return route.continue();
    const json = await (await route.fetch()).json();
    json.data.job.attempts.at(-1).queue = QUEUE;
    json.data.job.why.causes[0].details = ["Another detail.", ...QUEUE.summary];
    return route.fulfill({ json });
  });
  await open(page, `/jobs?state=pending&user=${given.truth.tasks.neverMatches.user}&sort=-task`);
  await click(page.locator('[aria-rowindex="2"] a').first());
  await says(
    card(page, "In the queue"),
    LIMIT,
    "Place in gpu 4 of 12",
    "10,432",
    "age 432 · fair share 10,000",
    "0.50",
  );
  await says(card(page, "Why"), "Another detail.");
  assert.doesNotMatch(await words(card(page, "Why")), /GrpTRES|number 4/);
  await isSound(page);
});
