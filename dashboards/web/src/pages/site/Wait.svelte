<script lang="ts">
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Histogram from "../../charts/Histogram.svelte";
  import Card from "../../parts/Card.svelte";
  import Facts from "../../parts/Facts.svelte";
  import { duration } from "../../view/format";
  import { iso } from "../../view/time.svelte";

  const { ended, caveat }: { ended: { site: string; endedSince: number; endedUntil: number }; caveat?: string } =
    $props();
  const WAIT = graphql(`
    query SiteWait($filter: JobFilter!) {
      groups(filter: $filter, retries: all) {
        waitSeconds {
          median
          p95
          max
        }
      }
    }
  `);
  const filter = $derived({ site: [ended.site], endedSince: iso(ended.endedSince), endedUntil: iso(ended.endedUntil) });
  const result = live(WAIT, () => ({ filter }), 30);
  const wait = $derived(result.data?.groups[0]?.waitSeconds);
</script>

<Card title="Queue wait" note={caveat ?? "The attempts that ended here in this period"}>
  {#if caveat && result.data && wait?.median == null}
    <p class="quiet">You may not see other people's jobs here, so their waiting times are not shown.</p>
  {:else}
    <Facts
      facts={[
        ["Median", duration(wait?.median)],
        ["95% within", duration(wait?.p95)],
        ["Longest", duration(wait?.max)],
      ]}
    />
    <Histogram of="waitSeconds" {filter} params={{ ...ended, retries: "all" }} />
  {/if}
</Card>
