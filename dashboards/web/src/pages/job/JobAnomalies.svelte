<!-- The anomaly model's results for an attempt's nodes. Renders nothing if there are no samples. -->
<script lang="ts">
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import SectionCard from "../../report/SectionCard.svelte";
  import { SECTION } from "../../report/content";

  /** `place` is the attempt's index among the attempts that the user may see. */
  const { id, place }: { id: string; place: number } = $props();
  const ANOMALIES = graphql(
    `
      query JobAnomalies($id: String!, $place: Int!) {
        attempts(filter: { jobId: [$id] }, sort: [{ by: retry }], skip: $place, first: 1) {
          nodes {
            ended
            anomalies {
              sections {
                ...SectionParts
              }
            }
          }
        }
      }
    `,
    [SECTION],
  );
  const result = live(
    ANOMALIES,
    () => ({ id, place }),
    (data) => (data?.attempts.nodes[0]?.ended ? 300 : 60),
  );
  const sections = $derived(result.data?.attempts.nodes[0]?.anomalies?.sections);
</script>

{#if sections ?? result.error}
  <Loaded {result}>
    {#each sections ?? [] as section (section.title)}<SectionCard {section} isElapsed />{/each}
  </Loaded>
{/if}
