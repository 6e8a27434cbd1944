// Measures how long a job's report takes to be on screen, and a zoom into it. Started by tests/bench.

import { given, settled, visit } from "./browser.mjs";

await visit({ token: given.token }, async (page) => {
  page.setDefaultTimeout(300_000);
  const seconds = [];
  for (const address of given.addresses) {
    await page.goto("about:blank");
    await page.goto(address);
    // From the start of the navigation to the frame after its heat maps are there.
    seconds.push(
      await page.evaluate(async () => {
        while (!document.querySelector("canvas")) await new Promise(requestAnimationFrame);
        await new Promise(requestAnimationFrame);
        return performance.now() / 1000;
      }),
    );
    await settled(page);
  }
  console.log(JSON.stringify(seconds));
});
