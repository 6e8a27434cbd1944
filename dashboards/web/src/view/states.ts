import type { Counts } from "../api/fragments";
import type { State } from "../api/graphql";

/** All states, in the order of a progress bar's segments. */
export const STATES = [
  "succeeded",
  "failed",
  "cancelled",
  "unknown",
  "evicted",
  "retrying",
  "held",
  "transferring",
  "running",
  "pending",
] as const satisfies State[];
export const FAILED = ["failed", "retrying"] as const satisfies State[];

/** A symbol for each state, so that colour is never the only indicator. */
export const MARKS: Record<State, string> = {
  succeeded: "✓",
  failed: "✕",
  cancelled: "–",
  unknown: "?",
  evicted: "↩",
  retrying: "↻",
  held: "!",
  transferring: "↑",
  running: "▸",
  pending: "·",
};

/** The colours for series other than states. */
export const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f6bc4", "#b8b12a"];

export function colour(state: State | "other"): string {
  return `var(--${state})`;
}

export function failures(counts: Pick<Counts, "failed" | "retrying">): number {
  return counts.failed + counts.retrying;
}

export const BLAME = {
  code: "the job's code",
  input: "the input",
  request: "the request",
  site: "the site",
  node: "the machine",
  scheduler: "the scheduler",
  unknown: null,
};
