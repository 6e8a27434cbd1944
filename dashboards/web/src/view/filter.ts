// Converts URL parameters to a job filter, and builds links to the jobs behind a number.

import type { GroupBy, JobFilter, Measure, State } from "../api/graphql";
import { session } from "../api/session.svelte";
import { amount, bytes, count, duration, inUnit, percent, type Maybe } from "./format";
import { link, route, type Params } from "./route.svelte";
import { FAILED, STATES } from "./states";
import { iso, period, periodParams, type Range } from "./time.svelte";

export const TEXTS = {
  user: "User",
  project: "Project",
  group: "Group",
  vo: "VO",
  site: "Site",
  partition: "Partition",
  qos: "QOS",
  application: "Application",
  jobName: "Job name",
  host: "Machine",
  origin: "Origin",
  tag: "Tag",
};
export const NUMBERS = { exitCode: "Exit code", signal: "Signal" };
export const TIMES = {
  runningAt: "Running at",
  waitingAt: "Pending or held at",
  endedSince: "Ended from",
  endedUntil: "Ended before",
};
export const MEASURES: Record<Measure, { label: string; format: (value: Maybe) => string }> = {
  wallSeconds: { label: "Wall time", format: duration },
  waitSeconds: { label: "Queue wait", format: duration },
  memoryBytes: { label: "Peak memory", format: bytes },
  cpuEfficiency: { label: "CPU efficiency", format: percent },
  cpus: { label: "Cores", format: count },
  gpus: { label: "GPUs", format: count },
  nodes: { label: "Nodes", format: count },
  busyCpus: { label: "Busy cores on a node", format: amount },
  load: { label: "Load", format: amount },
  measuredMemoryBytes: { label: "Measured memory", format: bytes },
  gpuUsed: { label: "GPU utilization", format: inUnit("%") },
  gpuSmActive: { label: "SM activity", format: inUnit("%") },
  gpuMemoryBytes: { label: "GPU memory", format: bytes },
  flops: { label: "Floating-point rate", format: inUnit("FLOP/s") },
  memoryBandwidth: { label: "Memory bandwidth", format: inUnit("B/s") },
  energyJoules: { label: "Energy", format: inUnit("J") },
};
const NAMES = [
  "task",
  "state",
  "cause",
  "unknown",
  "probes",
  ...[TEXTS, NUMBERS, TIMES, MEASURES].flatMap(Object.keys),
];
/** The states in which a CRAB probe counts as cut off. */
const PROBES_CUT_OFF: State[] = ["failed", "cancelled"];

function some<T>(values: T[]): T[] | undefined {
  return values.length > 0 ? values : undefined;
}

/** Parses a range parameter such as `60..3600`. Either end may be omitted. */
export function bounds(name: string): { min: number | null; max: number | null } | undefined {
  const [min = null, max = null] = (route.params.get(name)?.split("..") ?? []).map((end) =>
    Number.isFinite(Number(end || NaN)) ? Number(end) : null,
  );
  return min === null && max === null ? undefined : { min, max };
}

export function boundsParam(min: Maybe, max: Maybe): string | null {
  return min == null && max == null ? null : `${min ?? ""}..${max ?? ""}`;
}

/** Splits a list of codes at spaces and commas. */
export function splitCodes(text: string): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

/** Parses a parameter's whole numbers. A value that is not a whole number matches nothing. */
export function integers(name: string): number[] | undefined {
  return some(route.params.getAll(name).flatMap(splitCodes))?.map(Number).filter(Number.isSafeInteger);
}

export function jobFilter(usual: Range): JobFilter {
  const each = (names: object, read: (name: string) => unknown): object =>
    Object.fromEntries(Object.keys(names).map((name) => [name, read(name)]));
  const { since, until } = period(usual);
  return {
    ...each(TEXTS, (name) => some(route.params.getAll(name))),
    ...each(NUMBERS, integers),
    ...each(TIMES, (name) => iso(route.number(name)) ?? undefined),
    ...each(MEASURES, bounds),
    taskId: some(route.params.getAll("task")),
    state: some(STATES.filter((state) => route.params.getAll("state").includes(state))),
    unknown: some(route.params.getAll("unknown") as GroupBy[]),
    probe: { any: undefined, none: false, only: true }[route.choice("probes", ["any", "none", "only"])],
    since: iso(since),
    until: iso(until),
  };
}

/** Returns the current filter's URL parameters, for a link to another page. */
export function filterParams(usual: Range): Params {
  return {
    ...Object.fromEntries(NAMES.map((name) => [name, route.params.getAll(name)])),
    ...periodParams(period(usual)),
  };
}

/** Narrows `params` to a group's key. Null fields of the key are added to the `unknown` parameter. */
export function within(params: Params, key: Partial<Record<GroupBy, string | number | null>>): Params {
  const lacking = Object.entries(key)
    .filter(([, value]) => value === null)
    .map(([name]) => name);
  return { ...params, ...key, unknown: [...[params.unknown ?? []].flat(), ...lacking] };
}

export function jobsLink(params: Params): string {
  return link("/jobs", params);
}

export function attemptsLink(params: Params): string {
  return jobsLink({ ...params, retries: "all" });
}

/** Links to the jobs behind the count of a state. CRAB's probes do not count as failed or cancelled. */
export function stateLink(state: State, params: Params): string {
  return jobsLink({ ...params, state, probes: PROBES_CUT_OFF.includes(state) ? "none" : null });
}

export function probesCutOffLink(params: Params): string {
  return jobsLink({ ...params, state: PROBES_CUT_OFF, probes: "only" });
}

/** Links to failed attempts. Like all failure counts, excludes CRAB's probe jobs, which CRAB stops on purpose. */
export function failuresLink(params: Params): string {
  return attemptsLink({ ...params, state: FAILED, probes: "none" });
}

/** Links to the attempts behind a usage total, or to a finer breakdown for a manager, who may not see single jobs. */
export function behindTotal(params: Params): string {
  if (!session.seesOnlyTotals()) return attemptsLink(params);
  return link("/usage", {
    ...params,
    sort: null,
    gpus: null,
    by: [params.user ?? []].flat().length > 0 ? "site" : "user",
  });
}
