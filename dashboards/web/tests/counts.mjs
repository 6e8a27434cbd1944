// Follows each count that is a link, on each of `given.pages`, and checks that its list has that many rows.
// With `given.isLive` the gateway's jobs keep changing: only one link of each kind is followed, and a count that
// differs is read again.

import assert from "node:assert/strict";
import { given, navigate, visit } from "./browser.mjs";

/** Returns the links on the page whose text is a number of jobs, attempts, holds or users. Runs in the browser. */
function countLinks() {
  const OTHER_QUANTITY = /period|hours|cores|GPUs|%|efficiency|memory|time|wait|HS23|delivered|wasted|idle|exit code$/i;
  return [...document.querySelectorAll("main a[href]")].flatMap((anchor) => {
    const href = anchor.getAttribute("href");
    const isCause = anchor.textContent === "List them";
    const text = (isCause ? anchor.closest("details").querySelector("summary > .quiet") : anchor).textContent.trim();
    const cell = anchor.closest("td");
    const column = cell?.closest("table").querySelector("thead tr").children[cell.cellIndex]?.textContent.trim();
    const label = column ?? anchor.closest('[role="group"]')?.getAttribute("aria-label") ?? "";
    const digits = /^([\d,]+)( [a-z]|$)/.exec(text)?.[1];
    const isCount = digits && !anchor.closest("th") && !OTHER_QUANTITY.test(isCause ? "" : `${text} ${label}`);
    if (!isCount || !/^\/(jobs|holds|users)\?/.test(href)) return [];
    const card = anchor.closest("section")?.getAttribute("aria-label");
    const kind = [card, /^\d/.test(label) ? "" : label, text.replace(/[\d,]+/g, "")].join(" ");
    return [{ href, kind, count: Number(digits.replaceAll(",", "")) }];
  });
}

/** Returns the length of the list on a page of jobs, holds or users. Runs in the browser. */
function listLength() {
  if (location.pathname === "/jobs")
    return Number(document.querySelector("[aria-rowcount]")?.getAttribute("aria-rowcount") ?? 1) - 1;
  const table = document.querySelector('table[aria-label="Holds"], table[aria-label="Users"]');
  const total = /Show (?:all|\d+ more of)\s+([\d,]+)/.exec(table?.parentElement.parentElement.textContent)?.[1];
  return total ? Number(total.replaceAll(",", "")) : (table?.tBodies[0].rows.length ?? 0);
}

await visit({ token: given.token }, async (page) => {
  async function linksOn(address) {
    await navigate(page, address);
    return page.evaluate(countLinks);
  }
  async function rowsAt(href) {
    await navigate(page, href);
    return page.evaluate(listLength);
  }
  /** Whether a live count agrees with its list on a later reading, or has left the page. */
  async function agreesLater(address, kind) {
    for (let reading = 0; reading < 3; reading++) {
      const link = (await linksOn(address)).find((other) => other.kind === kind);
      if (!link || link.count === (await rowsAt(link.href))) return true;
    }
    return false;
  }

  const followed = new Set();
  const wrong = [];
  for (const address of given.pages) {
    for (const { href, kind, count } of await linksOn(address)) {
      const key = given.isLive ? `${address.split(/[/?]/)[1]} ${kind}` : `${href} ${count}`;
      if (followed.has(key)) continue;
      followed.add(key);
      const rows = await rowsAt(href);
      if (rows !== count && !(given.isLive && (await agreesLater(address, kind))))
        wrong.push(`${address}: ${count} under "${kind}" leads to ${rows} rows at ${href}`);
    }
  }
  assert.deepEqual(wrong, []);
  assert.ok(followed.size >= 10, `only ${followed.size} counts were found`);
  console.log(`followed ${followed.size} counts`);
});
