import { given, isSound, open, says, settled, visit } from "./browser.mjs";
import { noteAndShare } from "./remarks.mjs";

await visit({ expected: /status of 401/ }, async (page) => {
  await open(page, "/holds?range=30d");
  await isSound(page);
  await page.getByRole("button", { name: "Sign in with Example IAM" }).click();
  await page.getByRole("heading", { name: "Why jobs are held" }).waitFor();
  await page.waitForURL("**/holds?range=30d");
  await noteAndShare(page, "1.0");
  await page.getByRole("button", { name: "Account" }).click();
  await says(page.locator("#account"), `${given.provider},1f3a`, "support");
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByRole("heading", { name: "Sign in" }).waitFor();

  await open(page, "/login?code=granted&state=someone-elses");
  await says(page.getByRole("alert"), "not begun here");
  await page.getByLabel("Or paste a token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").filter({ hasText: "unknown or revoked" }).waitFor();
  await page.getByLabel("Or paste a token").fill(given.token);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "tasks", level: 1 }).waitFor();

  await page.context().clearCookies();
  await page.getByRole("link", { name: "Sites" }).click();
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await settled(page);
  await says(page.getByRole("alert"), "The session has ended");
});
