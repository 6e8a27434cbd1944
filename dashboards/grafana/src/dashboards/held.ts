import { countBars } from "../shared/charts.js";
import {
  HOST,
  JOB_KEYS,
  LATEST,
  NONE,
  SITE,
  SITE_IN_RANGE,
  TASKS,
  TASK_KEYS,
  USERS,
  code,
  counted,
} from "../shared/columns.js";
import { dashboard } from "../shared/dashboard.js";
import { SAME_PERIOD, toWebApp } from "../shared/links.js";
import { min } from "../shared/metrics.js";
import { AGO, CODE } from "../shared/panel.js";
import { TIME, narrowed, type Source } from "../shared/query.js";
import { COLOURS } from "../shared/states.js";
import { documentTable, groupTable, type FieldColumn, type MetricColumn } from "../shared/tables.js";
import { tile } from "../shared/tile.js";
import { isAmong, someOf } from "../shared/variables.js";

const holds: Source = { index: "holds", where: [isAmong("user"), isAmong("task"), isAmong("site")] };
const active = narrowed(holds, "is_active_hold:true");
const cause: FieldColumn = { field: "hold_meaning", title: "Cause", width: 300 };
const oldest: MetricColumn = { title: "Oldest", metric: min(TIME), format: AGO, width: 130 };
const heldJobs = counted("Jobs");
const holdCount = counted("Holds");

export const held = dashboard("held", {
  about: "Which jobs are held, and why? Released holds are kept too.",
  range: "7d",
  refresh: "1m",
  variables: [
    someOf("user", { index: "jobs", where: [] }),
    someOf("task", { index: "holds", where: [isAmong("user")] }),
    someOf("site", { index: "holds", where: [] }),
  ],
  webApp: toWebApp("Holds and advice in gridscope", "/holds", SAME_PERIOD),
  rows: [
    {
      height: 4,
      panels: [
        tile({
          title: "Held now",
          about: "Holds that still last.",
          source: active,
          allTime: true,
          colour: COLOURS.held,
        }),
        tile({
          title: "Tasks with held jobs",
          about: "Tasks with a hold that still lasts.",
          source: active,
          allTime: true,
          metric: TASKS.metric,
        }),
        tile({
          title: "Oldest hold",
          about: "When the oldest hold that still lasts began.",
          source: active,
          allTime: true,
          metric: oldest.metric,
          format: AGO,
        }),
        tile({
          title: "Holds in range",
          about: "Holds that began in the time range, also those that are over. A job can be held many times.",
          source: holds,
        }),
      ],
    },
    {
      height: 8,
      panels: [
        groupTable({
          title: "Held now: causes",
          about: "Holds that still last. The code is HTCondor's HoldReasonCode.",
          source: active,
          allTime: true,
          keys: [cause, code("hold_code", "Code")],
          top: 30,
          by: heldJobs,
          columns: [heldJobs, TASKS, oldest],
        }),
        groupTable({
          title: "Held now: tasks",
          about: "Holds that still last, with a row for each cause in a task.",
          source: active,
          allTime: true,
          keys: [...TASK_KEYS, cause],
          top: 50,
          by: heldJobs,
          columns: [heldJobs],
        }),
      ],
    },
    {
      height: 8,
      panels: [
        countBars({
          title: "New holds by cause",
          about: "Holds at the time when they began, also those that are over.",
          source: holds,
          field: "hold_meaning",
          top: 8,
          missing: NONE,
        }),
        groupTable({
          title: "Machines",
          about:
            "Holds that began in the time range on a known machine. Many users on one machine point to the machine.",
          source: narrowed(holds, "_exists_:host"),
          keys: [HOST, { ...SITE_IN_RANGE, missing: NONE }],
          top: 20,
          by: holdCount,
          columns: [holdCount, USERS, LATEST],
        }),
      ],
    },
    {
      height: 12,
      panels: [
        documentTable({
          title: "In the scheduler's words",
          about: "Holds that began in the time range, also those that are over.",
          source: holds,
          latest: 200,
          columns: [
            { field: TIME, title: "Began", format: AGO, width: 130 },
            {
              field: "is_active_hold",
              title: "Hold",
              width: 90,
              values: { true: { text: "lasts", color: COLOURS.held }, false: { text: "over" } },
            },
            ...TASK_KEYS,
            ...JOB_KEYS,
            SITE,
            { field: "hold_code", title: "Code", format: CODE, width: 70 },
            { field: "hold_subcode", title: "Subcode", format: CODE, width: 90 },
            { field: "hold_reason", title: "Reason", width: 700 },
          ],
        }),
      ],
    },
  ],
});
