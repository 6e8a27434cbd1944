// Tests that forms and uploads neither lose nor double their input, and that errors stand next to their field.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { errorOf, given, loginLink, open, says, visit } from "./browser.mjs";

await visit({ expected: /status of 40[01]/ }, async (page) => {
  // The reader of a shared address signs in by a link, which opens in a new tab.
  const shared = "/jobs/2?by=core";
  await open(page, shared);
  await says(page.locator("h1"), "Sign in");
  const tab = await page.context().newPage();
  await open(tab, await loginLink(given.token));
  assert.equal(tab.url(), given.url + shared);
  await tab.close();
  await page.getByRole("heading", { name: "Job 2", level: 1 }).waitFor();

  // The gateway responds between the two clicks of a slow double click.
  await page.getByRole("button", { name: "Add a tag" }).click();
  await page.getByRole("button", { name: "Save" }).click();
  assert.equal(await errorOf(page.getByLabel("Tag", { exact: true })), "Enter a tag.");
  await page.getByLabel("Tag", { exact: true }).fill("slow");
  await page.getByRole("button", { name: "Save" }).click();
  await page.getByRole("link", { name: "slow", exact: true }).hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  assert.equal(page.url(), given.url + shared, "the second click follows no link");

  await page.getByRole("button", { name: "Metrics, nodes and time" }).click();
  const show = () => page.getByRole("button", { name: "Show", exact: true }).click();
  const until = page.getByRole("dialog").getByLabel(/^To /);
  await page
    .getByRole("dialog")
    .getByLabel(/^From /)
    .fill("2023-11-14T23:50");
  await until.fill("2023-11-14T23:20");
  await show();
  assert.equal(await errorOf(until), "“To” must be after “From”.");
  await until.fill("2023-11-14T23:59");
  await page.getByLabel("Nodes, such as").fill("e[001");
  await show();
  assert.match(await errorOf(page.getByLabel("Nodes, such as")), /^Enter node names/);
  await page.getByLabel("Nodes, such as").fill("e001");
  await show();
  await page.getByRole("link", { name: "Zoom out" }).waitFor();

  await open(page, "/anomalies");
  const input = page.getByLabel("CSV file");
  const file = `${given.csv}.upload.csv`;
  for (const [content, message] of [
    [
      Buffer.from("PK\x03\x04\x14\0\x06\0"),
      "this is a workbook or a ZIP archive, not a CSV file: save the sheet as CSV",
    ],
    [await page.screenshot(), "this is a picture, not a CSV file"],
  ]) {
    writeFileSync(file, content);
    await input.setInputFiles(file);
    await page.getByRole("alert").getByText(message).waitFor();
    assert.ok((await errorOf(input)).includes(message));
    assert.equal(await input.inputValue(), "", "a browser reports no change if the chosen file stays the same");
  }
  copyFileSync(given.csv, file);
  await input.setInputFiles(file);
  await page.getByText("upload.csv: anomalous").waitFor();

  // A job's own CSV can have more than the 32 MiB that fit in a request. A wide unused column makes this one as large.
  const [header, ...rows] = readFileSync(given.csv, "utf8").trim().split("\n");
  const padding = "x".repeat(Math.ceil((41 << 20) / rows.length));
  writeFileSync(`${given.csv}.large.csv`, [`${header},remark`, ...rows.map((row) => `${row},${padding}`)].join("\n"));
  await input.setInputFiles(`${given.csv}.large.csv`);
  await page.getByText("large.csv: anomalous").waitFor();
});
