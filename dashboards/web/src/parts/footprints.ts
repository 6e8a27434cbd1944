// The footprint columns of the jobs table. Footprints are fetched only for visible rows, because a running job's
// footprint is computed on request.

import { ask } from "../api/client.svelte";
import { graphql, type ResultOf } from "../api/graphql";
import type { Cell } from "../view/download";
import { quantity } from "../view/format";

const FOOTPRINTS = graphql(`
  query Footprints($jobs: [String!]!, $after: String) {
    attempts(filter: { jobId: $jobs }, first: 1000, after: $after) {
      pageInfo {
        hasNextPage
        endCursor
      }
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

/** The content of a cell: its text, its value in the CSV, and the points of its sparkline. */
export interface MeasuredCell {
  text: string;
  value: Cell;
  shares: (number | null)[];
}

/** Fetches the footprints of all attempts of some jobs. Returns a function that looks up an attempt's footprint. */
export async function fetchFootprints(
  jobs: string[],
  signal: AbortSignal,
): Promise<(attempt: { jobId: string; retry: number }) => Measured | undefined> {
  const found = new Map<string, Measured>();
  for (let after: string | null = null, hasMore = jobs.length > 0; hasMore;) {
    const { attempts }: ResultOf<typeof FOOTPRINTS> = await ask(FOOTPRINTS, { jobs, after }, signal);
    for (const row of attempts.nodes) found.set(`${row.jobId} ${row.retry}`, row);
    ({ endCursor: after, hasNextPage: hasMore } = attempts.pageInfo);
  }
  return ({ jobId, retry }) => found.get(`${jobId} ${retry}`);
}

/**
 * Returns a statistic of the first of `metrics` that is not shared with other jobs, and that metric's time series as
 * fractions of its limit.
 */
export function figureOf(row: Measured | undefined, metrics: string[], figure: "mean" | "max"): MeasuredCell {
  const found = metrics
    .map((name) => row?.footprint?.metrics.find(({ metric, shared }) => metric === name && !shared))
    .find(Boolean);
  if (!found) return { text: quantity(null, ""), value: null, shares: [] };
  const cores = found.metric === "job_cpus" ? (row?.cpus ?? 0) / (row?.footprint?.hosts ?? 1) : 0;
  const top = Math.max(found.max, found.limit ?? (found.unit === "%" ? 100 : cores)) || 1;
  return {
    text: quantity(found[figure], found.unit ?? ""),
    value: found[figure],
    shares: found.outline.map((percent) => (percent === null ? null : (percent * found.max) / 100 / top)),
  };
}

/** Formats a job's energy. Without `node_power` only some components were measured, so the value is a lower bound. */
export function energyOf(row: Measured | undefined): MeasuredCell {
  const joules = row?.energyJoules ?? row?.footprint?.energyJoules ?? null;
  const isPart =
    joules !== null && joules === row?.footprint?.energyJoules && !row.footprint.energyFrom.includes("node_power");
  return {
    text: `${isPart ? "≥ " : ""}${quantity(joules && joules / 3600, "Wh")}`,
    value: joules && joules / 3600,
    shares: [],
  };
}
