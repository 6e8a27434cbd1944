// Stat panels, which show a single number.

import {
  BigValueColorMode,
  BigValueGraphMode,
  BigValueTextMode,
  ReduceDataOptionsBuilder,
} from "@grafana/grafana-foundation-sdk/common";
import {
  FieldColorBuilder,
  FieldColorModeId,
  type DashboardLinkBuilder,
} from "@grafana/grafana-foundation-sdk/dashboard";
import { PanelBuilder } from "@grafana/grafana-foundation-sdk/stat";
import { COUNT, columnName, type Metric } from "./metrics.js";
import { UNKNOWN, WHOLE, described, type Format, type Panel } from "./panel.js";
import { aggregate } from "./query.js";

interface Tile extends Panel {
  metric?: Metric;
  format?: Format;
  colour?: string;
  links?: DashboardLinkBuilder[];
}

/** Builds a stat panel. One bucket covers the whole time range, so Grafana does not have to sum or average buckets. */
export function tile(spec: Tile): PanelBuilder {
  const { source, metric = COUNT, format = WHOLE, colour = "text", links = [] } = spec;
  const panel = described(new PanelBuilder(), spec)
    .withTarget(aggregate(source, [{ type: "filters", filters: { all: "*" } }], [metric]).refId("A"))
    .withTransformation({ id: "filterFieldsByName", options: { include: { names: [columnName(metric, [metric])] } } })
    .reduceOptions(new ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .graphMode(BigValueGraphMode.None)
    .textMode(BigValueTextMode.Value)
    .colorMode(BigValueColorMode.Value)
    .colorScheme(new FieldColorBuilder().mode(FieldColorModeId.Fixed).fixedColor(colour))
    .unit(format.unit)
    .noValue(UNKNOWN)
    .dataLinks(links)
    // The time override label would crowd out the title.
    .hideTimeOverride(true);
  return format.decimals === undefined ? panel : panel.decimals(format.decimals);
}
