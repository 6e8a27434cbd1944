// The jobs table's columns.

import type { SortKey } from "../api/graphql";
import type { Cell } from "../view/download";
import { UNKNOWN, bytes, count, duration, exit, percent, sentence } from "../view/format";
import { pageOf } from "../view/route.svelte";
import { when } from "../view/time.svelte";
import { energyOf, figureOf, type Measured, type MeasuredCell } from "./footprints";
import type { JobRow } from "./job-rows";

export interface JobColumn {
  label: string;
  /** The minimum width, in pixels. */
  width: number;
  /** A larger width, for a table with any row that needs it. */
  wider?: { width: number; isNeeded: (row: JobRow) => boolean };
  grows?: boolean;
  sort?: SortKey;
  isNumber?: boolean;
  text: (row: JobRow) => string;
  /** The value in the CSV, if it differs from `text`. */
  value?: (row: JobRow) => Cell;
  /** The unit of the value in the CSV. */
  unit?: string;
  hint?: (row: JobRow) => string | null;
  href?: (row: JobRow) => string | null;
  /** Replaces `text` in columns that show the row's footprint. */
  measured?: (row: Measured | undefined) => MeasuredCell;
}

function ofTime(label: string, field: "submitted" | "started" | "ended"): JobColumn {
  const text = (row: JobRow): string => when(row[field]);
  const withYear = { width: 156, isNeeded: (row: JobRow) => /\d{4}/.test(text(row)) };
  return { label, width: 116, wider: withYear, sort: field, text, value: (row) => row[field] };
}

function ofFootprint(
  label: string,
  unit: string | undefined,
  sort: SortKey,
  metrics: string[],
  figure: "mean" | "max",
  width = 146,
): JobColumn {
  return {
    label,
    unit,
    width,
    sort,
    isNumber: true,
    text: () => "",
    measured: (row) => figureOf(row, metrics, figure),
  };
}

const columns = {
  pick: { label: "Pick", width: 52, text: () => "" },
  job: {
    label: "Job",
    width: 96,
    sort: "job",
    text: (row) => row.job,
    hint: (row) => row.schedulerId,
    href: (row) => pageOf("jobs", row.jobId, { retry: row.last ? null : row.retry }),
  },
  task: {
    label: "Task",
    width: 196,
    grows: true,
    sort: "task",
    text: (row) => row.task,
    href: (row) => pageOf("tasks", row.taskId),
  },
  user: { label: "User", width: 80, sort: "user", text: (row) => row.user },
  retry: { label: "Retry", width: 58, sort: "retry", isNumber: true, text: (row) => String(row.retry) },
  state: {
    label: "State",
    width: 124,
    wider: { width: 164, isNeeded: (row) => row.stale },
    sort: "state",
    text: (row) => row.state,
  },
  exit: {
    label: "Exit code",
    width: 84,
    sort: "exitCode",
    isNumber: true,
    text: exit,
    value: (row) => (row.exitCode !== null && row.alternativeExitCode === null ? row.exitCode : exit(row)),
    hint: (row) => row.meaning,
  },
  submitted: ofTime("Submitted", "submitted"),
  started: ofTime("Started", "started"),
  ended: ofTime("Finished", "ended"),
  wall: {
    label: "Wall time",
    width: 96,
    sort: "wallSeconds",
    isNumber: true,
    text: (row) => duration(row.wallSeconds),
    value: (row) => row.wallSeconds,
    unit: "seconds",
  },
  efficiency: {
    label: "CPU eff.",
    width: 78,
    sort: "cpuEfficiency",
    isNumber: true,
    text: (row) => percent(row.cpuEfficiency),
    value: (row) => row.cpuEfficiency,
  },
  memory: {
    label: "Memory",
    width: 84,
    sort: "memoryBytes",
    isNumber: true,
    text: (row) => bytes(row.memoryBytes),
    value: (row) => row.memoryBytes,
    unit: "bytes",
  },
  cpus: { label: "Cores", width: 60, isNumber: true, text: (row) => count(row.cpus), value: (row) => row.cpus },
  gpus: { label: "GPUs", width: 60, isNumber: true, text: (row) => count(row.gpus), value: (row) => row.gpus },
  expected: {
    label: "Expected start",
    width: 120,
    text: (row) => when(row.expectedStart),
    value: (row) => row.expectedStart,
  },
  busy: ofFootprint("CPU on a node", "cores", "busyCpus", ["job_cpus", "cpu_used"], "mean", 152),
  measuredMemory: ofFootprint("Peak memory", "bytes", "measuredMemoryBytes", ["job_memory", "memory_used"], "max"),
  gpuUsed: ofFootprint("GPU utilization", "%", "gpuUsed", ["gpu_used"], "mean", 128),
  smActive: ofFootprint("SMs", "%", "gpuSmActive", ["gpu_sm_active"], "mean", 68),
  flops: ofFootprint("FLOP/s", undefined, "flops", ["flops"], "mean", 114),
  energy: {
    label: "Energy",
    unit: "Wh",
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
    measured: (row) => ({ text: row?.tags.join(", ") ?? "", value: row?.tags.join(", "), shares: [] }),
  },
  site: {
    label: "Site",
    width: 112,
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
  logs: {
    label: "Logs",
    width: 112,
    grows: true,
    text: () => UNKNOWN,
    value: (row) => row.logs.flatMap(({ url }) => url ?? []).join(" "),
  },
} satisfies Record<string, JobColumn>;

export type ColumnName = keyof typeof columns;
export const COLUMNS: Record<ColumnName, JobColumn> = columns;

export function widthOf({ width, wider }: JobColumn, rows: JobRow[]): number {
  return wider && rows.some(wider.isNeeded) ? wider.width : width;
}
