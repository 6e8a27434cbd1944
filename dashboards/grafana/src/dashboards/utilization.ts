import { hourlyBars } from "../shared/charts.js";
import { CORE_HOURS, CPU_EFFICIENCY, NONE, SITE_IN_RANGE, USER, USERS, WASTED } from "../shared/columns.js";
import { EFFICIENCY_ABOUT, capacityChart, efficiencyTile } from "../shared/common-panels.js";
import { dashboard } from "../shared/dashboard.js";
import { SAME_PERIOD, toWebApp } from "../shared/links.js";
import { COUNT, WASTED_SHARE, mean, ofSums, sum } from "../shared/metrics.js";
import { HOURS, SHARE } from "../shared/panel.js";
import { narrowed, type Source } from "../shared/query.js";
import { COLOURS } from "../shared/states.js";
import { groupTable, type FieldColumn, type MetricColumn } from "../shared/tables.js";
import { tile } from "../shared/tile.js";
import { isAmong, someOf } from "../shared/variables.js";

const FILTERS = ["site", "vo", "group", "project", "user"] as const;
const WHOLE_HOURS = "It counts the finished hours that begin in the time range.";
const WASTE =
  "Wasted hours are those of attempts that failed, or were evicted, held or removed, less what checkpoints saved.";
const SITE_ALONE = "Of the variables, only Site applies.";

const usage: Source = { index: "usage", where: FILTERS.map(isAmong) };
const capacity: Source = { index: "capacity", where: [isAmong("site")] };
const gpuHours: MetricColumn = { title: "GPU-hours", metric: sum("gpu_hours"), format: HOURS };
const cores: MetricColumn = { title: "Cores", metric: mean("cpus") };
const wastedStates = "state:(failed OR retrying OR evicted OR held OR cancelled)";

const useBy = (title: string, key: FieldColumn, top: number, note = "") =>
  groupTable({
    title,
    about: `${WHOLE_HOURS} ${WASTE} CPU efficiency is ${EFFICIENCY_ABOUT} ${note}`.trim(),
    source: usage,
    keys: [{ ...key, missing: NONE }],
    top,
    by: CORE_HOURS,
    columns: [CORE_HOURS, WASTED, CPU_EFFICIENCY, gpuHours],
  });

export const utilization = dashboard("utilization", {
  about:
    "How much was used and how much wasted, by site, group and person? It counts only the usage that the data source may see.",
  range: "30d",
  refresh: "1h",
  variables: FILTERS.map((name) => someOf(name, { index: "usage", where: [] })),
  webApp: toWebApp("Usage and pledges in gridscope", "/usage", SAME_PERIOD),
  rows: [
    {
      height: 4,
      panels: [
        tile({
          title: "Core-hours",
          about: `Claimed cores times time. ${WHOLE_HOURS}`,
          source: usage,
          metric: ofSums("core_hours"),
        }),
        tile({
          title: "Wasted core-hours",
          about: `${WASTE} ${WHOLE_HOURS}`,
          source: usage,
          metric: ofSums("wasted_core_hours"),
        }),
        tile({
          title: "Wasted",
          about: `Wasted core-hours over all core-hours. ${WASTE}`,
          source: usage,
          metric: WASTED_SHARE,
          format: SHARE,
        }),
        efficiencyTile(usage),
        tile({
          title: "Pilots' core-hours",
          about:
            "The other figures count a pilot only in the hours in which no payload of its VO is on record at its site.",
          source: narrowed(usage, "role:pilot"),
          metric: ofSums("core_hours"),
        }),
        tile({
          title: "GPU-hours",
          about: `Claimed GPUs times time. ${WHOLE_HOURS}`,
          source: usage,
          metric: ofSums("gpu_hours"),
        }),
        tile({ title: "Users", about: "Account names that claimed anything.", source: usage, metric: USERS.metric }),
      ],
    },
    {
      height: 9,
      panels: [
        hourlyBars({
          title: "Claimed cores by outcome",
          about: `Hourly means, by what has become of the attempts by now.`,
          source: usage,
          of: "claimed_cpus",
          parts: [
            { title: "Succeeded", query: "state:succeeded", colour: COLOURS.succeeded },
            { title: "Under way", query: "state:(pending OR running OR transferring)", colour: COLOURS.running },
            { title: "Failed, evicted or removed", query: wastedStates, colour: COLOURS.failed },
            { title: "Unknown", query: "state:unknown", colour: COLOURS.unknown },
          ],
        }),
        capacityChart(capacity, "cpus").title("Cores claimed, against capacity (all users)"),
      ],
    },
    {
      height: 10,
      panels: [
        useBy("Sites", SITE_IN_RANGE, 200),
        useBy("Users", USER, 50, "One name at two origins may be two people."),
      ],
    },
    {
      height: 8,
      panels: [
        useBy("Groups", { field: "group", title: "Group" }, 50),
        useBy("Projects", { field: "project", title: "Project" }, 50),
      ],
    },
    {
      height: 9,
      panels: [
        hourlyBars({
          title: "Claimed cores by site",
          about: "Hourly means, of the sites with the most core-hours.",
          source: usage,
          of: "claimed_cpus",
          field: "site",
          top: 7,
          missing: NONE,
        }),
        hourlyBars({
          title: "Claimed cores by user",
          about: "Hourly means, of the users with the most core-hours.",
          source: usage,
          of: "claimed_cpus",
          field: "user",
          top: 7,
          missing: NONE,
        }),
      ],
    },
    {
      height: 9,
      panels: [
        groupTable({
          title: "Occupancy",
          about: `Mean capacity, and the share of it that anyone claimed, in the hours that have a reading. ${SITE_ALONE}`,
          source: narrowed(capacity, "_exists_:claimed_cpus"),
          keys: [{ ...SITE_IN_RANGE, missing: NONE }],
          top: 200,
          by: cores,
          columns: [
            cores,
            { title: "Cores occupied", metric: ofSums("claimed_cpus / cpus"), format: SHARE, bar: COLOURS.running },
            { title: "GPUs", metric: mean("gpus") },
            { title: "GPUs occupied", metric: ofSums("claimed_gpus / gpus"), format: SHARE },
            { title: "Hours read", metric: COUNT },
          ],
        }),
        groupTable({
          title: "GPU users",
          about: `Claimed GPUs times time, whether or not they were busy. ${WHOLE_HOURS}`,
          source: narrowed(usage, "gpu_hours:>0"),
          keys: [USER],
          top: 20,
          by: gpuHours,
          split: { metric: gpuHours.metric, parts: [{ title: "Failed, evicted or removed", query: wastedStates }] },
          columns: [gpuHours],
        }),
      ],
    },
  ],
});
