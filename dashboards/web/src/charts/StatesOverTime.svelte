<!--
  A chart of job counts by state over time. `placed` and `queued` are the URL parameters for the links to the jobs that
  ran and the jobs that waited.
-->
<script lang="ts">
  import type { Moment } from "../api/fragments";
  import { attemptsLink, failuresLink, jobsLink, stateLink } from "../view/filter";
  import { link, type Params } from "../view/route.svelte";
  import { colour } from "../view/states";
  import { seconds } from "../view/time.svelte";
  import Chart from "./Chart.svelte";
  import type { Series, Span } from "./series";

  type Part = Exclude<keyof Moment, "at">;
  interface Props {
    title: string;
    moments: Moment[];
    parts: Part[];
    placed: Params;
    queued?: Params;
    shaded?: { span: Span; label: string }[];
    /** The time of the last report. Later values are drawn as a gap, not as zero. */
    knownUntil?: string | null;
  }
  const { title, moments, parts, placed, queued = placed, shaded, knownUntil }: Props = $props();
  const times = $derived(moments.map(({ at }) => seconds(at)));

  function behind(part: Part, at: number): string {
    if (part === "running") return attemptsLink({ ...placed, runningAt: at });
    if (part === "pending") return attemptsLink({ ...queued, waitingAt: at });
    if (part === "held") return link("/holds", { ...queued, since: at - 1, until: at });
    if (part === "retrying") return failuresLink({ ...queued, endedUntil: at, sort: "-ended" });
    if (part === "staleRunning") return jobsLink({ ...placed, state: ["running", "transferring"] });
    if (part === "staleQueued") return jobsLink({ ...queued, state: ["pending", "held"] });
    return stateLink(part, { ...placed, endedSince: times[0], endedUntil: at });
  }

  const series = $derived(
    parts
      .filter((part, index) => index === 0 || moments.some((moment) => moment[part] > 0))
      .map((part): Series => ({
        label:
          part === "staleRunning"
            ? "running at the last report"
            : part === "staleQueued"
              ? "queued at the last report"
              : part,
        colour: part === "staleRunning" ? "var(--running-faded)" : colour(part === "staleQueued" ? "other" : part),
        values: moments.map((moment) =>
          knownUntil && !part.startsWith("stale") && moment.at > knownUntil ? null : moment[part],
        ),
        href: (index) => behind(part, times[index] ?? 0),
      })),
  );
</script>

<Chart {title} spans={times.map((at): Span => [at, at])} {series} {shaded} />
