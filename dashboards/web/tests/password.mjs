// Tests the form for a user name and a password. The directory's responses are made up, and the session is real.

import assert from "node:assert/strict";
import { given, isSound, open, says, visit } from "./browser.mjs";

await visit({ expected: /status of 401/ }, async (page) => {
  await open(page, "/usage");
  assert.equal(await page.getByLabel("User name").count(), 0);

  const tries = [];
  let respond;
  const mayRespond = new Promise((resolve) => (respond = resolve));
  await page.route("**/session", async (route) => {
    const request = route.request();
    if (request.method() === "GET") {
      const methods = await (await route.fetch()).json();
      return route.fulfill({ json: { ...methods, hasDirectory: true } });
    }
    tries.push(request.postDataJSON());
    await mayRespond;
    if (request.postDataJSON().password !== " right ") {
      return route.fulfill({ status: 401, json: { errors: [{ message: "the name or the password is wrong" }] } });
    }
    const headers = { ...request.headers(), authorization: `Bearer ${given.tokens.manager}` };
    return route.continue({ headers, postData: "{}" });
  });
  await open(page, "/usage");
  await isSound(page);

  const form = page.getByRole("form", { name: "With your account" });
  await form.getByLabel("User name").fill("ada");
  await page.keyboard.press("Enter");
  await says(form.getByRole("alert"), "Enter your password.");
  await form.getByLabel("Password").fill("wrong");
  await page.keyboard.press("Enter");
  await page.keyboard.press("Enter");
  respond();
  await says(form.getByRole("alert"), "The name or the password is wrong.");
  assert.deepEqual(tries, [{ user: "ada", password: "wrong" }]);

  await form.getByLabel("Password").fill(" right ");
  await form.getByRole("button", { name: "Sign in" }).click();
  await page.getByRole("heading", { name: "Usage", level: 1 }).waitFor();
});
