import {
  CORE_HOURS,
  CPU_EFFICIENCY,
  FAILED_SHARE,
  FAILURES,
  HOST,
  NONE,
  SUCCESSES,
  TASKS,
  USER,
  USERS,
  WASTED,
  WHO_FAILED,
  counted,
} from "../shared/columns.js";
import { NO_PROBES, capacityChart, efficiencyTile, exitTable, outcomeChart } from "../shared/common-panels.js";
import { dashboard } from "../shared/dashboard.js";
import { FAILED_ATTEMPTS, SAME_PERIOD, cell, chosen, toWebApp } from "../shared/links.js";
import { FAILURE_RATE, ofSums, percentile, sum } from "../shared/metrics.js";
import { HOURS, SECONDS, SHARE } from "../shared/panel.js";
import { narrowed, type Source } from "../shared/query.js";
import { COLOURS, DECIDED, FAILURE, ON_A_MACHINE, ONE_LEVEL } from "../shared/states.js";
import { groupTable, type MetricColumn } from "../shared/tables.js";
import { tile } from "../shared/tile.js";
import { is, oneOf } from "../shared/variables.js";

const where = [is("site")];
const running: Source = { index: "jobs", where: [...where, ON_A_MACHINE, ONE_LEVEL] };
const attempts: Source = { index: "attempts", where: [...where, ONE_LEVEL] };
const capacity: Source = { index: "capacity", where };
const decided = narrowed(attempts, DECIDED);
const failures = narrowed(attempts, FAILURE);
const started = counted("Attempts");

const toFailures = (...params: string[]) =>
  toWebApp("These failures in gridscope", "/jobs", `site=${chosen("site")}`, ...params, FAILED_ATTEMPTS, SAME_PERIOD);
const failuresOf = (param: string, title: string): MetricColumn => ({
  ...FAILURES,
  links: [toFailures(`${param}=${cell(title)}`)],
});

export const site = dashboard("site", {
  about:
    "Is one site full and healthy, and which machine or user is behind its failures? It counts only the attempts that the data source may see.",
  range: "2d",
  refresh: "5m",
  variables: [oneOf("site", { index: "attempts", where: [] })],
  webApp: toWebApp("Its verdict in gridscope", `/sites/${chosen("site")}`, SAME_PERIOD),
  rows: [
    {
      height: 4,
      panels: [
        tile({
          title: "Running now",
          about: "Jobs that run or transfer their files, as last reported.",
          source: running,
          allTime: true,
          colour: COLOURS.running,
        }),
        tile({
          title: "Cores occupied",
          about: "Claimed cores over all cores, in the hours of the time range that have a reading.",
          source: narrowed(capacity, "_exists_:claimed_cpus"),
          metric: ofSums("claimed_cpus / cpus"),
          format: SHARE,
        }),
        tile({
          title: "Successes",
          about: `Attempts that succeeded in the time range. ${NO_PROBES}`,
          source: narrowed(decided, "succeeded:1"),
        }),
        tile({
          title: "Failures",
          about: `Attempts that failed in the time range, also those that were retried. ${NO_PROBES}`,
          source: failures,
          links: [toFailures()],
        }),
        tile({
          title: "Failure rate",
          about: `Failures over successes and failures. It is no verdict: it includes users' own bugs. ${NO_PROBES}`,
          source: decided,
          metric: FAILURE_RATE,
          format: SHARE,
        }),
        tile({
          title: "Users",
          about: "Accounts with an attempt that succeeded or failed in the time range.",
          source: decided,
          metric: USERS.metric,
        }),
        tile({
          title: "Users with failures",
          about: "Accounts with an attempt that failed in the time range.",
          source: failures,
          metric: USERS.metric,
        }),
        efficiencyTile(attempts),
      ],
    },
    { height: 8, panels: [outcomeChart(attempts), capacityChart(capacity, "cpus")] },
    {
      height: 9,
      panels: [
        groupTable({
          title: "Machines",
          about: `Attempts that succeeded or failed in the time range. A machine that fails nearly all of them, for several users, is broken. ${NO_PROBES}`,
          source: narrowed(decided, "_exists_:host"),
          keys: [{ ...HOST, width: 220 }],
          top: 20,
          by: FAILURES,
          split: WHO_FAILED,
          columns: [SUCCESSES, failuresOf("host", HOST.title), FAILED_SHARE],
        }),
        exitTable(attempts, [USERS]),
      ],
    },
    {
      height: 9,
      panels: [
        groupTable({
          title: "Results by user",
          about: `Attempts that succeeded or failed in the time range. ${NO_PROBES}`,
          source: decided,
          keys: [USER],
          top: 20,
          by: FAILURES,
          columns: [TASKS, SUCCESSES, failuresOf("user", USER.title), FAILED_SHARE],
        }),
        groupTable({
          title: "Use by user",
          about:
            "What was claimed in the finished hours of the time range. Wasted core-hours are those of attempts that failed, or were evicted, held or removed.",
          source: { index: "usage", where },
          keys: [USER],
          top: 20,
          by: CORE_HOURS,
          columns: [
            CORE_HOURS,
            WASTED,
            CPU_EFFICIENCY,
            { title: "GPU-hours", metric: sum("gpu_hours"), format: HOURS },
          ],
        }),
      ],
    },
    {
      height: 8,
      panels: [
        groupTable({
          title: "Queue wait by partition",
          about:
            "How long attempts waited before they started here, for those that last changed in the time range. Jobs that still wait are not counted. The percentiles are estimates.",
          source: narrowed(attempts, "_exists_:wait_seconds"),
          keys: [{ field: "partition", title: "Partition", missing: NONE }],
          top: 20,
          by: started,
          columns: [
            started,
            { title: "Median", metric: percentile("wait_seconds", 50), format: SECONDS },
            { title: "95th percentile", metric: percentile("wait_seconds", 95), format: SECONDS },
          ],
        }),
        capacityChart(capacity, "gpus"),
      ],
    },
  ],
});
