// The footprint columns of the jobs table. Footprints are fetched only for visible rows, because a running job's
// footprint is computed on request.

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

/**
 * Returns a statistic of the first of `metrics` that is not shared with other jobs, and that metric's time series as
 * fractions of its limit.
 */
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

/** Formats a job's energy. Without `node_power` only some components were measured, so the value is a lower bound. */
export function energyOf(row: Measured | undefined): { text: string; shares: [] } {
  const joules = row?.energyJoules ?? row?.footprint?.energyJoules ?? null;
  const isPart =
    joules !== null && joules === row?.footprint?.energyJoules && !row.footprint.energyFrom.includes("node_power");
  return { text: `${isPart ? "≥ " : ""}${quantity(joules && joules / 3600, "Wh")}`, shares: [] };
}
