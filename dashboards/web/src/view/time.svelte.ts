// Time helpers. Times are Unix seconds, and are shown in the user's time zone or in UTC.

import { route, type Params } from "./route.svelte";

export const HOUR = 3600;
export const DAY = 24 * HOUR;
const RANGES = {
  "1h": HOUR,
  "6h": 6 * HOUR,
  "24h": DAY,
  "7d": 7 * DAY,
  "30d": 30 * DAY,
  "90d": 90 * DAY,
  "1y": 365 * DAY,
  all: null,
};
export type Range = keyof typeof RANGES;

class Clock {
  now = $state(Date.now() / 1000);
  /** The current time, rounded down to the minute. Queries use this value so that their responses can be cached. */
  minute = $derived(Math.floor(this.now / 60) * 60);
  isUtc = $derived(route.params.get("tz") === "utc");
  zone = $derived(this.isUtc ? "UTC" : Intl.DateTimeFormat().resolvedOptions().timeZone);
  day = $derived(new Intl.DateTimeFormat("en-GB", { timeZone: this.zone, day: "numeric", month: "short" }));
  month = $derived(new Intl.DateTimeFormat("en-GB", { timeZone: this.zone, month: "short", year: "numeric" }));
}

export const clock = new Clock();
setInterval(() => (clock.now = Date.now() / 1000), 5000);

export function seconds(time: string): number {
  return Date.parse(time) / 1000;
}

export function iso(time: number): string;
export function iso(time: number | null): string | null;
export function iso(time: number | null): string | null {
  return time === null ? null : new Date(Math.floor(time) * 1000).toISOString();
}

/** Formats a time as `2026-12-25T14:05:09` in the selected time zone. */
export function wallClock(time: number): string {
  const offset = clock.isUtc ? 0 : new Date(time * 1000).getTimezoneOffset() * 60;
  return iso(time - offset).slice(0, 19);
}

export function fromWallClock(text: string): number | null {
  return text ? Date.parse(clock.isUtc ? `${text}Z` : text) / 1000 : null;
}

/** Returns a time's day, such as `2026-12-25`, in the selected time zone. */
export function dayOf(time: string): string {
  return wallClock(seconds(time)).slice(0, 10);
}

/** Returns the time at which a day, such as `2026-12-25`, starts in the selected time zone. */
export function dayStart(day: string): string {
  return new Date(`${day}T00:00${clock.isUtc ? "Z" : ""}`).toISOString();
}

/** Formats a time as `25 Dec 14:05`, adding the year if it is not the current year. */
export function when(time: string | number | null | undefined, { withSeconds = false } = {}): string {
  if (time == null) return "–";
  const at = typeof time === "string" ? seconds(time) : time;
  const text = wallClock(at);
  const year = text.slice(0, 4) === wallClock(clock.minute).slice(0, 4) ? "" : ` ${text.slice(0, 4)}`;
  return `${clock.day.format(at * 1000)}${year} ${text.slice(11, withSeconds ? 19 : 16)}`;
}

export function midnight(daysAgo: number): number {
  const date = new Date(clock.minute * 1000);
  if (clock.isUtc) return (Math.floor(clock.minute / DAY) - daysAgo) * DAY;
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() - daysAgo).getTime() / 1000;
}

export function monthStart(monthsAgo: number): number {
  const date = new Date(clock.minute * 1000);
  if (clock.isUtc) return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() - monthsAgo) / 1000;
  return new Date(date.getFullYear(), date.getMonth() - monthsAgo).getTime() / 1000;
}

export interface Period {
  range: Range | null;
  since: number | null;
  /** Null means up to now. */
  until: number | null;
}

/** Reads the period from the URL's `since` and `until`, or else its `range`, or else the page's default `usual`. */
export function period(usual: Range): Period {
  const [since, until] = [route.number("since"), route.number("until")];
  // Dates in the wrong order can only come from an edited URL. The period picker shows how they were read.
  if (since !== null && until !== null && since > until) return { range: null, since: until, until: since };
  if (since !== null || until !== null) return { range: null, since, until };
  const range = route.choice("range", [usual, ...(Object.keys(RANGES) as Range[])]);
  const length = RANGES[range];
  return { range, since: length === null ? null : clock.minute - length, until: null };
}

/** Like `period`, for a page that needs a start. A period without one gets the length of `usual`. */
export function periodWithStart(usual: Exclude<Range, "all">): Period & { since: number } {
  const { range, since, until } = period(usual);
  if (since !== null) return { range, since, until };
  return { range: until === null ? usual : null, since: (until ?? clock.minute) - RANGES[usual], until };
}

/** Returns the URL parameters that select a period. */
export function periodParams({ range, since, until }: Period): Params {
  return range ? { range } : { since, until };
}

/** Returns the interval that gives a period of this length a readable number of bars. */
export function intervalFor(length: number): "hour" | "day" | "week" | "month" {
  return length <= 10 * DAY ? "hour" : length <= 200 * DAY ? "day" : length <= 1500 * DAY ? "week" : "month";
}
