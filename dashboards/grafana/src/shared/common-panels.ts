// Panels shared by several dashboards. Each dashboard passes in its own source.

import { countBars, hourlyLines } from "./charts.js";
import { LATEST, code, counted } from "./columns.js";
import { EFFICIENCY } from "./metrics.js";
import { SHARE, type PanelBuilder } from "./panel.js";
import { narrowed, type Source } from "./query.js";
import { COLOURS, FAILURE, OUTCOMES, WORK, type Part } from "./states.js";
import { groupTable, type MetricColumn } from "./tables.js";
import { tile } from "./tile.js";

export const NO_PROBES = "CRAB's probes are left out.";
export const EFFICIENCY_ABOUT =
  "CPU time over claimed core time, each summed over the ended attempts that report their CPU time.";

export function stateTiles(jobs: Source, parts: Part[], suffix = ""): PanelBuilder[] {
  return parts.map(({ title, query, colour, about }) =>
    tile({
      title: title + suffix,
      about: `${about} ${NO_PROBES}`,
      source: narrowed(jobs, WORK, query),
      colour,
      allTime: true,
    }),
  );
}

export function efficiencyTile(source: Source, allTime = false): PanelBuilder {
  return tile({ title: "CPU efficiency", about: EFFICIENCY_ABOUT, source, metric: EFFICIENCY, format: SHARE, allTime });
}

export function outcomeChart(attempts: Source): PanelBuilder {
  return countBars({
    title: "Attempts by outcome",
    about: `Every retry counts, at the time when it ended. ${NO_PROBES}`,
    source: narrowed(attempts, WORK),
    parts: OUTCOMES,
  });
}

export function exitTable(attempts: Source, spread: MetricColumn[], allTime = false): PanelBuilder {
  const failures = counted("Failures");
  return groupTable({
    title: "Why attempts failed",
    about: `Failed attempts by exit code, also those that were retried. ${NO_PROBES}`,
    source: narrowed(attempts, FAILURE),
    allTime,
    keys: [
      { field: "exit_meaning", title: "Meaning", missing: "no known exit code or signal", width: 300 },
      code("exit_code", "Exit code"),
    ],
    top: 20,
    by: failures,
    columns: [failures, ...spread, LATEST],
  });
}

export function capacityChart(capacity: Source, what: "cpus" | "gpus"): PanelBuilder {
  return hourlyLines({
    title: `${what === "cpus" ? "Cores" : "GPUs"} claimed, against capacity`,
    about:
      "Hourly means of what the sites' agents saw, whoever claimed it. Unavailable ones were draining, or kept for a machine's owner. A site whose agent is silent is missing from those hours.",
    source: capacity,
    lines: [
      { title: "All", of: what, colour: COLOURS.pending },
      { title: "Claimed", of: `claimed_${what}`, colour: COLOURS.running },
      { title: "Unavailable", of: `unavailable_${what}`, colour: COLOURS.held },
    ],
  });
}
