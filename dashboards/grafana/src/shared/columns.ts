// Columns shared by several tables.

import { SAME_RANGE, cell, toDashboard, toWebApp } from "./links.js";
import { COUNT, EFFICIENCY, FAILURE_RATE, WASTED_SHARE, distinct, max, sum, type Metric } from "./metrics.js";
import { AGO, CODE, HOURS, SHARE, UNKNOWN } from "./panel.js";
import { TIME } from "./query.js";
import { COLOURS, FAILURE, type Part } from "./states.js";
import type { FieldColumn, MetricColumn } from "./tables.js";

export const NONE = "(none)";
/** The placeholder for a missing code. A numeric field needs a numeric placeholder. */
const NO_CODE = "-999999";

export function code(field: string, title: string): FieldColumn {
  return { field, title, format: CODE, missing: NO_CODE, values: { [NO_CODE]: { text: UNKNOWN } }, width: 90 };
}

export const USER: FieldColumn = {
  field: "user",
  title: "User",
  links: [toDashboard("my-tasks", `var-user=${cell("User")}`)],
};
export const HOST: FieldColumn = { field: "host", title: "Machine" };
export const SITE: FieldColumn = {
  field: "site",
  title: "Site",
  links: [toDashboard("site", `var-site=${cell("Site")}`)],
};
/** A site column whose link keeps the time range, for tables that are filtered by that range. */
export const SITE_IN_RANGE: FieldColumn = {
  ...SITE,
  links: [toDashboard("site", `var-site=${cell("Site")}`, SAME_RANGE)],
};

/** The key columns of a task. The hidden id distinguishes tasks with the same name. */
export const TASK_KEYS: [FieldColumn, FieldColumn, FieldColumn] = [
  { field: "task_id", title: "Task id", hidden: true },
  {
    field: "task",
    title: "Task",
    width: 320,
    links: [
      toDashboard("task", `var-user=${cell("User")}`, `var-task=${cell("Task")}`, `var-task_id=${cell("Task id")}`),
      toWebApp("Causes and advice in gridscope", `/tasks/${cell("Task id")}`),
    ],
  },
  USER,
];

export const JOB_KEYS: FieldColumn[] = [
  { field: "job_id", title: "Job id", hidden: true },
  { field: "job", title: "Job", width: 100, links: [toWebApp("The job in gridscope", `/jobs/${cell("Job id")}`)] },
];

export const STATE: FieldColumn = {
  field: "state",
  title: "State",
  width: 110,
  values: Object.fromEntries(Object.entries(COLOURS).map(([state, color]) => [state, { color }])),
};

export function counted(title: string): MetricColumn {
  return { title, metric: COUNT };
}

export const USERS: MetricColumn = { title: "Users", metric: distinct("user") };
export const TASKS: MetricColumn = { title: "Tasks", metric: distinct("task_id") };
export const LATEST: MetricColumn = { title: "Latest", metric: max(TIME), format: AGO, width: 130 };
export const SUCCESSES: MetricColumn = { title: "Successes", metric: sum("succeeded") };
export const FAILURES: MetricColumn = { title: "Failures", metric: sum("failed") };
/** The failure rate. Its colour is neutral, since one user's broken task can raise the rate of any site or machine. */
export const FAILED_SHARE: MetricColumn = {
  title: "Failure rate",
  metric: FAILURE_RATE,
  format: SHARE,
  bar: COLOURS.pending,
};
export const CPU_EFFICIENCY: MetricColumn = { title: "CPU efficiency", metric: EFFICIENCY, format: SHARE };
export const CORE_HOURS: MetricColumn = { title: "Core-hours", metric: sum("core_hours"), format: HOURS };
export const WASTED: MetricColumn = { title: "Wasted", metric: WASTED_SHARE, format: SHARE };

/** Counts all users and users with failures, to show whether failures affect one user or many. */
export const WHO_FAILED: { metric: Metric; parts: Part[] } = {
  metric: distinct("user"),
  parts: [
    { title: "Users", query: "*" },
    { title: "Users with failures", query: FAILURE },
  ],
};
