// Time series panels.

import * as common from "@grafana/grafana-foundation-sdk/common";
import { PanelBuilder } from "@grafana/grafana-foundation-sdk/timeseries";
import { COUNT, mean, sum, type Metric } from "./metrics.js";
import { WHOLE, described, fixed, type Panel } from "./panel.js";
import { aggregate, narrowed, type Bucket } from "./query.js";
import { filtersOf, type Part } from "./states.js";

const HOUR_MILLIS = 3_600_000;
const MAX_LINES = 16;

/** How a chart is split into series: one per part, or one for each of a field's top values. */
type Split = { parts: Part[] } | { field: string; top: number; missing: string };

function chart(spec: Panel): PanelBuilder {
  return described(new PanelBuilder(), spec)
    .unit(WHOLE.unit)
    .min(0)
    .legend(
      new common.VizLegendOptionsBuilder()
        .showLegend(true)
        .displayMode(common.LegendDisplayMode.List)
        .placement(common.LegendPlacement.Bottom),
    )
    .tooltip(
      new common.VizTooltipOptionsBuilder().mode(common.TooltipDisplayMode.Multi).sort(common.SortOrder.Descending),
    );
}

function bars(spec: Panel & Split, metric: Metric, interval: "auto" | "1h"): PanelBuilder {
  const [title, alias, split]: [string, string, Bucket] =
    "parts" in spec
      ? [spec.title, "{{filter}}", { type: "filters", filters: filtersOf(spec.parts) }]
      : [
          `${spec.title} (top ${spec.top})`,
          `{{term ${spec.field}}}`,
          { type: "terms", field: spec.field, size: spec.top, largest: metric, missing: spec.missing },
        ];
  const panel = chart({ ...spec, title })
    .withTarget(
      aggregate(spec.source, [split, { type: "time", interval }], [metric])
        .alias(alias)
        .refId("A"),
    )
    .drawStyle(common.GraphDrawStyle.Bars)
    .barAlignment(common.BarAlignment.After)
    .showPoints(common.VisibilityMode.Never)
    .lineWidth(0)
    .fillOpacity(90)
    .stacking(new common.StackingConfigBuilder().mode(common.StackingMode.Normal).group("A"));
  for (const { title, colour } of "parts" in spec ? spec.parts : []) {
    if (colour) panel.overrideByName(title, [{ id: "color", value: fixed(colour) }]);
  }
  return panel;
}

/** Stacked bars of document counts. The bar width adapts to the time range. */
export function countBars(spec: Panel & Split): PanelBuilder {
  return bars(spec, COUNT, "auto").maxDataPoints(120).interval("1m").decimals(0);
}

/** Stacked bars that sum a field of hourly means. The sums are only correct in one-hour buckets. */
export function hourlyBars(spec: Panel & Split & { of: string }): PanelBuilder {
  return bars(spec, sum(spec.of), "1h");
}

/** One line per field, each summing hourly means in one-hour buckets. An hour without samples is a gap. */
export function hourlyLines(spec: Panel & { lines: { title: string; of: string; colour: string }[] }): PanelBuilder {
  const panel = chart(spec)
    .lineInterpolation(common.LineInterpolation.StepAfter)
    .lineWidth(2)
    .fillOpacity(10)
    .insertNulls(HOUR_MILLIS);
  spec.lines.forEach(({ title, of, colour }, at) => {
    const source = narrowed(spec.source, `_exists_:${of}`);
    panel
      .withTarget(
        aggregate(source, [{ type: "time", interval: "1h" }], [sum(of)])
          .alias(title)
          .refId(String.fromCharCode(65 + at)),
      )
      .overrideByName(title, [{ id: "color", value: fixed(colour) }]);
  });
  return panel;
}

/** One line of means for each of the nodes or GPUs with the highest mean. An interval without samples is a gap. */
export function readingLines(spec: Panel & { of: string; unit: string; by: string[] }): PanelBuilder {
  const metric = mean(spec.of);
  const splits = spec.by.map((field): Bucket => ({ type: "terms", field, size: MAX_LINES, largest: metric }));
  const query = aggregate(
    narrowed(spec.source, `_exists_:${spec.of}`),
    [...splits, { type: "time", interval: "auto" }],
    [metric],
  );
  return chart({ ...spec, title: `${spec.title} (top ${MAX_LINES} nodes)` })
    .unit(spec.unit)
    .maxDataPoints(150)
    .interval("5m")
    .withTarget(query.alias(spec.by.map((field) => `{{term ${field}}}`).join(" ")).refId("A"));
}
