// Tables of aggregated groups, and tables of individual documents.

import { TableSortByFieldStateBuilder } from "@grafana/grafana-foundation-sdk/common";
import { PanelBuilder } from "@grafana/grafana-foundation-sdk/table";
import { properties, type Column } from "./column.js";
import { COUNT, columnName, type Metric } from "./metrics.js";
import { TEXT, UNKNOWN, WHOLE, described, type Panel } from "./panel.js";
import { aggregate, newest, type Bucket } from "./query.js";
import { filtersOf, type Part } from "./states.js";

export interface FieldColumn extends Column {
  field: string;
  /**
   * The placeholder for a missing value. Required on every key after the first whose field can be absent: one empty
   * group makes Grafana drop all earlier rows.
   */
  missing?: string;
}

export interface MetricColumn extends Column {
  metric: Metric;
}

interface Groups extends Panel {
  keys: [FieldColumn, ...FieldColumn[]];
  /** How many values of the first key to show, ranked by the column `by`. */
  top: number;
  by: MetricColumn;
  /** Extra columns after the keys: one per part, each with `metric` over that part of the first key's documents. */
  split?: { metric: Metric; parts: Part[] };
  columns: MetricColumn[];
}

const MAX_INNER_KEYS = 100;

/** Shows only the given columns, in the given order. `name` is the column's name in the data source's response. */
function arranged(panel: PanelBuilder, columns: (Column & { name: string })[]): PanelBuilder {
  const byName = <T>(value: (column: Column, at: number) => T) =>
    Object.fromEntries(columns.map((column, at) => [column.name, value(column, at)]));
  panel
    .withTransformation({ id: "filterFieldsByName", options: { include: { names: columns.map(({ name }) => name) } } })
    .withTransformation({
      id: "organize",
      options: { excludeByName: {}, indexByName: byName((_, at) => at), renameByName: byName(({ title }) => title) },
    })
    .noValue(UNKNOWN)
    .minWidth(80)
    .inspect(true);
  for (const column of columns) panel.overrideByName(column.title, properties(column));
  return panel;
}

export function groupTable(spec: Groups): PanelBuilder {
  const { source, keys, top, by, split, columns } = spec;
  const [first, ...inner] = keys;
  const terms = ({ field, missing }: FieldColumn, size: number, largest: Metric): Bucket => ({
    type: "terms",
    field,
    missing,
    size,
    largest,
  });
  const rows = terms(first, top, by.metric);
  const metrics = [...columns, by].map(({ metric }) => metric);
  const panel = described(new PanelBuilder(), {
    ...spec,
    title: `${spec.title} (top ${top} by ${by.title.replace(/^[A-Z](?![A-Z])/, (letter) => letter.toLowerCase())})`,
  })
    .withTarget(aggregate(source, [rows, ...inner.map((key) => terms(key, MAX_INNER_KEYS, COUNT))], metrics).refId("A"))
    .sortBy([new TableSortByFieldStateBuilder().displayName(by.title).desc(true)]);
  if (split) {
    // Query B returns one row per part. Pivot the rows into columns; Grafana then names the key column `FIELD\filter`.
    const valueField = columnName(split.metric, [split.metric, by.metric]);
    panel
      .withTarget(
        aggregate(source, [rows, { type: "filters", filters: filtersOf(split.parts) }], [split.metric]).refId("B"),
      )
      .withTransformation({
        id: "groupingToMatrix",
        filter: { id: "byRefId", options: "B" },
        options: { rowField: first.field, columnField: "filter", valueField, emptyValue: "null" },
      })
      .withTransformation({
        id: "renameByRegex",
        options: { regex: `${first.field}.filter`, renamePattern: first.field },
      })
      .withTransformation({ id: "joinByField", options: { byField: first.field, mode: "outer" } });
  }
  return arranged(panel, [
    ...keys.map((key) => ({ format: TEXT, ...key, name: key.field })),
    ...(split?.parts ?? []).map(({ title, colour }) => ({ format: WHOLE, title, colour, name: title })),
    ...columns.map((column) => ({ format: WHOLE, ...column, name: columnName(column.metric, metrics) })),
  ]);
}

export function documentTable(spec: Panel & { latest: number; columns: FieldColumn[] }): PanelBuilder {
  const panel = described(new PanelBuilder(), { ...spec, title: `${spec.title} (latest ${spec.latest})` }).withTarget(
    newest(spec.source, spec.latest).refId("A"),
  );
  return arranged(
    panel,
    spec.columns.map((column) => ({ format: TEXT, ...column, name: column.field })),
  );
}
