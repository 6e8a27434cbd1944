<!-- Renders a query's loading state, error or data. -->
<script lang="ts" generics="R">
  import type { Snippet } from "svelte";
  import type { Live } from "../api/live.svelte";
  import { sentence } from "../view/format";
  import Prose from "./Prose.svelte";

  const { result, height = 120, children }: { result: Live<R>; height?: number; children: Snippet<[R]> } = $props();
</script>

{#if result.data !== undefined}
  <div class={["stack", { outdated: result.isOutdated }]} aria-busy={result.isOutdated}>
    {@render children(result.data)}
  </div>
{:else if result.error !== null}
  <p class="note bad" role="alert">
    <Prose text={sentence(result.error)} /> <button class="small" onclick={() => result.round++}>Try again</button>
  </p>
{:else}
  <div class="waiting" aria-busy="true" style:height="{height}px"><span class="unseen">Loading</span></div>
{/if}

<style>
  p {
    white-space: pre-line;
  }
  .outdated {
    opacity: 0.45;
    transition: opacity 0.1s 0.15s;
  }
  .waiting {
    background: var(--raised);
    border-radius: 8px;
  }
</style>
