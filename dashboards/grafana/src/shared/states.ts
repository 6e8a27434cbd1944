// Job states: their colours, which match the web app's, and the Lucene clauses that select them.

export const COLOURS = {
  succeeded: "#009e73",
  failed: "#d55e00",
  cancelled: "#7b848f",
  unknown: "#7f6bc4",
  evicted: "#cc79a7",
  retrying: "#f0a877",
  held: "#f0c828",
  transferring: "#56b4e9",
  running: "#2f92d6",
  pending: "#a3acb9",
};

/** Excludes CRAB's probe jobs, which CRAB stops on purpose. */
export const WORK = "role:(work OR pilot)";
/** Excludes pilots that have payloads: a pilot and its payload jobs use the same cores, which would count twice. */
export const ONE_LEVEL = "NOT has_payloads:true";
export const FAILURE = "failed:1";
/** The attempts that count towards a failure rate. */
export const DECIDED = `${WORK} AND (succeeded:1 OR failed:1)`;
export const ON_A_MACHINE = "state:(running OR transferring)";

export interface Part {
  title: string;
  query: string;
  colour?: string;
  about?: string;
}

export const UNFINISHED: Part[] = [
  { title: "Pending", query: "state:pending", colour: COLOURS.pending, about: "Jobs that wait for a machine." },
  { title: "Running", query: ON_A_MACHINE, colour: COLOURS.running, about: "Jobs that run, or transfer their files." },
  {
    title: "Held",
    query: "state:held",
    colour: COLOURS.held,
    about: "Jobs that the scheduler will not run until they are released.",
  },
  {
    title: "Retrying",
    query: "state:(retrying OR evicted)",
    colour: COLOURS.retrying,
    about: "Jobs that failed with a retry due, or were evicted.",
  },
];

/** Job categories. Each job is in exactly one. */
export const PROGRESS: Part[] = [
  ...UNFINISHED,
  {
    title: "Succeeded",
    query: "state:succeeded",
    colour: COLOURS.succeeded,
    about: "Jobs whose last attempt succeeded.",
  },
  {
    title: "Failed",
    query: "state:failed",
    colour: COLOURS.failed,
    about: "Jobs whose last attempt failed, with no retry due.",
  },
  { title: "Cancelled", query: "state:cancelled", colour: COLOURS.cancelled, about: "Jobs that were removed." },
  {
    title: "Unknown",
    query: "state:unknown",
    colour: COLOURS.unknown,
    about: "Jobs that ended with no record of how.",
  },
];

export const OUTCOMES: Part[] = [
  { title: "Succeeded", query: "succeeded:1", colour: COLOURS.succeeded },
  { title: "Failed", query: FAILURE, colour: COLOURS.failed },
  { title: "Evicted", query: "state:evicted", colour: COLOURS.evicted },
  { title: "Cancelled", query: "state:cancelled", colour: COLOURS.cancelled },
  { title: "Unknown", query: "state:unknown", colour: COLOURS.unknown },
];

export function filtersOf(parts: Part[]): Record<string, string> {
  return Object.fromEntries(parts.map(({ title, query }) => [title, query]));
}
