// The data behind a site's strips, and the scale by which they are coloured.

import type { Incident, Notice } from "../../api/fragments";
import { graphql, type ResultOf } from "../../api/graphql";
import type { Span } from "../../charts/series";
import { clock, seconds } from "../../view/time.svelte";

export const OUTCOMES = graphql(`
  fragment OutcomesParts on SiteOutcomes {
    start
    end
    succeeded
    failed
  }
`);
export type Outcomes = ResultOf<typeof OUTCOMES>;
type Counts = Pick<Outcomes, "succeeded" | "failed">;

/** The bands of the success rate, best first. `from` is in percent. */
export const BANDS = [
  { from: 80, label: "80% or more", colour: "var(--succeeded)", pill: "good" },
  { from: 50, label: "50 to 79%", colour: "var(--held)", pill: "warn" },
  { from: 0, label: "under 50%", colour: "var(--failed)", pill: "bad" },
] as const;
/** A cell with fewer attempts is drawn at half its height. */
export const FEW_ATTEMPTS = 5;

export function successRate({ succeeded, failed }: Counts): number | null {
  return succeeded + failed > 0 ? succeeded / (succeeded + failed) : null;
}

/** Returns the band of the success rate as it is shown, which is in whole percent. */
export function bandOf(counts: Counts): (typeof BANDS)[number] | undefined {
  const rate = successRate(counts);
  return rate === null ? undefined : BANDS.find(({ from }) => Math.round(100 * rate) >= from);
}

export function totalOf(cells: Counts[]): Counts {
  const sum = (name: keyof Counts): number => cells.reduce((total, cell) => total + cell[name], 0);
  return { succeeded: sum("succeeded"), failed: sum("failed") };
}

/** An incident or a downtime, which is drawn as a line along a strip. */
export interface Mark {
  kind: "incident" | "downtime";
  text: string;
  span: Span;
}
export const MARK_COLOURS = { incident: "var(--text)", downtime: "var(--transferring)" };

export function marksOf(site: string, incidents: Incident[], notices: Notice[]): Mark[] {
  const spanOf = ({ since, until }: Incident | Notice): Span => [seconds(since), until ? seconds(until) : clock.now];
  return [
    ...incidents
      .filter(({ place }) => place === site)
      .map((incident): Mark => ({ kind: "incident", text: incident.title, span: spanOf(incident) })),
    ...notices
      .filter((notice) => notice.kind === "downtime" && (notice.site ?? site) === site)
      .map((notice): Mark => ({ kind: "downtime", text: notice.text, span: spanOf(notice) })),
  ];
}
