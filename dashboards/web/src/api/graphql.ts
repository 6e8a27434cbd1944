// Query types come from the gateway's exported schema. `npm run check` generates them in graphql-env.d.ts.

import { initGraphQLTada } from "gql.tada";
import type { introspection } from "./graphql-env.d.ts";

export type { ResultOf, VariablesOf } from "gql.tada";

export const graphql = initGraphQLTada<{
  introspection: introspection;
  scalars: { Time: string; ID: string; Numbers: (number | null)[] };
  disableMasking: true;
}>();

export type JobFilter = ReturnType<typeof graphql.scalar<"JobFilter">>;
export type State = ReturnType<typeof graphql.scalar<"State">>;
export type GroupBy = ReturnType<typeof graphql.scalar<"GroupBy">>;
export type SortKey = ReturnType<typeof graphql.scalar<"SortKey">>;
export type Measure = ReturnType<typeof graphql.scalar<"Measure">>;
