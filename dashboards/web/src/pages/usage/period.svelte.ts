// The period of the Usage page.

import { graphql } from "../../api/graphql";
import { live, type Live } from "../../api/live.svelte";
import { jobFilter } from "../../view/filter";
import { clock, period, seconds } from "../../view/time.svelte";

const FIRST_USAGE = graphql(`
  query FirstUsage($filter: JobFilter!) {
    usage(filter: $filter, interval: quarter) {
      rows {
        start
      }
    }
  }
`);

export interface UsagePeriod {
  since: number;
  /** The end of the period, or now if the period has not ended. */
  until: number;
  /** The length of the whole period, with the part that lies in the future. */
  length: number;
}

/** Tracks the period in the URL. A period without a start, such as "All", starts with the first matching job. */
export function usagePeriod(): { readonly current: UsagePeriod | undefined; firstUsage: Live<unknown> } {
  const chosen = $derived(period("7d"));
  const firstUsage = live(FIRST_USAGE, () => (chosen.since === null ? { filter: jobFilter("7d") } : null), 300);
  const current = $derived.by(() => {
    const end = chosen.until ?? clock.minute;
    const first = firstUsage.data?.usage.rows[0]?.start;
    const since = chosen.since ?? (first ? seconds(first) : null);
    if (since === null) return undefined;
    const until = Math.max(since + 1, Math.min(end, clock.minute));
    return { since, until, length: Math.max(end, until) - since };
  });
  return {
    get current() {
      return current;
    },
    firstUsage,
  };
}
