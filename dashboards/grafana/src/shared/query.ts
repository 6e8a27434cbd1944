// Queries of Grafana's Elasticsearch data source.

import type { Builder } from "@grafana/grafana-foundation-sdk/cog";
import * as es from "@grafana/grafana-foundation-sdk/elasticsearch";
import { isSame, sum, withInputs, type Metric } from "./metrics.js";

export type Index = "jobs" | "attempts" | "holds" | "usage" | "capacity" | "nodes" | "gpus";

export interface Source {
  index: Index;
  /** Lucene clauses, joined with AND. A clause that contains OR needs parentheses. */
  where: string[];
}

export type Bucket =
  | { type: "terms"; field: string; size: number; largest: Metric; missing?: string }
  | { type: "filters"; filters: Record<string, string> }
  | { type: "time"; interval: "auto" | "1h" };

export const TIME = "@timestamp";

export function dataSource(index: Index): { type: string; uid: string } {
  return { type: "elasticsearch", uid: `gridscope-${index}` };
}

export function lucene(where: string[]): string {
  return where.join(" AND ") || "*";
}

export function narrowed(source: Source, ...where: string[]): Source {
  return { ...source, where: [...source.where, ...where] };
}

function from({ index, where }: Source): es.DataqueryBuilder {
  return new es.DataqueryBuilder().datasource(dataSource(index)).query(lucene(where)).timeField(TIME);
}

export function newest(source: Source, size: number): es.DataqueryBuilder {
  return from(source)
    .metrics([typed("raw_data", new es.RawDataBuilder().id("1").settings({ size: String(size) }))])
    .bucketAggs([]);
}

/**
 * Builds an aggregation query. Metrics needed only by a formula or for ordering are marked hidden. Charts respect that
 * flag, but tables do not.
 */
export function aggregate(source: Source, buckets: Bucket[], shown: Metric[]): es.DataqueryBuilder {
  const metrics = withInputs([...shown, ...orderMetrics(buckets)]);
  const idOf = (metric: Metric): string => String(metrics.findIndex((other) => isSame(metric, other)) + 1);
  const isHidden = (metric: Metric): boolean => !shown.some((other) => isSame(metric, other));
  return from(source)
    .metrics(
      metrics.map((metric) => typed(metric.type, metricBuilder(metric, idOf).id(idOf(metric)).hide(isHidden(metric)))),
    )
    .bucketAggs(buckets.map((bucket, at) => bucketBuilder(bucket, idOf).id(String(metrics.length + at + 1))));
}

/** Returns the metrics that order the terms buckets, other than the document count. */
function orderMetrics(buckets: Bucket[]): Metric[] {
  return buckets.flatMap((bucket) =>
    bucket.type === "terms" && bucket.largest.type !== "count" ? [bucket.largest] : [],
  );
}

/** Sets a metric's type, because the SDK's builders always write "unknown". */
function typed(
  type: Metric["type"] | "raw_data",
  builder: Builder<es.MetricAggregation>,
): Builder<es.MetricAggregation> {
  return { build: () => Object.assign(builder.build(), { type }) };
}

const OF_FIELD = {
  sum: es.SumBuilder,
  avg: es.AverageBuilder,
  min: es.MinBuilder,
  max: es.MaxBuilder,
  cardinality: es.UniqueCountBuilder,
};

function metricBuilder(metric: Metric, idOf: (metric: Metric) => string) {
  switch (metric.type) {
    case "count":
      return new es.CountBuilder();
    case "percentiles":
      return new es.PercentilesBuilder().field(metric.field).settings({ percents: [String(metric.percent)] });
    case "bucket_script":
      return new es.BucketScriptBuilder()
        .pipelineVariables(
          metric.sums.map((field) => new es.PipelineVariableBuilder().name(field).pipelineAgg(idOf(sum(field)))),
        )
        .settings({ script: metric.script });
    default:
      return new OF_FIELD[metric.type]().field(metric.field);
  }
}

function bucketBuilder(bucket: Bucket, idOf: (metric: Metric) => string) {
  switch (bucket.type) {
    case "terms":
      return new es.TermsBuilder().field(bucket.field).settings({
        size: String(bucket.size),
        order: es.TermsOrder.Desc,
        orderBy: bucket.largest.type === "count" ? "_count" : idOf(bucket.largest),
        min_doc_count: "1",
        missing: bucket.missing,
      });
    case "filters":
      return new es.FiltersBuilder().settings({
        filters: Object.entries(bucket.filters).map(([label, query]) => ({ label, query })),
      });
    case "time":
      // Hourly histograms drop empty buckets, so that an hour without data is a gap and not a sum of 0. Counts keep
      // their empty buckets, which determine the bar width.
      return new es.DateHistogramBuilder()
        .field(TIME)
        .settings({ interval: bucket.interval, min_doc_count: bucket.interval === "1h" ? "1" : "0", timeZone: "utc" });
  }
}
