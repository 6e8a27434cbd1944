<!-- A task's job counts by state, as a bar and as text. -->
<script lang="ts">
  import type { Counts } from "../api/fragments";
  import Bar from "../charts/Bar.svelte";
  import { jobsLink } from "../view/filter";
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
      href: jobsLink({ task: task.id, state }),
    }));
    const rest = {
      "probes cut off": task.lastRetry.probesCutOff,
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
    return [...ofStates, ...others]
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
