// Dashboard variables, each named after its column, and the clauses that apply them.

import { QueryVariableBuilder, VariableRefresh } from "@grafana/grafana-foundation-sdk/dashboard";
import { dataSource, lucene, type Source } from "./query.js";

const LABELS = {
  user: "User",
  task: "Task",
  task_id: "Task id",
  site: "Site",
  vo: "VO",
  group: "Group",
  project: "Project",
  host: "Node",
};
export type Variable = keyof typeof LABELS;

const MAX_CHOICES = 5000;

/** The filter clause for a `oneOf` variable. The quotes keep the query valid when the variable has no options. */
export function is(name: Variable): string {
  return `${name}:"\${${name}}"`;
}

/** The filter clause for a `someOf` variable. The parentheses enclose the OR in the variable's "All" value. */
export function isAmong(name: Variable): string {
  return `(${name}:\${${name}})`;
}

export function oneOf(name: Variable, { index, where }: Source): QueryVariableBuilder {
  const query = JSON.stringify({ find: "terms", field: name, query: lucene(where), size: MAX_CHOICES });
  return (
    new QueryVariableBuilder(name)
      .label(LABELS[name])
      .description(`Lists up to ${MAX_CHOICES} from the time range that the page was loaded with. Type any other.`)
      .datasource(dataSource(index))
      .query(query)
      .definition(query)
      .allowCustomValue(true)
      // Refreshing on time range changes would replace the selected value whenever a zoom excludes it.
      .refresh(VariableRefresh.OnDashboardLoad)
  );
}

export function someOf(name: Variable, source: Source): QueryVariableBuilder {
  return (
    oneOf(name, source)
      .multi(true)
      .includeAll(true)
      // `site:*` alone would drop the documents that have no site.
      .allValue("* OR *:*")
      .current({ text: ["All"], value: ["$__all"] })
  );
}
