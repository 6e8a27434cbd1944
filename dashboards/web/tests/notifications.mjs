// Tests subscribing to mail notifications, and confirming with the mailed code.

import { readFileSync } from "node:fs";
import { click, given, says, settled, visit } from "./browser.mjs";

await visit({ token: given.token }, async (page) => {
  await page.getByRole("button", { name: "alice" }).click();
  await click(page.getByRole("link", { name: "Notifications" }));
  await page.getByLabel("Mail address").fill("alice@example.org");
  await page.getByLabel("Once a week").uncheck();
  await page.getByRole("button", { name: "Subscribe" }).click();
  await page.getByLabel("The code that was sent to alice@example.org").waitFor();
  const mails = readFileSync(given.inbox, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const [, code] = mails.find(({ to }) => to[0] === "alice@example.org").body.match(/--confirm (\w+)/);
  await page.getByLabel("The code that was sent").fill(code);
  await page.getByRole("button", { name: "Confirm" }).click();
  await page.getByText("Mail goes to").waitFor();
  await settled(page);
  await says(page.locator("main"), "Mail goes to alice@example.org");
});
