<script lang="ts">
  import type { State } from "../api/graphql";
  import { MARKS, colour } from "../view/states";

  const { state, stale = false }: { state: State; stale?: boolean } = $props();
</script>

<span class="state">
  <i class={state} style:background={colour(state)} data-mark={MARKS[state]} aria-hidden="true"></i>{state}
</span>
{#if stale}<span class="pill warn" title="No recent data from the scheduler. The state may have changed.">
    stale
  </span>{/if}

<style>
  .state {
    white-space: nowrap;
  }
  i {
    display: inline-grid;
    place-items: center;
    width: 15px;
    height: 15px;
    margin-right: 6px;
    border-radius: 4px;
    vertical-align: 1px;
    font: 700 10px/1 sans-serif;
    color: #fff;
  }
  i::before {
    content: attr(data-mark);
  }
  .held,
  .transferring {
    color: #000;
  }
  .pending,
  .retrying {
    color: var(--text);
  }
  .cancelled {
    color: var(--card);
  }
</style>
