import { CPU_EFFICIENCY, LATEST, TASKS, TASK_KEYS } from "../shared/columns.js";
import { NO_PROBES, efficiencyTile, exitTable, outcomeChart, stateTiles } from "../shared/common-panels.js";
import { dashboard } from "../shared/dashboard.js";
import { toWebApp } from "../shared/links.js";
import { COUNT } from "../shared/metrics.js";
import { narrowed, type Source } from "../shared/query.js";
import { COLOURS, PROGRESS, UNFINISHED, WORK } from "../shared/states.js";
import { groupTable } from "../shared/tables.js";
import { tile } from "../shared/tile.js";
import { isAmong, someOf } from "../shared/variables.js";

const where = [isAmong("user")];
const jobs: Source = { index: "jobs", where };
const attempts: Source = { index: "attempts", where };
const lastChange = { ...LATEST, title: "Last change" };

const ended = (title: string, state: "succeeded" | "failed") =>
  tile({
    title,
    about: `Jobs that ${state} for good in the time range. ${NO_PROBES}`,
    source: narrowed(jobs, WORK, `state:${state}`),
    colour: COLOURS[state],
  });

export const myTasks = dashboard("my-tasks", {
  about: "Are my jobs running, and which tasks need a look?",
  range: "7d",
  refresh: "1m",
  variables: [someOf("user", { index: "jobs", where: [] })],
  webApp: toWebApp("Tasks in gridscope", "/tasks"),
  rows: [
    {
      height: 4,
      panels: [
        ...stateTiles(jobs, UNFINISHED, " now"),
        ended("Succeeded in range", "succeeded"),
        ended("Failed in range", "failed"),
        efficiencyTile(narrowed(attempts, WORK)),
      ],
    },
    {
      height: 12,
      panels: [
        groupTable({
          title: "Tasks",
          about: `Each task's jobs by the state of their last attempts, and those attempts' efficiency. Jobs that have not been submitted yet are not counted. ${NO_PROBES}`,
          source: narrowed(jobs, WORK),
          allTime: true,
          keys: TASK_KEYS,
          top: 100,
          by: lastChange,
          split: { metric: COUNT, parts: PROGRESS },
          columns: [CPU_EFFICIENCY, lastChange],
        }),
      ],
    },
    { height: 9, panels: [outcomeChart(attempts), exitTable(attempts, [TASKS])] },
  ],
});
