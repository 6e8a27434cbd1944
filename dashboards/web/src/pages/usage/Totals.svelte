<!-- Usage and waste, compared with the previous period. `children` renders between the totals and the waste table. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import { graphql, type JobFilter, type ResultOf, type State } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Bar from "../../charts/Bar.svelte";
  import Card from "../../parts/Card.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import Tile from "../../parts/Tile.svelte";
  import { behindTotal } from "../../view/filter";
  import { UNKNOWN, amount, count, hours, percent } from "../../view/format";
  import { link, type Params } from "../../view/route.svelte";
  import { colour } from "../../view/states";
  import { iso, when } from "../../view/time.svelte";
  import type { UsagePeriod } from "./period.svelte";

  const {
    filter,
    params,
    period,
    children,
  }: { filter: JobFilter; params: Params; period: UsagePeriod; children: Snippet } = $props();
  const REPORT = graphql(`
    fragment Report on UsageReport {
      activeUsers
      implausibleAttempts
      coverage {
        share
        partial
        origins
      }
      total {
        coreSeconds
        gpuSeconds
        cpuEfficiency
        wastedCoreSeconds
        wastedShare
        failedCoreSeconds
        evictedCoreSeconds
        cancelledCoreSeconds
        idleCoreSeconds
        unknownCoreSeconds
      }
    }
  `);
  const TOTALS = graphql(
    `
      query Totals($now: JobFilter!, $before: JobFilter!) {
        now: usage(filter: $now) {
          ...Report
        }
        before: usage(filter: $before) {
          ...Report
        }
      }
    `,
    [REPORT],
  );
  type Report = ResultOf<typeof REPORT>;
  type Figure = (report: Report) => number | null;

  /** The period before. If the chosen period has not ended, only the part of the same length is compared. */
  const earlier = $derived({ since: period.since - period.length, until: period.until - period.length });
  const hasEnded = $derived(earlier.until === period.since);
  const result = live(
    TOTALS,
    () => ({ now: filter, before: { ...filter, since: iso(earlier.since), until: iso(earlier.until) } }),
    60,
  );
  const share = (report?: Report): number => report?.coverage.share ?? 0;
  /** Whether both periods have similar data coverage. A difference in coverage alone would change the totals. */
  const isAsKnown = $derived(
    share(result.data?.before) > 0 && Math.abs(share(result.data?.now) - share(result.data?.before)) < 0.05,
  );
  const areAlike = $derived(
    isAsKnown && String(result.data?.now.coverage.origins) === String(result.data?.before.coverage.origins),
  );

  function change(figure: Figure, isShare = false): string {
    const [now, before] = [result.data?.now, result.data?.before].map((report) => report && figure(report));
    if (!areAlike || now == null || before == null || (before === 0 && !isShare)) return UNKNOWN;
    const points = Math.round(100 * (isShare ? now - before : now / before - 1));
    return points === 0 ? "±0%" : `${points > 0 ? "+" : "−"}${Math.abs(points)}${isShare ? " points" : "%"}`;
  }

  const WASTED: State[] = ["failed", "retrying", "evicted", "held", "cancelled"];
  const tiles = $derived<[string, Figure, (value: number | null) => string, string][]>([
    ["Core-hours used", ({ total }) => total.coreSeconds, hours, behindTotal(params)],
    ["Core-hours wasted", ({ total }) => total.wastedCoreSeconds, hours, behindTotal({ ...params, state: WASTED })],
    ["CPU efficiency", ({ total }) => total.cpuEfficiency, percent, behindTotal({ ...params, sort: "cpuEfficiency" })],
    ["GPU-hours used", ({ total }) => total.gpuSeconds, hours, behindTotal({ ...params, gpus: "1.." })],
    ["Active users", (report) => report.activeUsers, count, link("/users", { ...params, only: "active" })],
  ]);
  interface Waste {
    label: string;
    state: State;
    figure: Figure;
    href: string;
  }
  const wastes = $derived<Waste[]>([
    {
      label: "Failed",
      state: "failed",
      figure: ({ total }) => total.failedCoreSeconds,
      href: behindTotal({ ...params, state: ["failed", "retrying"] }),
    },
    {
      label: "Evicted or held",
      state: "evicted",
      figure: ({ total }) => total.evictedCoreSeconds,
      href: behindTotal({ ...params, state: ["evicted", "held"] }),
    },
    {
      label: "Removed",
      state: "cancelled",
      figure: ({ total }) => total.cancelledCoreSeconds,
      href: behindTotal({ ...params, state: "cancelled" }),
    },
    {
      label: "Idle cores",
      state: "pending",
      figure: ({ total }) => total.idleCoreSeconds,
      href: behindTotal({ ...params, state: "succeeded", sort: "cpuEfficiency" }),
    },
  ]);
  const over = (value: number | null, whole: number): number | null =>
    value === null || whole === 0 ? null : value / whole;
