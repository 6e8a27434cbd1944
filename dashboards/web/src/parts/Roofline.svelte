<script lang="ts">
  import { graphql, type JobFilter } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import Drawing from "../report/Drawing.svelte";
  import { DRAWING } from "../report/content";
  import Card from "./Card.svelte";
  import Loaded from "./Loaded.svelte";

  const { filter, retries }: { filter: JobFilter; retries: "last" | "all" } = $props();
  const DENSITY = graphql(
    `
      query Roofline($filter: JobFilter!, $retries: Retries!) {
        roofline(filter: $filter, retries: $retries) {
          ...DrawingParts
        }
      }
    `,
    [DRAWING],
  );
  const result = live(DENSITY, () => ({ filter, retries }), 60);
</script>

<Card title="Roofline">
  <Loaded {result} height={260}>
    {#snippet children({ roofline })}
      {#if roofline}<Drawing drawing={roofline} />{:else}<p class="quiet">
          None of these has ended with FLOP/s and memory bandwidth of its own. cc-metric-collector with LIKWID supplies
          them.
        </p>{/if}
    {/snippet}
  </Loaded>
</Card>
