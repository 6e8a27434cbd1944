// Checks each job in a recording of a real pool against the ledger that the jobs themselves wrote.

import assert from "node:assert/strict";
import { card, given, isSound, open, rows, says, visit } from "./browser.mjs";

await visit({}, async (page) => {
  await open(page, given.link);
  assert.ok(!page.url().includes("code"), "the link's secret has left the address");
  await says(page.getByRole("complementary"), "comes from imported files");
  assert.deepEqual((await rows(page, "States")).at(-1), ["In all", "6", "11"]);
  await isSound(page);

  const scenarios = Object.entries(given.truth).filter(([name, { crab }]) => name !== "dagman" && !crab);
  assert.ok(scenarios.length > 30);
  for (const [name, { id, final_state: final, exit_code: code, signal, attempts, holds }] of scenarios) {
    await open(page, `/jobs/${id}`);
    const shown = await rows(page, "Attempts");
    const state =
      { Completed: code === 0 ? "succeeded" : "failed", Removed: "cancelled", Idle: "pending" }[final] ??
      final.toLowerCase();
    assert.deepEqual(
      [shown.length, shown.at(-1)[1].split(" ")[0], shown.at(-1)[2], (await rows(page, "Holds")).length],
      [Math.max(1, attempts), state, signal ? `signal ${signal}` : String(code ?? "–"), holds.length],
      name,
    );
  }
  await open(page, "/jobs/25.0");
  await says(card(page, "Why"), "more memory than any suitable slot has");
  for (const address of [
    "/tasks",
    "/holds?range=all",
    "/sites",
    "/sites/T2_XX_Example",
    "/usage",
    "/users?range=all",
  ]) {
    await open(page, address);
    await isSound(page);
  }
});
