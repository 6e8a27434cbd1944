<!-- A timeline of a job's attempts. Each row shows one attempt's queue wait, run and holds. -->
<script lang="ts">
  import type { State } from "../api/graphql";
  import { duration } from "../view/format";
  import { colour } from "../view/states";
  import { clock, seconds, when } from "../view/time.svelte";

  interface Attempt {
    retry: number;
    state: State;
    last: boolean;
    stale: boolean;
    submitted: string | null;
    queued: string | null;
    started: string | null;
    ended: string | null;
    wallSeconds: number | null;
    holds: { since: string | null; until: string | null; around: string; active: boolean; meaning: string }[];
  }
  interface Stretch {
    state: State;
    words: string;
    from: number;
    /** Null while the interval is still open. */
    to: number | null;
  }
  const { attempts }: { attempts: Attempt[] } = $props();

  function stretches({ state, queued, started, ended, last, wallSeconds, holds }: Attempt): Stretch[] {
    const [start, end] = [started, ended].map((time) => (time === null ? null : seconds(time)));
    const all: Stretch[] = [];
    const waits = last && (state === "pending" || state === "held");
    if (queued && (start != null || end != null || waits))
      all.push({ state: "pending", words: "waited", from: seconds(queued), to: start ?? end ?? null });
    if (start != null)
      all.push({
        state: state === "held" ? "evicted" : state,
        words: `ran (${state})`,
        from: start,
        to: end ?? start + (wallSeconds ?? 0),
      });
    for (const { around, until, active, meaning } of holds) {
      all.push({
        state: "held",
        words: `held: ${meaning}`,
        from: seconds(around),
        to: active ? null : seconds(until ?? around),
      });
    }
    return all;
  }

  const lines = $derived(attempts.map((attempt) => ({ retry: attempt.retry, stretches: stretches(attempt) })));
  const all = $derived(lines.flatMap((line) => line.stretches));
  const start = $derived(
    Math.min(attempts[0]?.submitted ? seconds(attempts[0].submitted) : Infinity, ...all.map(({ from }) => from)),
  );
  const lastKnown = $derived(Math.max(start + 1, ...all.map(({ from, to }) => to ?? from)));
  const lasts = $derived(all.some(({ to }) => to === null));
  const isStale = $derived(attempts.some(({ stale }) => stale));
  // A stale attempt is drawn to slightly past its last reported time, not up to now.
  const end = $derived(
    !lasts ? lastKnown : isStale ? lastKnown + (lastKnown - start) / 5 : Math.max(lastKnown, clock.now),
  );
  const share = (length: number): string => `${(100 * length) / (end - start)}%`;
  const told = ({ words, from, to }: Stretch): string =>
    `${words}, from ${when(from, { withSeconds: true })}${to === null ? " on" : to > from ? ` for ${duration(to - from)}` : ""}`;
</script>

<div
  class="lines"
  role="img"
  aria-label={lines.map(({ retry, stretches }) => `Retry ${retry}: ${stretches.map(told).join("; ")}`).join(". ")}
>
  {#each lines as { retry, stretches } (retry)}
    <span class="fine">Retry {retry}</span>
    <div class="track">
      {#each stretches as stretch, index (index)}
        <i
          class={stretch.state}
          title={told(stretch)}
          style:left={share(stretch.from - start)}
          style:width={share((stretch.to ?? end) - stretch.from)}
          style:background={colour(stretch.state)}
        ></i>
      {:else}
        <span class="fine">its times are not known</span>
      {/each}
    </div>
  {/each}
  <span></span>
  <div class="row apart fine">
    <span>{when(start, { withSeconds: true })}</span><span>
      {!lasts ? when(end, { withSeconds: true }) : isStale ? "last heard" : "now"}
    </span>
  </div>
</div>
<ul class="row fine">
  {#each new Set(all.map(({ state }) => state)) as state (state)}<li>
      <i class="swatch" style:background={colour(state)}></i>{state === "evicted" ? "interrupted run" : state}
    </li>{/each}
</ul>

<style>
  .lines {
    display: grid;
    grid-template-columns: auto 1fr;
    gap: 6px 12px;
    align-items: center;
  }
  .track {
    position: relative;
    height: 22px;
    margin-right: 3px;
  }
  .track i {
    position: absolute;
    top: 0;
    bottom: 0;
    min-width: 3px;
    border-radius: 3px;
  }
  .track .pending {
    top: 8px;
    bottom: 8px;
  }
  .track .held {
    top: 4px;
    bottom: 4px;
  }
  ul {
    gap: 14px;
  }
</style>
