// The jobs table's query, columns and CSV export.

import { ask } from "../api/client.svelte";
import { graphql, type JobFilter, type ResultOf, type SortKey } from "../api/graphql";
import { downloadCsv, type Cell } from "../view/download";
import { UNKNOWN, bytes, count, duration, exit, percent, sentence } from "../view/format";
import { pageOf } from "../view/route.svelte";
import { when } from "../view/time.svelte";
import { energyOf, figureOf, type Measured } from "./footprints";

const PAGE = graphql(`
  fragment JobPage on AttemptPage {
    totalCount
    pageInfo {
      hasNextPage
      endCursor
    }
    nodes {
      task
      taskId
      job
      jobId
      schedulerId
      name
      user
      retry
      state
      stale
      exitCode
      alternativeExitCode
      signal
      meaning
      waitsBecause
      expectedStart
      submitted
      started
      ended
      wallSeconds
      cpuEfficiency
      memoryBytes
      cpus
      gpus
      site
      host
      logs {
        kind
        url
      }
    }
  }
`);
const ROWS = graphql(
  `
    query JobRows(
      $filter: JobFilter!
      $all: Boolean!
      $sort: [AttemptSort!]!
      $first: Int!
      $skip: Int!
      $after: String
    ) {
      jobs(filter: $filter, sort: $sort, first: $first, skip: $skip, after: $after) @skip(if: $all) {
        ...JobPage
      }
      attempts(filter: $filter, sort: $sort, first: $first, skip: $skip, after: $after) @include(if: $all) {
        ...JobPage
      }
    }
  `,
  [PAGE],
);

type Page = ResultOf<typeof PAGE>;
export type JobRow = Page["nodes"][number];

export interface Question {
  filter: JobFilter;
  all: boolean;
  sort: { by: SortKey; descending: boolean }[];
}

export async function fetchRows(
  question: Question,
  window: { first: number; skip: number; after?: string | null },
  signal?: AbortSignal,
): Promise<Page> {
  const answer = await ask(ROWS, { ...question, ...window }, signal);
  const page = answer.jobs ?? answer.attempts;
  if (!page) throw new Error("the gateway's answer has no list");
  return page;
}

export interface JobColumn {
  label: string;
  /** The minimum width, in pixels. */
  width: number;
  grows?: boolean;
  sort?: SortKey;
  isNumber?: boolean;
  text: (row: JobRow) => string;
  hint?: (row: JobRow) => string | null;
  href?: (row: JobRow) => string | null;
  /** Replaces `text` in columns that show the row's footprint. */
  measured?: (row: Measured | undefined) => { text: string; shares: (number | null)[] };
}

function ofFootprint(label: string, sort: SortKey, metrics: string[], figure: "mean" | "max", width = 146): JobColumn {
  return { label, width, sort, isNumber: true, text: () => "", measured: (row) => figureOf(row, metrics, figure) };
}

const columns = {
  pick: { label: "Pick", width: 52, text: () => "" },
  job: {
    label: "Job",
    width: 104,
    sort: "job",
    text: (row) => row.job,
    hint: (row) => row.schedulerId,
    href: (row) => pageOf("jobs", row.jobId),
  },
  task: {
    label: "Task",
    width: 190,
    grows: true,
    sort: "task",
    text: (row) => row.task,
    href: (row) => pageOf("tasks", row.taskId),
  },
  user: { label: "User", width: 88, sort: "user", text: (row) => row.user },
  retry: { label: "Retry", width: 62, sort: "retry", isNumber: true, text: (row) => String(row.retry) },
  state: { label: "State", width: 150, sort: "state", text: (row) => row.state },
  exit: { label: "Exit code", width: 86, sort: "exitCode", isNumber: true, text: exit, hint: (row) => row.meaning },
  submitted: { label: "Submitted", width: 112, sort: "submitted", text: (row) => when(row.submitted) },
  started: { label: "Started", width: 112, sort: "started", text: (row) => when(row.started) },
  ended: { label: "Finished", width: 112, sort: "ended", text: (row) => when(row.ended) },
  wall: {
    label: "Wall time",
    width: 98,
    sort: "wallSeconds",
    isNumber: true,
    text: (row) => duration(row.wallSeconds),
  },
  efficiency: {
    label: "CPU eff.",
    width: 78,
    sort: "cpuEfficiency",
    isNumber: true,
    text: (row) => percent(row.cpuEfficiency),
  },
  memory: { label: "Memory", width: 84, sort: "memoryBytes", isNumber: true, text: (row) => bytes(row.memoryBytes) },
  cpus: { label: "Cores", width: 60, isNumber: true, text: (row) => count(row.cpus) },
  gpus: { label: "GPUs", width: 60, isNumber: true, text: (row) => count(row.gpus) },
  expected: { label: "Expected start", width: 120, text: (row) => when(row.expectedStart) },
  busy: ofFootprint("CPU on a node", "busyCpus", ["job_cpus", "cpu_used"], "mean", 152),
  measuredMemory: ofFootprint("Peak memory", "measuredMemoryBytes", ["job_memory", "memory_used"], "max"),
  gpuUsed: ofFootprint("GPU utilization", "gpuUsed", ["gpu_used"], "mean", 128),
  smActive: ofFootprint("SMs", "gpuSmActive", ["gpu_sm_active"], "mean", 68),
  flops: ofFootprint("FLOP/s", "flops", ["flops"], "mean", 114),
  energy: {
    label: "Energy",
    width: 98,
    sort: "energyJoules",
    isNumber: true,
    text: () => "",
    measured: energyOf,
  },
  tags: {
    label: "Tags",
    width: 70,
    grows: true,
    text: () => "",
    measured: (row) => ({ text: row?.tags.join(", ") ?? "", shares: [] }),
  },
  site: {
    label: "Site",
    width: 124,
    sort: "site",
    text: (row) => row.site ?? UNKNOWN,
    hint: (row) => row.host,
    href: (row) => row.site && pageOf("sites", row.site),
  },
  why: {
    label: "Why it waits",
    width: 400,
    grows: true,
    text: (row) => sentence(row.waitsBecause ?? row.meaning ?? UNKNOWN),
  },
  logs: { label: "Logs", width: 112, grows: true, text: () => UNKNOWN },
} satisfies Record<string, JobColumn>;

export type ColumnName = keyof typeof columns;
export const COLUMNS: Record<ColumnName, JobColumn> = columns;

const EXPORTED = [
  "task",
  "job",
  "schedulerId",
  "name",
  "user",
  "retry",
  "state",
  "stale",
  "exitCode",
  "signal",
  "submitted",
  "started",
  "ended",
  "wallSeconds",
  "cpuEfficiency",
  "memoryBytes",
  "cpus",
  "gpus",
  "site",
  "host",
  "meaning",
  "waitsBecause",
] as const;

/** Downloads all matching rows as a CSV, fetching them page by page. */
export async function exportRows(
  question: Question,
  progress: (rows: number) => void,
  signal: AbortSignal,
): Promise<void> {
  const lines: Cell[][] = [[...EXPORTED]];
  for (let after: string | null = null, hasMore = true; hasMore;) {
    const page = await fetchRows(question, { first: 4000, skip: 0, after }, signal);
    lines.push(...page.nodes.map((row) => EXPORTED.map((name) => row[name])));
    ({ endCursor: after, hasNextPage: hasMore } = page.pageInfo);
    progress(lines.length - 1);
  }
  downloadCsv("jobs", lines);
}
