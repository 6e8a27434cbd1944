// Tests subscribing to mail notifications, and confirming with the mailed code.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { click, errorOf, given, isSound, says, visit } from "./browser.mjs";

/** Returns the confirmation code in the last mail to `address`. */
function codeSentTo(address) {
  const mails = readFileSync(given.inbox, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return mails.findLast(({ to }) => to[0] === address).body.match(/--confirm (\w+)/)[1];
}

await visit({ token: given.token }, async (page) => {
  await page.getByRole("button", { name: "alice" }).click();
  await click(page.getByRole("link", { name: "Notifications" }));
  const address = page.getByLabel("Mail address");
  const destination = page.getByText("Mail goes to");
  const codeField = (to) => page.getByLabel(`The code that was sent to ${to}`);
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  async function confirm(to) {
    await codeField(to).waitFor();
    await codeField(to).fill(codeSentTo(to));
    await press("Confirm");
    await destination.filter({ hasText: to }).waitFor();
  }

  await address.fill("alice@example.com");
  await press("Subscribe");
  assert.match(await errorOf(address), /only to addresses at example.org/);
  await address.fill("old@example.org");
  await page.getByLabel("Once a week").uncheck();
  await page.getByRole("button", { name: "Subscribe" }).dblclick();
  await confirm("old@example.org");

  // A mistyped address does not replace the confirmed one.
  await address.fill("alcie@example.org");
  await press("Save");
  await codeField("alcie@example.org").fill(codeSentTo("old@example.org"));
  await says(destination, "old@example.org");
  await isSound(page);
  await press("Confirm");
  assert.match(await errorOf(codeField("alcie@example.org")), /not the code/);
  await press("Keep old@example.org");
  await codeField("alcie@example.org").waitFor({ state: "detached" });

  await address.fill("alice@example.org");
  await press("Save");
  await confirm("alice@example.org");
});
