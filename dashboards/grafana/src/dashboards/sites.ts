import { countBars } from "../shared/charts.js";
import {
  CPU_EFFICIENCY,
  FAILED_SHARE,
  FAILURES,
  HOST,
  LATEST,
  NONE,
  SITE,
  SITE_IN_RANGE,
  TASKS,
  USERS,
  WHO_FAILED,
  counted,
} from "../shared/columns.js";
import { NO_PROBES } from "../shared/common-panels.js";
import { dashboard } from "../shared/dashboard.js";
import { FAILED_ATTEMPTS, SAME_PERIOD, SAME_RANGE, cell, toDashboard, toWebApp } from "../shared/links.js";
import { sum } from "../shared/metrics.js";
import { narrowed, type Source } from "../shared/query.js";
import { DECIDED, FAILURE, ON_A_MACHINE, ONE_LEVEL } from "../shared/states.js";
import { groupTable } from "../shared/tables.js";
import { isAmong, someOf } from "../shared/variables.js";

const MAX_SITES = 500;
const where = [isAmong("vo"), "_exists_:site", ONE_LEVEL];
const attempts: Source = { index: "attempts", where };
const failures = narrowed(attempts, FAILURE);
const failureCount = counted("Failures");
const running = counted("Jobs");

export const sites = dashboard("sites", {
  about: "Where do jobs fail, and for how many people? It counts only the attempts that the data source may see.",
  range: "24h",
  refresh: "5m",
  variables: [someOf("vo", { index: "attempts", where: [] })],
  webApp: toWebApp("Verdicts in gridscope", "/sites"),
  rows: [
    {
      height: 16,
      panels: [
        groupTable({
          title: "Sites",
          about:
            "Attempts that succeeded or failed in the time range. The failure rate is no verdict, and so has no colour: it includes users' own bugs, and says little after a few attempts. " +
            `Suspect a site when most of its users have failures, and follow its link for gridscope's verdict, which allows for both. A site where nothing ended has no row. ${NO_PROBES}`,
          source: narrowed(attempts, DECIDED),
          keys: [
            {
              ...SITE,
              links: [
                toDashboard("site", `var-site=${cell("Site")}`, SAME_RANGE),
                toWebApp("Its verdict in gridscope", `/sites/${cell("Site")}`, SAME_PERIOD),
              ],
            },
          ],
          top: MAX_SITES,
          by: FAILURES,
          split: WHO_FAILED,
          columns: [
            counted("Attempts"),
            {
              ...FAILURES,
              links: [
                toWebApp(
                  "These failures in gridscope, of all VOs",
                  "/jobs",
                  `site=${cell("Site")}`,
                  FAILED_ATTEMPTS,
                  SAME_PERIOD,
                ),
              ],
            },
            FAILED_SHARE,
            CPU_EFFICIENCY,
            { ...LATEST, title: "Last ended" },
          ],
        }),
      ],
    },
    {
      height: 9,
      panels: [
        countBars({
          title: "Failures by site",
          about: `Failed attempts, at the time when they ended. ${NO_PROBES}`,
          source: failures,
          field: "site",
          top: 8,
          missing: NONE,
        }),
        groupTable({
          title: "Machines",
          about: `Failed attempts in the time range. Many users on one machine point to the machine. ${NO_PROBES}`,
          source: narrowed(failures, "_exists_:host"),
          keys: [HOST, SITE_IN_RANGE],
          top: 20,
          by: failureCount,
          columns: [failureCount, USERS, TASKS, LATEST],
        }),
      ],
    },
    {
      height: 10,
      panels: [
        groupTable({
          title: "Running now",
          about:
            "Jobs that run or transfer their files, as last reported. Those of a silent agent stay here. A job that waits has no site.",
          source: { index: "jobs", where: [...where, ON_A_MACHINE] },
          allTime: true,
          keys: [SITE],
          top: MAX_SITES,
          by: running,
          columns: [running, { title: "Cores", metric: sum("cpus") }, USERS, { ...LATEST, title: "Last change" }],
        }),
      ],
    },
  ],
});
