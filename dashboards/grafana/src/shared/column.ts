// How a table's column looks.

import {
  FieldColorModeId,
  MappingType,
  ThresholdsMode,
  type DashboardLinkBuilder,
  type DynamicConfigValue,
  type ValueMappingResult,
} from "@grafana/grafana-foundation-sdk/dashboard";
import { fixed, type Format } from "./panel.js";

export interface Column {
  title: string;
  format?: Format;
  /** For numbers above 0. */
  colour?: string;
  /** Draws a share as a bar of this colour. */
  bar?: string;
  /** Other words or colours for some values. */
  values?: Record<string, ValueMappingResult>;
  links?: DashboardLinkBuilder[];
  width?: number;
  /** Kept only for the links of other columns. */
  hidden?: boolean;
}

export function properties({ format, colour, bar, values, links, width, hidden }: Column): DynamicConfigValue[] {
  const settings = {
    ...format,
    ...(colour && {
      "custom.cellOptions": { type: "color-text" },
      color: { mode: FieldColorModeId.Thresholds },
      thresholds: {
        mode: ThresholdsMode.Absolute,
        steps: [
          { value: null, color: "text" },
          { value: 1, color: colour },
        ],
      },
    }),
    ...(bar && {
      "custom.cellOptions": { type: "gauge", mode: "basic", valueDisplayMode: "text" },
      color: fixed(bar),
      min: 0,
      max: 1,
    }),
    ...(values && {
      "custom.cellOptions": { type: "color-text" },
      color: fixed("text"),
      mappings: [{ type: MappingType.ValueToText, options: values }],
    }),
    ...(links && {
      links: links.map((link) => link.build()).map(({ title, url, targetBlank }) => ({ title, url, targetBlank })),
    }),
    ...(width && { "custom.width": width }),
    // Grafana has renamed this setting, and ignores the name that it does not know.
    ...(hidden && { "custom.hidden": true, "custom.hideFrom.viz": true }),
  };
  return Object.entries(settings).map(([id, value]) => ({ id, value }));
}
