// Measures the first page load, and scrolling through the simulated grid's job list. Started by tests/bench.

import { given, listed, open, visit } from "./browser.mjs";

/** Scrolls three rows per frame. Returns each frame's duration in ms, and the number of frames with unloaded rows. */
function scroll(frame) {
  return frame.evaluate(async (frame) => {
    const next = () => new Promise(requestAnimationFrame);
    const times = [];
    let [last, waiting] = [await next(), 0];
    while (times.length < 600) {
      frame.scrollTop += 99;
      const now = await next();
      times.push(now - last);
      last = now;
      waiting += frame.querySelector('[role="row"] > .quiet:only-child') ? 1 : 0;
    }
    return { times, waiting };
  });
}

await visit({ token: given.token }, async (page) => {
  const cache = await page.context().newCDPSession(page);
  await cache.send("Network.clearBrowserCache");
  await open(page, "/");
  const firstPageAt = Date.now() / 1000;
  const scripts = await page.evaluate(() =>
    performance
      .getEntriesByType("resource")
      .filter(({ name }) => name.endsWith(".js"))
      .map((entry) => entry.encodedBodySize),
  );

  await page.waitForTimeout(1000 * given.loadingSeconds);
  await open(page, "/jobs");
  const [rows, table] = [await listed(page), page.locator("[aria-rowcount]")];
  const began = Date.now();
  await table.evaluate((frame) => frame.scrollTo(0, 100_000 * 33));
  await table.locator('[aria-rowindex="100005"] a').first().waitFor();
  const jumpSeconds = (Date.now() - began) / 1000;
  const ours = await scroll(table);

  const plain = await page.context().newPage();
  await plain.setContent(
    `<div style="height: 460px; overflow: auto"><table>${`<tr style="height: 33px">${"<td>some text".repeat(12)}`.repeat(2000)}</table></div>`,
  );
  const peer = await scroll(plain.locator("div"));
  console.log(
    JSON.stringify({
      firstPageAt,
      scriptBytes: scripts.reduce((sum, bytes) => sum + bytes, 0),
      rows,
      jumpSeconds,
      ours,
      peer,
    }),
  );
});
