// Compares the CSV of each table on each of `given.pages` with the table: its columns, its length and each visible cell.

import assert from "node:assert/strict";
import { csvFrom, given, navigate, visit } from "./browser.mjs";

const SECONDS = { s: 1, min: 60, h: 3600, d: 86_400, days: 86_400 };
const PREFIXES = { k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 };

/** Returns the values that a cell's text can stand for, each with the error that its rounding allows. */
function readings(text) {
  const parts = [...text.split(" of ")[0].matchAll(/(\d[\d.]*) (s|min|h|days|d)\b/g)];
  const [, sign, digits, unit = ""] = /([-−]?)(\d[\d,]*(?:\.\d+)?) ?([A-Za-z%]+)?/.exec(text) ?? [];
  if (digits === undefined) return [];
  const value = Number(digits.replaceAll(",", "")) * (sign ? -1 : 1);
  const step = 10 ** -(digits.split(".")[1]?.length ?? 0);
  const prefix = PREFIXES[unit.slice(0, 2)] ?? PREFIXES[unit[0]];
  const scales = [1, unit === "%" ? 0.01 : (prefix ?? 1)];
  const found = scales.map((scale) => ({ value: value * scale, error: step * scale }));
  if (parts.length > 0) {
    const seconds = parts.reduce((sum, [, number, unit]) => sum + number * SECONDS[unit], 0);
    found.push({ value: seconds, error: SECONDS[parts.at(-1)[2]] });
  }
  return found;
}

function agrees(text, field) {
  if (field === "") return !/\d/.test(text);
  if (text.includes(field.replace(/^'/, "").replace(/\s+/g, " ").trim()) && Number.isNaN(Number(field))) return true;
  if (/^\d{4}-\d\d-\d\dT/.test(field)) {
    // An age, such as "live" or "3 h ago", is exported as the time itself.
    if (!/\d [A-Z][a-z]{2}/.test(text)) return true;
    const local = new Date(field).toLocaleString("sv", { timeZone: "Europe/Zurich" });
    const [day, time] = [Number(local.slice(8, 10)), local.slice(11, 16)];
    return text.includes(`${day} `) && (!text.includes(":") || text.includes(time));
  }
  // Running jobs go on between the two readings.
  const drift = given.isLive ? 0.02 * Math.abs(field) : 0;
  return (
    (text === "" && field === "0") ||
    readings(text).some(({ value, error }) => Math.abs(value - field) <= error + drift)
  );
}

/** Reads the table that a CSV button belongs to. Runs in the browser. */
function tableOf(button) {
  let frame = button;
  while (!frame.querySelector('table, [role="table"]')) frame = frame.parentElement;
  const table = frame.querySelector('table, [role="table"]');
  const [head, ...rows] = [...table.querySelectorAll('tr, [role="row"]')].map((row) => [...row.children]);
  const words = (cell) => cell.textContent.replace(/\s+/g, " ").trim();
  const addresses = (cell) =>
    [...cell.querySelectorAll('a[href^="http"]')].map((anchor) => anchor.getAttribute("href")).join(" ");
  const total = /Show (?:all|\d+ more of)\s+([\d,]+)/.exec(frame.textContent)?.[1].replaceAll(",", "");
  return {
    // A CSV leaves out bars and controls, and has one total for each of the board's strips.
    columns: head.map((cell) =>
      cell.dataset.exported === "false" || /, by (hour|day)$/.test(words(cell)) ? null : words(cell),
    ),
    rows: rows.map((cells) => cells.map((cell) => addresses(cell) || words(cell))),
    length: table.ariaRowCount ? table.ariaRowCount - 1 : Number(total ?? rows.length),
  };
}

function differences({ columns, rows, length }, [head, ...lines]) {
  if (lines.length !== length) return [`${lines.length} rows in the CSV, ${length} in the table`];
  return columns.flatMap((label, column) => {
    if (label === null) return [];
    const name =
      head.find((name) => name === label || name.startsWith(`${label}, `)) ??
      head.find((name) => name.toLowerCase().includes(label.toLowerCase()));
    const place = head.indexOf(name);
    if (place < 0) return [`the CSV has no column "${label}": ${head}`];
    const row = rows.findIndex((cells, row) => !agrees(cells[column], lines[row][place]));
    return row < 0 ? [] : [`${label} is "${rows[row][column]}" in the table, "${lines[row][place]}" in the CSV`];
  });
}

await visit({ token: given.token }, async (page) => {
  const wrong = [];
  let compared = 0;
  for (const address of given.pages) {
    await navigate(page, address);
    for (const button of await page.getByRole("button", { name: /^CSV of / }).all()) {
      if (await button.evaluate((element) => element.closest("figure") !== null)) continue;
      const compare = async () => differences(await button.evaluate(tableOf), await csvFrom(button));
      let found = await compare();
      if (found.length > 0 && given.isLive) {
        await navigate(page, address);
        found = await compare();
      }
      const name = await button.getAttribute("aria-label");
      wrong.push(...found.map((difference) => `${address}, ${name}: ${difference}`));
      compared++;
    }
  }
  assert.deepEqual(wrong, []);
  assert.ok(compared >= 10, `only ${compared} tables were found`);
  console.log(`compared ${compared} tables`);
});
