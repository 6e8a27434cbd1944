// The columns that all tables of holds have.

import { duration } from "../view/format";
import { seconds, when } from "../view/time.svelte";
import type { Column } from "./column";

interface Hold {
  code: number | null;
  subcode: number | null;
  since: string | null;
  until: string | null;
  around: string;
  active: boolean;
}

function lastedSeconds({ since, until }: Hold): number | null {
  return since && until ? seconds(until) - seconds(since) : null;
}

export const SINCE: Column<Hold> = {
  label: "Since",
  value: (hold) => hold.around,
  text: (hold) => (hold.since ? when(hold.since) : `about ${when(hold.around)}`),
};

export const CODE: Column<Hold> = {
  label: "Code",
  value: ({ code, subcode }) => (code === null ? null : `${code}/${subcode ?? 0}`),
};

export const LASTED: Column<Hold> = {
  label: "Lasted",
  value: (hold) => (hold.active ? "still held" : lastedSeconds(hold)),
  // Holds that still last rank above all ended holds, and the oldest of them highest.
  sortBy: (hold) => (hold.active ? Number.MAX_SAFE_INTEGER - seconds(hold.around) : lastedSeconds(hold)),
  format: duration,
  exportAs: "Lasted, seconds",
};
