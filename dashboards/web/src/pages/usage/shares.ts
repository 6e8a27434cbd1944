// The query for usage by group, and the table columns that name a group.

import { USAGE } from "../../api/fragments";
import { graphql, type ResultOf } from "../../api/graphql";
import { session } from "../../api/session.svelte";
import type { Column } from "../../parts/column";
import { behindTotal, within } from "../../view/filter";
import { GROUPINGS, type Grouping } from "../../view/groupings";
import type { Params } from "../../view/route.svelte";

export const GROUP_KEY = graphql(`
  fragment GroupKeyParts on GroupKey {
    site
    partition
    qos
    application
    project
    user
    group
    vo
  }
`);

export const SHARES = graphql(
  `
    query Shares($by: [GroupBy!]!, $filter: JobFilter!) {
      usage(by: $by, filter: $filter) {
        total {
          energyJoules
          unmeasuredCoreSeconds
          co2Grams
          joulesWithoutCo2
        }
        rows {
          key {
            ...GroupKeyParts
          }
          ...UsageParts
          billingSeconds
          unbilledCoreSeconds
          energyJoules
          unmeasuredCoreSeconds
          co2Grams
          joulesWithoutCo2
        }
      }
    }
  `,
  [GROUP_KEY, USAGE],
);
export type Shares = ResultOf<typeof SHARES>["usage"];
export type Share = Shares["rows"][number];

/** Returns a column for each grouping. Its cells link to what is behind the row, within `params`. */
export function keyColumns(by: readonly Grouping[], params: Params): Column<Share>[] {
  function href({ key }: Share): string | undefined {
    // The totals that a manager may see cannot be filtered by a missing value.
    if (session.seesOnlyTotals() && by.some((grouping) => key[grouping] === null)) return undefined;
    return behindTotal(within(params, Object.fromEntries(by.map((grouping) => [grouping, key[grouping]]))));
  }
  return by.map((grouping) => ({
    label: GROUPINGS[grouping],
    value: ({ key }) => key[grouping] ?? (grouping === "application" ? "not recognised" : "none"),
    href,
  }));
}
