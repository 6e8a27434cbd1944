<script lang="ts">
  import type { JobFilter, Measure } from "../api/graphql";
  import Histogram from "../charts/Histogram.svelte";
  import { MEASURES } from "../view/filter";
  import type { Params } from "../view/route.svelte";
  import Card from "./Card.svelte";

  const {
    filter,
    params,
    measures = ["wallSeconds", "cpuEfficiency", "memoryBytes", "cpus"],
  }: { filter: JobFilter; params: Params; measures?: Measure[] } = $props();
</script>

<div class="columns narrow">
  {#each measures as of (of)}
    <Card title={MEASURES[of].label}><Histogram {of} {filter} {params} /></Card>
  {/each}
</div>
