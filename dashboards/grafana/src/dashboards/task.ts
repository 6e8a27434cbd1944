import {
  CPU_EFFICIENCY,
  FAILED_SHARE,
  FAILURES,
  HOST,
  JOB_KEYS,
  SITE,
  STATE,
  SUCCESSES,
  counted,
} from "../shared/columns.js";
import { NO_PROBES, efficiencyTile, exitTable, outcomeChart, stateTiles } from "../shared/common-panels.js";
import { dashboard } from "../shared/dashboard.js";
import { FAILED_ATTEMPTS, cell, chosen, toWebApp } from "../shared/links.js";
import { distinct, max, mean, ofSums, type Metric } from "../shared/metrics.js";
import { AGO, BYTES, CODE, HOURS, SECONDS, type Format } from "../shared/panel.js";
import { TIME, narrowed, type Source } from "../shared/query.js";
import { DECIDED, PROGRESS, WORK } from "../shared/states.js";
import { documentTable, groupTable } from "../shared/tables.js";
import { tile } from "../shared/tile.js";
import { is, isAmong, oneOf, someOf } from "../shared/variables.js";

const where = [is("task_id")];
const jobs: Source = { index: "jobs", where };
const attempts: Source = { index: "attempts", where };
const work = narrowed(attempts, WORK);
const ended = counted("Attempts");

const figure = (title: string, about: string, metric: Metric, format: Format, ...only: string[]) =>
  tile({ title, about: `${about} ${NO_PROBES}`, source: narrowed(work, ...only), metric, format, allTime: true });

export const task = dashboard("task", {
  about: "How far is one task, where and how did its jobs fail, and did they ask for the right resources?",
  range: "30d",
  refresh: "1m",
  variables: [
    someOf("user", { index: "jobs", where: [] }),
    oneOf("task", { index: "jobs", where: [isAmong("user")] }),
    oneOf("task_id", { index: "jobs", where: [isAmong("user"), is("task")] }).description(
      "Tells tasks of one name apart.",
    ),
  ],
  webApp: toWebApp("Causes and advice in gridscope", `/tasks/${chosen("task_id")}`),
  rows: [
    { height: 4, panels: stateTiles(jobs, PROGRESS) },
    {
      height: 4,
      panels: [
        efficiencyTile(work, true),
        figure(
          "Core-hours",
          "Claimed cores times wall time, of all ended attempts.",
          ofSums("core_hours"),
          HOURS,
          "_exists_:core_hours",
        ),
        figure(
          "Mean wait",
          "How long the attempts that have started waited for a machine.",
          mean("wait_seconds"),
          SECONDS,
        ),
        figure("Longest run", "The longest wall time of an ended attempt.", max("wall_seconds"), SECONDS),
        figure("Time requested", "The most wall time that an attempt asked for.", max("request_wall_seconds"), SECONDS),
        figure("Peak memory", "The most memory that an attempt used.", max("memory_bytes"), BYTES),
        figure("Memory requested", "The most memory that an attempt asked for.", max("request_memory_bytes"), BYTES),
      ],
    },
    {
      height: 8,
      panels: [
        exitTable(attempts, [{ title: "Sites", metric: distinct("site") }], true),
        groupTable({
          title: "Results by site",
          about: `Attempts that succeeded or failed at a known site. Failures at every site point to the task, and at one site to that site. ${NO_PROBES}`,
          source: narrowed(attempts, DECIDED, "_exists_:site"),
          allTime: true,
          keys: [SITE],
          top: 100,
          by: ended,
          columns: [
            ended,
            SUCCESSES,
            {
              ...FAILURES,
              links: [
                toWebApp(
                  "These failures in gridscope",
                  "/jobs",
                  `task=${chosen("task_id")}`,
                  `site=${cell("Site")}`,
                  FAILED_ATTEMPTS,
                ),
              ],
            },
            FAILED_SHARE,
            CPU_EFFICIENCY,
          ],
        }),
      ],
    },
    { height: 8, panels: [outcomeChart(attempts)] },
    {
      height: 12,
      panels: [
        documentTable({
          title: "Jobs",
          about: `The last attempts of the jobs that changed last. ${NO_PROBES}`,
          source: narrowed(jobs, WORK),
          allTime: true,
          latest: 200,
          columns: [
            ...JOB_KEYS,
            STATE,
            { field: "retry", title: "Retry", format: CODE },
            SITE,
            HOST,
            { field: "exit_code", title: "Exit code", format: CODE },
            { field: "exit_meaning", title: "Meaning", width: 280 },
            { field: "wall_seconds", title: "Wall time", format: SECONDS },
            { field: "memory_bytes", title: "Peak memory", format: BYTES },
            { field: "cpu_efficiency_percent", title: "CPU efficiency", format: { unit: "percent", decimals: 1 } },
            { field: TIME, title: "Last change", format: AGO },
          ],
        }).links([toWebApp("All its jobs in gridscope", "/jobs", `task=${chosen("task_id")}`)]),
      ],
    },
  ],
});
