// Tables of groups, and of single documents.

import { TableSortByFieldStateBuilder } from "@grafana/grafana-foundation-sdk/common";
import { PanelBuilder } from "@grafana/grafana-foundation-sdk/table";
import { properties, type Column } from "./column.js";
import { COUNT, columnName, type Metric } from "./metrics.js";
import { TEXT, UNKNOWN, WHOLE, described, type Panel } from "./panel.js";
import { aggregate, newest, type Bucket } from "./query.js";
import { filtersOf, type Part } from "./states.js";

export interface FieldColumn extends Column {
  field: string;
  /** Stands for no value. A key after the first needs it if its field can be absent: one empty group makes Grafana drop all rows before it. */
  missing?: string;
}

export interface MetricColumn extends Column {
  metric: Metric;
}

interface Groups extends Panel {
  keys: [FieldColumn, ...FieldColumn[]];
  /** The table has the first key's `top` values with the largest figures in the column `by`. */
  top: number;
  by: MetricColumn;
  /** More columns, each with the same metric for a part of the first key's documents. They follow the keys. */
  split?: { metric: Metric; parts: Part[] };
  columns: MetricColumn[];
}

const MOST_INNER_KEYS = 100;

/** Keeps these columns alone, in this order. `name` is what the data source calls one. */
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
    .withTarget(
      aggregate(source, [rows, ...inner.map((key) => terms(key, MOST_INNER_KEYS, COUNT))], metrics).refId("A"),
    )
    .sortBy([new TableSortByFieldStateBuilder().displayName(by.title).desc(true)]);
  if (split) {
    // The parts come as rows. They are turned into columns, beside a key that Grafana then calls `FIELD\filter`.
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
