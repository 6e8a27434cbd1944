// Steps with a job's notes and share links, for the tests of each way to sign in.

import assert from "node:assert/strict";
import { open, says } from "./browser.mjs";

/**
 * Adds a note and a share link with double clicks, opens the link as a stranger, and removes both. `options` are for
 * the stranger's browser context.
 */
export async function noteAndShare(page, job, options = {}) {
  await open(page, `/jobs/${job}`);
  const remarks = page.getByRole("group", { name: "Tags, notes and links" });
  const dialog = page.getByRole("dialog");
  const button = (within, name) => within.getByRole("button", { name, exact: true });

  await button(remarks, "Add a note").click();
  await dialog.getByLabel("Note", { exact: true }).fill("Try again with more memory.");
  await button(dialog, "Save").dblclick();
  await button(remarks, "Remove the note").waitFor();
  await button(remarks, "Share").click();
  await button(dialog, "Make the link").dblclick();
  const link = await page.getByLabel("Copy the link now").inputValue();
  await open(page, `/jobs/${job}`);
  await button(remarks, "Remove the note").first().waitFor();
  assert.equal(await button(remarks, "Remove the note").count(), 1);
  assert.equal(await button(remarks, "Revoke the link").count(), 1);

  const stranger = await page.context().browser().newPage(options);
  await open(stranger, link);
  await says(stranger.locator("h1"), `Job ${job}`);

  await button(remarks, "Remove the note").dblclick();
  await says(dialog, "Try again with more memory.");
  await button(dialog, "Cancel").click();
  for (const [name, action] of [
    ["Remove the note", "Remove"],
    ["Revoke the link", "Revoke"],
  ]) {
    await button(remarks, name).click();
    await button(dialog, action).click();
    await button(remarks, name).waitFor({ state: "detached" });
  }
  await stranger.reload();
  await says(stranger.getByRole("alert"), "expired or was revoked");
  await stranger.close();
}
