// The jobs table's CSV: the columns on screen, followed by details that the table leaves out or shows as hints.

import { downloadCsv, type Cell } from "../view/download";
import { UNKNOWN } from "../view/format";
import { fetchFootprints, type Measured } from "./footprints";
import { COLUMNS, type ColumnName, type JobColumn } from "./job-columns";
import { fetchRows, type JobRow, type Question } from "./job-rows";

const PAGE_ROWS = 4000;
/** Columns that the CSV has even if they are not on screen. */
const ALWAYS: ColumnName[] = [
  "task",
  "user",
  "retry",
  "exit",
  "submitted",
  "started",
  "ended",
  "wall",
  "efficiency",
  "memory",
  "cpus",
  "gpus",
  "site",
];
const DETAILS = Object.entries({
  "Scheduler id": "schedulerId",
  "Job name": "name",
  Machine: "host",
  Stale: "stale",
  Meaning: "meaning",
  "Waits because": "waitsBecause",
} as const);

function header({ label, unit }: JobColumn): string {
  return unit ? `${label}, ${unit}` : label;
}

function cell({ measured, value, text }: JobColumn, row: JobRow, footprint: Measured | undefined): Cell {
  const content = measured ? measured(footprint).value : (value ?? text)(row);
  return content === UNKNOWN ? null : content;
}

/** Downloads all matching rows as a CSV, fetching them page by page. `names` are the columns on screen. */
export async function exportRows(
  question: Question,
  names: ColumnName[],
  progress: (rows: number) => void,
  signal: AbortSignal,
): Promise<void> {
  const columns = [...new Set([...names, ...ALWAYS])].filter((name) => name !== "pick").map((name) => COLUMNS[name]);
  const needsFootprints = columns.some(({ measured }) => measured);
  const lines: Cell[][] = [[...columns.map(header), ...DETAILS.map(([label]) => label)]];
  for (let after: string | null = null, hasMore = true; hasMore;) {
    const page = await fetchRows(question, { first: PAGE_ROWS, skip: 0, after }, signal);
    const footprintOf = await fetchFootprints(needsFootprints ? page.nodes.map(({ jobId }) => jobId) : [], signal);
    for (const row of page.nodes) {
      const cells = columns.map((column) => cell(column, row, footprintOf(row)));
      lines.push([...cells, ...DETAILS.map(([, field]) => row[field])]);
    }
    ({ endCursor: after, hasNextPage: hasMore } = page.pageInfo);
    progress(lines.length - 1);
  }
  downloadCsv("jobs", lines);
}
