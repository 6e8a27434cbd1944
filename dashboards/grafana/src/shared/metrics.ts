// What can be measured in a bucket, and what the data source calls the result.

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

/** A table shows an unknown percentile as 0, so its query must ask that the field exists. */
export const percentile = (field: string, percent: number): Metric => ({ type: "percentiles", field, percent });

/** Arithmetic in which a field's name stands for its sum. It is unknown in an empty bucket, and where it divides by 0. */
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

/** The metrics and the sums that their formulas need, each once. */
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

/** A metric's column in a table. The name depends on whether its query has another metric of that type. */
export function columnName(metric: Metric, ofQuery: Metric[]): string {
  if (metric.type === "percentiles") return `p${metric.percent}.0 ${metric.field}`;
  const isAlone = withInputs(ofQuery).filter((other) => other.type === metric.type).length === 1;
  if (isAlone || metric.type === "count") return NAMES[metric.type];
  return metric.type === "bucket_script" ? metric.script : `${NAMES[metric.type]} ${metric.field}`;
}
