// For the benchmarks: prints the GraphQL requests that each page sends, using the first token that lists the page.
// Each request is paired with its polling interval in seconds, or with null if the page does not poll it.

import { given, settled, visit } from "./browser.mjs";

/** Intercepts the polling timers. Also freezes the clock, so that slow responses do not lengthen the intervals. */
function holdTimers() {
  const later = setTimeout;
  performance.now = () => 0;
  window.held = [];
  window.setTimeout = (work, delay) => (delay >= 5000 ? void window.held.push([work, delay]) : later(work, delay));
}

/** Fires each intercepted timer, and returns the polling interval in seconds for each query sent. */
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
    for (const path of pages.filter((path) => !(path in asked))) {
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
