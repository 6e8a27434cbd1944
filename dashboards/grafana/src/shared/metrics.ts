// Metric aggregations, and the column names that the data source gives their results.

export type Metric = Count | OfField | Percentile | Formula;
type Count = { type: "count" };
type OfField = { type: "sum" | "avg" | "min" | "max" | "cardinality"; field: string };
type Percentile = { type: "percentiles"; field: string; percent: number };
type Formula = { type: "bucket_script"; script: string; sums: string[] };

export const COUNT: Metric = { type: "count" };
export const sum = (field: string): Metric => ({ type: "sum", field });
export const mean = (field: string): Metric => ({ type: "avg", field });
export const min = (field: string): Metric => ({ type: "min", field });
export const max = (field: string): Metric => ({ type: "max", field });
export const distinct = (field: string): Metric => ({ type: "cardinality", field });

/** A percentile of a field. Tables show a missing percentile as 0, so the query must require that the field exists. */
export const percentile = (field: string, percent: number): Metric => ({ type: "percentiles", field, percent });

/**
 * A formula in which each field name stands for that field's sum. An empty bucket or a division by 0 gives no value.
 */
export function ofSums(formula: string): Metric {
  const name = /[a-z_]+/g;
  return { type: "bucket_script", script: formula.replace(name, "params.$&"), sums: [...new Set(formula.match(name))] };
}

export const EFFICIENCY = ofSums("rated_cpu_hours / rated_core_hours");
export const FAILURE_RATE = ofSums("failed / (failed + succeeded)");
export const WASTED_SHARE = ofSums("wasted_core_hours / core_hours");

export function isSame(one: Metric, other: Metric): boolean {
  return JSON.stringify(one) === JSON.stringify(other);
}

/** Returns the metrics plus the sums that their formulas need, without duplicates. */
export function withInputs(metrics: Metric[]): Metric[] {
  const all = metrics.flatMap((metric) =>
    metric.type === "bucket_script" ? [...metric.sums.map(sum), metric] : [metric],
  );
  return all.filter((metric, at) => all.findIndex((other) => isSame(metric, other)) === at);
}

const NAMES = {
  count: "Count",
  sum: "Sum",
  avg: "Average",
  min: "Min",
  max: "Max",
  cardinality: "Unique Count",
  bucket_script: "Bucket Script",
};

/** Returns a metric's column name, which depends on whether the query has another metric of the same type. */
export function columnName(metric: Metric, ofQuery: Metric[]): string {
  if (metric.type === "percentiles") return `p${metric.percent}.0 ${metric.field}`;
  const isAlone = withInputs(ofQuery).filter((other) => other.type === metric.type).length === 1;
  if (isAlone || metric.type === "count") return NAMES[metric.type];
  return metric.type === "bucket_script" ? metric.script : `${NAMES[metric.type]} ${metric.field}`;
}
