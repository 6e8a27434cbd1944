// The GraphQL fragments and types of a report, and the user's report options.

import { graphql, type ResultOf } from "../api/graphql";
import { download } from "../view/download";
import { route } from "../view/route.svelte";
import { clock } from "../view/time.svelte";

export const DRAWING = graphql(`
  fragment DrawingParts on Drawing {
    title
    description
    width
    height
    shapes {
      points
      fill
      stroke
      width
      opacity
      dash
      hint
    }
    labels {
      x
      y
      anchor
      text
    }
  }
`);
const CHART = graphql(`
  fragment ChartParts on Chart {
    metric
    title
    note
    unit
    kind
    edges
    limit
    top
    lines {
      label
      colour
      values
      low
      high
    }
    heat {
      label
      values
    }
  }
`);
export const SECTION = graphql(
  `
    fragment SectionParts on Section {
      title
      leads
      note
      listing
      observations {
        text
      }
      charts {
        ...ChartParts
      }
      drawings {
        ...DrawingParts
      }
      tables {
        title
        columns {
          label
          numeric
          unit
          texts
          numbers
          links
          levels
        }
      }
    }
  `,
  [CHART, DRAWING],
);
export const REPORT = graphql(
  `
    fragment ReportParts on Report {
      title
      subtitle
      live
      simulated
      warnings
      changes
      started
      facts {
        label
        value
      }
      tiles {
        label
        value
        detail
        share
        level
      }
      metrics {
        name
        title
      }
      sections {
        ...SectionParts
      }
    }
  `,
  [SECTION],
);

export type Report = ResultOf<typeof REPORT>;
export type Section = Report["sections"][number];
export type Chart = ResultOf<typeof CHART>;
export type Drawing = ResultOf<typeof DRAWING>;
export type ReportChoice = ReturnType<typeof graphql.scalar<"ReportChoice">>;
export type Form = "pdf" | "csv";

/** Each severity level's CSS class, symbol and label. */
export const LEVELS = {
  good: ["good", "", "good"],
  caution: ["warn", "!", "caution"],
  alert: ["bad", "!!", "alert"],
} as const;

function oneOf<const T extends string>(name: string, choices: readonly T[]): T | undefined {
  return choices.find((choice) => choice === route.params.get(name));
}

function whole(name: string): number | undefined {
  const value = route.number(name);
  return value === null ? undefined : Math.round(value);
}

/** Reads the report options from the URL. For a CSV, requests every series at the highest resolution. */
export function choice(form?: Form): ReportChoice {
  const metrics = route.params.getAll("metric");
  return {
    retry: whole("retry"),
    metrics: metrics.length > 0 ? metrics : undefined,
    hosts: route.params.get("hosts") || undefined,
    by: oneOf("by", ["job", "node", "socket", "core", "gpu"]),
    combine: oneOf("combine", ["sum", "mean", "max"]),
    statistic: oneOf("statistic", ["min", "mean", "max"]),
    fitted: route.params.get("scale") === "fitted",
    since: whole("since"),
    until: whole("until"),
    timeZone: clock.zone,
    ...(form === "csv" ? { everyLine: true, points: 5000 } : {}),
  };
}

export function saveReport(title: string, form: Form, content: string): void {
  const parts = form === "pdf" ? [Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0))] : ["\ufeff", content];
  download(title, form, new Blob(parts, { type: form === "pdf" ? "application/pdf" : "text/csv" }));
}

export function paint(colour: string | null): string {
  return colour === null ? "none" : colour.startsWith("#") ? colour : `var(--${colour})`;
}
