// Options and value formats common to all panels.

import { FieldColorModeId, type FieldColor } from "@grafana/grafana-foundation-sdk/dashboard";
import type * as stat from "@grafana/grafana-foundation-sdk/stat";
import type * as table from "@grafana/grafana-foundation-sdk/table";
import type * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";
import { dataSource, type Source } from "./query.js";

export type PanelBuilder = stat.PanelBuilder | table.PanelBuilder | timeseries.PanelBuilder;

export interface Panel {
  title: string;
  about: string;
  source: Source;
  /** Ignores the time range. A job's timestamp is its last change, so a range would hide long-running or held jobs. */
  allTime?: boolean;
}

export interface Format {
  unit: string;
  decimals?: number;
}

export const WHOLE: Format = { unit: "locale", decimals: 0 };
export const HOURS: Format = { unit: "locale", decimals: 1 };
export const SHARE: Format = { unit: "percentunit", decimals: 1 };
export const BYTES: Format = { unit: "bytes", decimals: 1 };
export const SECONDS: Format = { unit: "s", decimals: 1 };
export const AGO: Format = { unit: "dateTimeFromNow" };
export const CODE: Format = { unit: "none", decimals: 0 };
/** Keeps Grafana from reading a name such as `12.10` as a number. */
export const TEXT: Format = { unit: "string" };

export const UNKNOWN = "–";

export function fixed(colour: string): FieldColor {
  return { mode: FieldColorModeId.Fixed, fixedColor: colour };
}

export function described<Builder extends PanelBuilder>(
  builder: Builder,
  { title, about, source, allTime }: Panel,
): Builder {
  builder.title(title).description(about).datasource(dataSource(source.index));
  if (allTime) {
    builder
      .timeFrom("10y")
      .description(
        `${about} It ignores a relative time range. One with fixed dates, as after a zoom, limits it to what last changed then.`,
      );
  }
  return builder;
}
