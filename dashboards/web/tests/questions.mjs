// For the benchmarks: prints the requests that each page makes of the gateway, with the first of some tokens that has that page.
// Each comes with the seconds after which the page repeats it, or with null if it never does.

import { given, settled, visit } from "./browser.mjs";

/** Keeps the long timers back. With the clock stopped, a slow answer does not lengthen them. */
function holdTimers() {
  const later = setTimeout;
  performance.now = () => 0;
  window.held = [];
  window.setTimeout = (work, delay) => (delay >= 5000 ? void window.held.push([work, delay]) : later(work, delay));
}

/** Fires each, and notes what it asks. */
async function paces() {
  const found = {};
  for (const [work, delay] of window.held.splice(0)) {
    window.fetch = (_, { body, signal }) =>
      new Promise(() => signal?.aborted || (found[JSON.parse(body).query] = delay / 1000));
    work();
    await new Promise((done) => setTimeout(done, 30));
  }
  return found;
}

const asked = {};
for (const [token, pages] of Object.entries(given.pages)) {
  await visit({ token }, async (page) => {
    await page.addInitScript(holdTimers);
    for (const path of pages.filter((it) => !(it in asked))) {
      await page.goto("about:blank");
      const bodies = new Map();
      const note = (request) =>
        request.url().endsWith("/graphql") && bodies.set(request.postDataJSON().query, request.postData());
      page.on("request", note);
      await page.goto(path);
      await settled(page);
      await page.waitForLoadState("networkidle");
      page.off("request", note);
      const seconds = await page.evaluate(paces);
      asked[path] = [...bodies].map(([query, body]) => [body, seconds[query] ?? null]);
    }
  });
}
console.log(JSON.stringify(asked));
