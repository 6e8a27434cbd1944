<!--
  A histogram of one measure over the attempts that match `filter`. `params` is the same filter as URL parameters of the
  jobs page.
-->
<script lang="ts">
  import { graphql, type JobFilter, type Measure } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import { MEASURES, boundsParam, jobsLink } from "../view/filter";
  import type { Params } from "../view/route.svelte";
  import { colour } from "../view/states";
  import Chart from "./Chart.svelte";
  import type { Span } from "./series";

  const { of, filter, params }: { of: Measure; filter: JobFilter; params: Params } = $props();
  const BINS = graphql(`
    query Bins($of: Measure!, $filter: JobFilter!, $retries: Retries!) {
      histogram(of: $of, filter: $filter, retries: $retries) {
        min
        max
        count
      }
    }
  `);
  const result = live(
    BINS,
    () => ({ of, filter, retries: params.retries === "all" ? ("all" as const) : ("last" as const) }),
    30,
  );
  const { label, format } = $derived(MEASURES[of]);
</script>

<Loaded {result} height={170}>
  {#snippet children({ histogram: bins })}
    {#if bins.length === 0}
      <p class="quiet">No job in this selection has reported this value.</p>
    {:else}
      {const width = $derived(bins[1]?.min ?? 1)}
      {const name = (index: number) => {
        const { min, max } = bins[index] ?? { min: 0, max: null };
        return max === null
          ? `${format(min)} or more`
          : min === max
            ? format(min)
            : `${format(min)} to ${format(min + width)}`;
      }}
      {const href = (index: number) => jobsLink({ ...params, [of]: boundsParam(bins[index]?.min, bins[index]?.max) })}
      <Chart
        title={label}
        height={140}
        axis={{ tick: format, name, isDiscrete: bins[0]?.max === 0 && width === 1 }}
        spans={bins.map(({ min }): Span => [min, min + width])}
        series={[
          {
            label: params.retries === "all" ? "attempts" : "jobs",
            colour: colour("running"),
            values: bins.map((bin) => bin.count),
            href,
          },
        ]}
      />
    {/if}
  {/snippet}
</Loaded>
