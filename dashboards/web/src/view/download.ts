import { session } from "../api/session.svelte";

export type Cell = string | number | boolean | null | undefined;

/** Downloads a file. Simulated data is marked in the file name, since the page's banner is not part of the file. */
export function download(title: string, ending: string, content: Blob): void {
  const anchor = document.createElement("a");
  const name = `${session.ways?.simulation ? "simulated " : ""}${title}`.toLowerCase().replace(/[^a-z0-9]+/g, "-");
  [anchor.href, anchor.download] = [URL.createObjectURL(content), `${name}.${ending}`];
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
}

/** Formats a CSV field. Text that a spreadsheet would run as a formula is prefixed with an apostrophe. */
function field(cell: Cell): string {
  if (typeof cell !== "string") return String(cell ?? "");
  const text = /^\s*[=+\-@]|^[\t\r]/.test(cell) ? `'${cell}` : cell;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function downloadCsv(title: string, rows: Cell[][]): void {
  const lines = rows.map((row) => `${row.map(field).join(",")}\r\n`);
  download(title, "csv", new Blob(["\ufeff", ...lines], { type: "text/csv" }));
}
