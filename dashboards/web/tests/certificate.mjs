import { given, open, says, visit } from "./browser.mjs";
import { noteAndShare } from "./remarks.mjs";

const clientCertificates = [
  { origin: given.url, certPath: `${given.pki}/creds/erin.crt`, keyPath: `${given.pki}/creds/erin.key` },
];

await visit({ ignoreHTTPSErrors: true, clientCertificates }, async (page) => {
  await open(page, "/");
  await says(page.getByRole("banner"), "Erin Evans");
  await noteAndShare(page, "1.0", { ignoreHTTPSErrors: true });
});

await visit({ ignoreHTTPSErrors: true }, async (page) => {
  await open(page, given.link);
  await page.locator('[popovertarget="account"]').click();
  await says(page.locator("#account"), "CN=Alice Adams");
});
