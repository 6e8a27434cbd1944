// What a list of jobs shows of their footprints. They are fetched only for the rows in view, as a running job's is computed when asked.

import { graphql, type ResultOf } from "../api/graphql";
import { quantity } from "../view/format";

export const FOOTPRINTS = graphql(`
  query Footprints($jobs: [String!]!) {
    attempts(filter: { jobId: $jobs }, first: 300) {
      nodes {
        jobId
        retry
        tags
        cpus
        energyJoules
        footprint(liveUpToNodes: 64) {
          hosts
          energyJoules
          energyFrom
          metrics {
            metric
            unit
            mean
            max
            limit
            shared
            outline
          }
        }
      }
    }
  }
`);
export type Measured = ResultOf<typeof FOOTPRINTS>["attempts"]["nodes"][number];

/** The figure of the first of `metrics` that is the job's own, and its course as shares of its limit. */
export function figureOf(
  row: Measured | undefined,
  metrics: string[],
  figure: "mean" | "max",
): { text: string; shares: (number | null)[] } {
  const found = metrics
    .map((name) => row?.footprint?.metrics.find(({ metric, shared }) => metric === name && !shared))
    .find(Boolean);
  if (!found) return { text: quantity(null, ""), shares: [] };
  const cores = found.metric === "job_cpus" ? (row?.cpus ?? 0) / (row?.footprint?.hosts ?? 1) : 0;
  const top = Math.max(found.max, found.limit ?? (found.unit === "%" ? 100 : cores)) || 1;
  return {
    text: quantity(found[figure], found.unit ?? ""),
    shares: found.outline.map((percent) => (percent === null ? null : (percent * found.max) / 100 / top)),
  };
}

/** Without the nodes' own power, only some parts were measured. */
export function energyOf(row: Measured | undefined): { text: string; shares: [] } {
  const joules = row?.energyJoules ?? row?.footprint?.energyJoules ?? null;
  const isPart =
    joules !== null && joules === row?.footprint?.energyJoules && !row.footprint.energyFrom.includes("node_power");
  return { text: `${isPart ? "≥ " : ""}${quantity(joules && joules / 3600, "Wh")}`, shares: [] };
}
