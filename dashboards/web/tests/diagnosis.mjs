// Tests diagnosis: failure causes, incidents, advice, findings and anomalies.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import process from "node:process";
import { gzipSync } from "node:zlib";
import { card, click, downloaded, given, isSound, open, rows, says, visit } from "./browser.mjs";

const {
  tasks,
  blackHole,
  gpuCluster: { jobs },
} = given.truth;

async function check(page, name) {
  if (process.env.GRIDSCOPE_SCREENSHOTS)
    await page.screenshot({ path: `${process.env.GRIDSCOPE_SCREENSHOTS}/${name}.png`, fullPage: true });
  await isSound(page);
}

await visit({ token: given.tokens.admin, expected: /status of 400/ }, async (page) => {
  await open(page, `/tasks/${tasks.buggyTask.task}`);
  await card(page, "Why").getByText("Evidence").first().click();
  await says(
    card(page, "Why"),
    "At fault: the job's code",
    `All ${tasks.buggyTask.failedAttempts} of your attempts failed with 8002`,
  );
  await open(page, `/tasks/${tasks.tooLittleMemory.task}`);
  await says(card(page, "Why"), "At fault: the request", "condor_qedit", "condor_release");
  await card(page, "Why").getByText("For the next submission").first().click();
  await says(card(page, "Why"), "Ask for at least", "request_memory =");
  await check(page, "advice");

  await open(page, "/sites");
  const incident = page.getByRole("list", { name: "Incidents" }).locator("> li", { hasText: blackHole.host });
  await incident.getByRole("button", { name: "Add a note" }).click();
  await page.getByRole("dialog").getByLabel("Text").fill("Its disk is <b>dead</b>.");
  await page.getByRole("button", { name: "Save" }).click();
  await incident.getByText("Its disk is <b>dead</b>.").waitFor();
  await incident.getByRole("button", { name: "Silence" }).click();
  await incident.getByRole("button", { name: "Unsilence" }).click();
  await incident.getByRole("button", { name: "Silence", exact: true }).waitFor();
  await open(page, `/jobs?host=${blackHole.host}&state=failed&range=1h&retries=all`);
  await click(page.locator('[role="cell"] a').first());
  await says(card(page, "Why"), "It is not just you", "Its disk is", `the machine ${blackHole.host}`);
  await check(page, "incident");

  await open(page, "/findings?site=GPU_Zenith");
  await click(page.getByRole("table", { name: "Rules" }).getByRole("link", { name: "Idle GPU" }));
  await says(page.getByRole("list", { name: "Tasks" }), "It left 3 of its 4 GPUs idle", "15 GPU-hours");
  await click(page.getByRole("link", { name: `Job ${jobs.oneGpuOfFour.id}` }));
  await says(card(page, "Why"), "It left 3 of its 4 GPUs idle", "Ask for fewer GPUs");
  await says(card(page, "Rules"), "Not judged");

  await open(page, `/jobs/${jobs.memoryLeak.id}`);
  assert.deepEqual(
    (await rows(page, "Anomalies")).map(([, verdict]) => verdict.split(":")[0]),
    ["found", "cannot judge", "cannot judge", "cannot judge"],
  );
  await says(card(page, "Memory leak"), "rise of memory", "a healthy run");
  await check(page, "leak");
  const own = await downloaded(page.getByRole("button", { name: "CSV", exact: true }).first());

  await open(page, "/anomalies");
  const upload = (name, buffer) => page.getByLabel("CSV file").setInputFiles({ name, mimeType: "text/csv", buffer });
  await upload("other.csv", Buffer.from("time,wind\n1,2\n"));
  await page
    .getByRole("alert")
    .getByText(/other.csv: columns are missing.*memory_used.*wind/)
    .waitFor();
  for (const [name, content] of [
    ["job.csv", own.content],
    ["leak.csv.gz", gzipSync(readFileSync(given.csv))],
  ]) {
    await upload(name, content);
    await page.getByText(`${name}: anomalous`).waitFor();
  }
  await says(card(page, "Memory leak"), "first at 3 min");
  await check(page, "upload");
});
