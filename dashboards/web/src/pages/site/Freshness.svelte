<script lang="ts">
  import { roughly } from "../../view/format";
  import { clock, seconds } from "../../view/time.svelte";

  const { site }: { site: { running: number | null; asOf: string | null; staleOrigins: string[] } } = $props();
</script>

{#if site.asOf === null}
  <span class="pill">no data</span>
{:else if site.running === null}
  <span class="pill warn">stale for {roughly(clock.now - seconds(site.asOf))}</span>
{:else if site.staleOrigins.length > 0}
  <span class="pill warn" title="No recent data from {site.staleOrigins.join(', ')}">partly stale</span>
{:else}
  <span class="pill good">live</span>
{/if}
