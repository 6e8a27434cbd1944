<!-- A task's job counts by state, as a bar and as text. -->
<script lang="ts">
  import type { Counts } from "../api/fragments";
  import Bar from "../charts/Bar.svelte";
  import { probesCutOffLink, stateLink } from "../view/filter";
  import { count } from "../view/format";
  import { STATES, colour } from "../view/states";

  const {
    task,
  }: {
    task: { id: string; size: number; unsubmitted: number; neverRun: number; unrecorded: number; lastRetry: Counts };
  } = $props();
  const parts = $derived.by(() => {
    const ofStates = STATES.map((state) => ({
      words: state,
      value: task.lastRetry[state],
      colour: colour(state),
      href: stateLink(state, { task: task.id }),
    }));
    const probes = {
      words: task.lastRetry.probesCutOff === 1 ? "probe cut off" : "probes cut off",
      value: task.lastRetry.probesCutOff,
      colour: colour("other"),
      href: probesCutOffLink({ task: task.id }),
    };
    const rest = {
      "not submitted yet": task.unsubmitted,
      "never run": task.neverRun,
      "not on record": task.unrecorded,
    };
    const others = Object.entries(rest).map(([words, value]) => ({
      words,
      value,
      colour: colour("other"),
      href: undefined,
    }));
    return [...ofStates, probes, ...others]
      .filter(({ value }) => value > 0)
      .map((part) => ({ ...part, label: `${count(part.value)} ${part.words}` }));
  });
</script>

<div class="stack tight">
  <Bar {parts} whole={task.size} />
  <ul class="row fine" aria-label="Jobs by state">
    {#each parts as { label, colour, href } (label)}<li>
        <a {href}><i class="swatch" style:background={colour}></i>{label}</a>
      </li>{/each}
  </ul>
</div>

<style>
  ul {
    gap: 0 12px;
  }
  a {
    color: inherit;
  }
  a:not([href]):hover {
    text-decoration: none;
  }
</style>
