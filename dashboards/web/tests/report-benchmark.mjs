// Measures the time to render a job's report, both in full and zoomed in. Started by tests/bench.

import { given, settled, visit } from "./browser.mjs";

await visit({ token: given.token }, async (page) => {
  page.setDefaultTimeout(300_000);
  const seconds = [];
  for (const address of given.addresses) {
    await page.goto("about:blank");
    await page.goto(address);
    // Measured from the start of navigation to the first frame after the heat maps appear.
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
