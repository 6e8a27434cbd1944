// Display options of a table column.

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
  /** The text colour of values of 1 or more. */
  colour?: string;
  /** Draws a fraction from 0 to 1 as a bar of this colour. */
  bar?: string;
  /** Value mappings: the text or colour to show for specific values. */
  values?: Record<string, ValueMappingResult>;
  links?: DashboardLinkBuilder[];
  width?: number;
  /** Hides the column. Links in other columns can still use its values. */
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
    // Grafana renamed this setting. Both names are set, and each version ignores the one it does not know.
    ...(hidden && { "custom.hidden": true, "custom.hideFrom.viz": true }),
  };
  return Object.entries(settings).map(([id, value]) => ({ id, value }));
}
