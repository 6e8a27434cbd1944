import { HEALTH } from "../../api/fragments";
import { graphql } from "../../api/graphql";
import { DAY, clock, iso, midnight } from "../../view/time.svelte";

export const PERIODS = { month: "Last 30 days", week: "Last 7 days", yesterday: "Yesterday", today: "Today" };
export type PeriodName = keyof typeof PERIODS;

export const STATUS = graphql(
  `
    fragment Status on BoardSite {
      name
      running
      asOf
      staleOrigins
      capacity {
        at
        total {
          cpus
          gpus
        }
        claimed {
          cpus
          gpus
        }
      }
      links {
        label
        url
      }
      month: health(since: $month) {
        ...HealthParts
      }
      week: health(since: $week) {
        ...HealthParts
      }
      yesterday: health(since: $yesterday, until: $today) {
        ...HealthParts
      }
      today: health(since: $today) {
        ...HealthParts
      }
    }
  `,
  [HEALTH],
);

export function span(name: PeriodName): { since: number; until: number | null } {
  const since = {
    month: clock.minute - 30 * DAY,
    week: clock.minute - 7 * DAY,
    yesterday: midnight(1),
    today: midnight(0),
  }[name];
  return { since, until: name === "yesterday" ? midnight(0) : null };
}

export function periodStarts(): Record<PeriodName, string> {
  const start = (name: PeriodName): string => iso(span(name).since);
  return { month: start("month"), week: start("week"), yesterday: start("yesterday"), today: start("today") };
}
