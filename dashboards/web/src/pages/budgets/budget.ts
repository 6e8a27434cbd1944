// The query for budgets, their units, and who may change them.

import { gateway } from "../../api/client.svelte";
import { graphql, type ResultOf } from "../../api/graphql";
import { session } from "../../api/session.svelte";

export const BUDGETS = graphql(`
  query Budgets($projects: [String!]) {
    budgets(project: $projects) {
      project
      origin
      unit
      amount
      since
      until
      used
      left
      usedPerDay
      runsOut
      unbilledCoreHours
    }
  }
`);
export type Budget = ResultOf<typeof BUDGETS>["budgets"][number];

export const UNITS: Record<Budget["unit"], string> = {
  coreHours: "core-hours",
  gpuHours: "GPU-hours",
  billingHours: "billing-hours",
};

/** Returns the origins that have reported and whose budgets the user may change. */
export function editableOrigins(): string[] {
  const origins = new Set(gateway.freshness?.sources.map(({ origin }) => origin));
  return [...origins].filter((origin) => session.mayEdit(origin)).sort();
}
