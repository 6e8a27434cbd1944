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

const MOST_CHOICES = 5000;

/** For a variable made by `oneOf`. The quotes keep the query valid while there is nothing to choose. */
export function is(name: Variable): string {
  return `${name}:"\${${name}}"`;
}

/** For a variable made by `someOf`. The brackets hold the OR of its All. */
export function isAmong(name: Variable): string {
  return `(${name}:\${${name}})`;
}

export function oneOf(name: Variable, { index, where }: Source): QueryVariableBuilder {
  const query = JSON.stringify({ find: "terms", field: name, query: lucene(where), size: MOST_CHOICES });
  return (
    new QueryVariableBuilder(name)
      .label(LABELS[name])
      .description(`Lists up to ${MOST_CHOICES} from the time range that the page was loaded with. Type any other.`)
      .datasource(dataSource(index))
      .query(query)
      .definition(query)
      .allowCustomValue(true)
      // A list that followed the time range would swap the choice for another when a zoom leaves it out.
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
