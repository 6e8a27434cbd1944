// Builds the search request body for a panel's or a variable's query. Throws on features the dashboards do not use.

const TIME = "@timestamp";
const USUAL_SIZE = 500;
const MAX_BUCKETS = 65_535;

const timeFilter = (gte, lte) => ({ range: { [TIME]: { gte, lte, format: "epoch_millis" } } });
const textFilter = (query) => ({ query_string: { analyze_wildcard: true, query } });

/**
 * Builds a variable's request body. Grafana does this in the browser, where times are strings and the filter is always
 * an array.
 */
export function variableBody({ find, field, query, size, ...rest }, { from, to }, interpolate) {
  if (find !== "terms" || Object.keys(rest).length > 0)
    throw new Error(`the variable query on ${field} is not supported`);
  const text = interpolate(query ?? "");
  return {
    size: 0,
    query: { bool: { filter: [timeFilter(String(from), String(to)), ...(text ? [textFilter(text)] : [])] } },
    aggs: { 1: { terms: { field, size: size || USUAL_SIZE, order: { _key: "asc" } } } },
  };
}

export function panelBody({ query, metrics, bucketAggs }, context) {
  const text = context.interpolate(query ?? "");
  const time = timeFilter(context.range.from, context.range.to);
  const filtered = { query: { bool: { filter: text.trim() ? [time, textFilter(text)] : time } } };
  if (metrics[0].type === "raw_data") return { ...filtered, ...rawData(metrics[0]) };
  if (bucketAggs.length === 0) throw new Error("Grafana refuses a metric without a bucket");
  return { size: 0, ...filtered, aggs: nested(bucketAggs, metrics, context, 1) };
}

function rawData({ settings }) {
  return {
    size: Number(settings?.size) || USUAL_SIZE,
    sort: { [TIME]: { order: "desc", unmapped_type: "boolean" }, _doc: { order: "desc" } },
    docvalue_fields: [TIME],
    script_fields: {},
    fields: [{ field: TIME, format: "strict_date_optional_time_nanos" }],
  };
}

/** Builds the nested aggregations. `parents` is the maximum number of buckets in the enclosing levels. */
function nested([bucket, ...inner], metrics, context, parents) {
  if (!bucket)
    return Object.fromEntries(
      metrics
        .filter(({ type }) => type !== "count")
        .map((metric) => [metric.id, { [metric.type]: metricSettings(metric, metrics) }]),
    );
  if (!Object.hasOwn(BUCKETS, bucket.type)) throw new Error(`the bucket ${bucket.type} is not supported`);
  const { settings, most = 1, below } = BUCKETS[bucket.type](bucket, { ...context, metrics, parents });
  const aggs = { ...below, ...nested(inner, metrics, context, parents * most) };
  return { [bucket.id]: { [bucket.type]: settings, ...(Object.keys(aggs).length > 0 && { aggs }) } };
}

const BUCKETS = {
  terms({ field, settings: { size, min_doc_count, missing, orderBy = "_key", order = "desc" } }, { metrics }) {
    const metric = metrics.find(({ id }) => id === orderBy);
    const key = metric?.type === "count" ? "_count" : orderBy.replace("_term", "_key");
    if (!metric && !["_key", "_count"].includes(key)) throw new Error(`the order ${orderBy} is not supported`);
    const most = Number(size) || USUAL_SIZE;
    return {
      settings: {
        field,
        size: most,
        order: { [key]: order },
        min_doc_count: min_doc_count && Number(min_doc_count),
        missing,
      },
      most,
      // The metric that orders the buckets is repeated as their direct sub-aggregation, without its settings.
      below: metric && key !== "_count" ? { [metric.id]: { [metric.type]: { field: metric.field } } } : {},
    };
  },

  filters({ settings: { filters } }, { interpolate }) {
    const named = filters
      .map(({ label, query }) => [label, interpolate(query) || "*"])
      .map(([label, text]) => [label || text, textFilter(text)]);
    return { settings: { filters: Object.fromEntries(named) }, most: named.length };
  },

  date_histogram({ field, settings: { interval = "auto", min_doc_count = 0, timeZone = "utc", offset } }, context) {
    const { from, to } = context.range;
    if (interval === "auto" && context.parents * ((to - from) / context.interval() + 5) > MAX_BUCKETS)
      throw new Error("Grafana would widen this interval");
    const kind = ["1w", "1M", "1q", "1y"].includes(interval) ? "calendar_interval" : "fixed_interval";
    return {
      settings: {
        field: field || TIME,
        [kind]: interval === "auto" ? `${context.interval()}ms` : interval,
        min_doc_count: Number(min_doc_count),
        extended_bounds: { min: from, max: to },
        format: "epoch_millis",
        offset,
        time_zone: timeZone === "utc" ? undefined : timeZone,
      },
    };
  },
};

function metricSettings({ type, field, settings, pipelineVariables }, metrics) {
  if (["sum", "avg", "min", "max", "cardinality", "percentiles"].includes(type)) return { field, ...settings };
  if (type !== "bucket_script") throw new Error(`the metric ${type} is not supported`);
  const path = (id) => (metrics.find((metric) => metric.id === id).type === "count" ? "_count" : id);
  return {
    buckets_path: Object.fromEntries(pipelineVariables.map(({ name, pipelineAgg }) => [name, path(pipelineAgg)])),
    ...settings,
  };
}