</script>

<Loaded {result} height={110}>
  {#snippet children({ now, before })}
    <div class="tiles">
      {#each tiles as [label, figure, format, href] (label)}
        <Tile {label} {href} value={share(now) > 0 ? format(figure(now)) : UNKNOWN}>
          {#if areAlike}{change(figure, format === percent)} on the period before{:else}no fair comparison{/if}<br
          />{percent(now.coverage.share)} of the period has data
        </Tile>
      {/each}
    </div>
    {#if now.coverage.partial.length > 0 || !areAlike || !hasEnded || now.implausibleAttempts > 0 || now.total.unknownCoreSeconds > 0}
      <p class="fine">
        {#if now.coverage.partial.length > 0}Part of the period has no data from {now.coverage.partial.join(", ")}.{/if}
        {#if !isAsKnown}{percent(before.coverage.share)} of the period before has data, so the two are not compared.
        {:else if !areAlike}Other schedulers reported in the period before, so the two are not compared.
        {:else if !hasEnded}This period has not ended, so it is compared with the same part of the period before: {when(
            earlier.since,
          )} to {when(earlier.until)}.{/if}
        {#if now.implausibleAttempts > 0}{count(now.implausibleAttempts)} of the attempts have impossible dates or values,
          which are left out.{/if}
        {#if now.total.unknownCoreSeconds > 0}<a href={behindTotal({ ...params, state: "unknown" })}>
            {hours(now.total.unknownCoreSeconds)} core-hours
          </a> have an unknown outcome, and do not count as wasted.{/if}
      </p>
    {/if}
  {/snippet}
</Loaded>
{@render children()}
{#if result.data}
  {const { now, before } = $derived(result.data)}
  {#snippet bar({ label, state, figure, href }: Waste)}
    <Bar
      whole={Math.max(...wastes.map((waste) => waste.figure(now) ?? 0))}
      parts={[{ label, href, value: figure(now) ?? 0, colour: colour(state) }]}
    />
  {/snippet}
  <Card
    title="Where core-hours were lost"
    note="“Wasted” is the sum of the first three rows. It leaves out work that checkpoints saved. Idle cores were claimed by successful jobs, but not used."
  >
    <Table
      title="Lost core-hours"
      name="waste"
      rows={wastes}
      empty=""
      columns={[
        { label: "Cause", value: ({ label }) => label, href: ({ href }) => href },
        { label: "Amount", value: ({ figure }) => figure(now), cell: bar, exportAs: null },
        { label: "Core-hours", value: ({ figure }) => over(figure(now), 3600), format: amount },
        { label: "Of all used", value: ({ figure }) => over(figure(now), now.total.coreSeconds), format: percent },
        {
          label: "Period before",
          value: ({ figure }) => (areAlike ? over(figure(before), 3600) : null),
          format: amount,
        },
        {
          label: "Change",
          value: ({ figure }) =>
            areAlike ? over((figure(now) ?? 0) - (figure(before) ?? 0), figure(before) ?? 0) : null,
          text: ({ figure }) => change(figure),
          format: percent,
          exportAs: "Change, as a fraction",
        },
      ]}
    />
  </Card>
{/if}
