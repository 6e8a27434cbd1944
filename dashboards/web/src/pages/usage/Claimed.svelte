<!-- Claimed cores and GPUs over time. The largest `shares` each get a series, and the rest are combined into one. -->
<script lang="ts">
  import { graphql, type JobFilter } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Chart from "../../charts/Chart.svelte";
  import type { Series, Span } from "../../charts/series";
  import Card from "../../parts/Card.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import { behindTotal } from "../../view/filter";
  import { groupingNames, type Grouping } from "../../view/groupings";
  import type { Params } from "../../view/route.svelte";
  import { PALETTE, colour } from "../../view/states";
  import { clock, intervalFor, iso, seconds } from "../../view/time.svelte";
  import { GROUP_KEY, type Share } from "./shares";

  type Amount = "coreSeconds" | "gpuSeconds";
  interface Props {
    by: Grouping;
    /** The period's usage, grouped by `by` and perhaps by more fields. Undefined while it loads. */
    shares: Share[] | undefined;
    filter: JobFilter;
    params: Params;
    since: number;
    until: number;
  }
  const { by, shares, filter, params, since, until }: Props = $props();
  const STEPS = graphql(
    `
      query Claimed(
        $by: GroupBy!
        $all: JobFilter!
        $top: JobFilter!
        $site: [String!]
        $since: Time!
        $until: Time!
        $interval: Interval!
        $zone: String!
      ) {
        all: usage(filter: $all, interval: $interval, timeZone: $zone) {
          rows {
            start
            end
            coreSeconds
            gpuSeconds
          }
        }
        top: usage(by: [$by], filter: $top, interval: $interval, timeZone: $zone) {
          rows {
            start
            key {
              ...GroupKeyParts
            }
            coreSeconds
            gpuSeconds
          }
        }
        capacity: capacityOverTime(site: $site, since: $since, until: $until, interval: $interval, timeZone: $zone) {
          start
          end
          cpus
          gpus
        }
      }
    `,
    [GROUP_KEY],
  );

  function largest(amount: Amount): string[] {
    const totals: Record<string, number> = Object.create(null);
    for (const share of shares ?? []) {
      const name = share.key[by];
      if (name !== null && share[amount] > 0) totals[name] = (totals[name] ?? 0) + share[amount];
    }
    const ranked = Object.entries(totals).sort(([, a], [, b]) => b - a);
    return ranked.slice(0, PALETTE.length).map(([name]) => name);
  }
  const interval = $derived(intervalFor(until - since));
  const result = live(
    STEPS,
    () => {
      if (!shares) return null;
      const top = { ...filter, [by]: [...new Set([...largest("coreSeconds"), ...largest("gpuSeconds")])] };
      return {
        by,
        all: filter,
        top,
        site: filter.site,
        since: iso(since),
        until: iso(until),
        interval,
        zone: clock.zone,
      };
    },
    60,
  );

  const steps = $derived(
    [
      ...new Map(
        [...(result.data?.all.rows ?? []), ...(result.data?.capacity ?? [])].map(({ start, end }) => [
          start ?? "",
          end ?? "",
        ]),
      ),
    ].sort(),
  );
  const spans = $derived(steps.map(([start, end]): Span => [seconds(start), seconds(end)]));

  function series(amount: Amount): Series[] {
    const totals = new Map(result.data?.all.rows.map((row) => [row.start, row[amount]]));
    const parts = new Map(result.data?.top.rows.map((row) => [`${row.start} ${row.key[by]}`, row[amount]]));
    const of = (name: string, start: string): number => parts.get(`${start} ${name}`) ?? 0;
    const means = (total: (start: string) => number): Series["values"] =>
      steps.map(([start, end]) => (totals.has(start) ? total(start) / (seconds(end) - seconds(start)) : null));
    const href = (key: Params) => (index: number) =>
      behindTotal({
        ...params,
        ...key,
        since: spans[index]?.[0],
        until: spans[index]?.[1],
        gpus: amount === "gpuSeconds" ? "1.." : null,
      });
    const names = largest(amount);
    // A name has the same colour in both charts.
    const kept = names.map((name) => PALETTE[largest("coreSeconds").indexOf(name)]);
    const spare = PALETTE.filter((each) => !kept.includes(each)).reverse();
    const rest = means((start) =>
      Math.max(0, (totals.get(start) ?? 0) - names.reduce((sum, name) => sum + of(name, start), 0)),
    );
    return [
      ...names.map((name, rank) => ({
        label: name,
        colour: kept[rank] ?? spare.shift() ?? "",
        values: means((start) => of(name, start)),
        href: href({ [by]: name }),
      })),
      ...(rest.some(Boolean)
        ? [{ label: names.length > 0 ? "others" : "all", colour: colour("pending"), values: rest, href: href({}) }]
        : []),
    ];
  }
  const hasGpus = $derived(
    result.data?.all.rows.some((row) => row.gpuSeconds > 0) || result.data?.capacity.some((step) => step.gpus > 0),
  );
</script>

{#snippet chart(title: string, amount: Amount, resource: "cpus" | "gpus", height: number)}
  <Card {title} note="The mean of each {interval}">
    <Loaded {result} height={height + 30}>
      {#snippet children({ capacity })}
        {const limits = $derived(new Map(capacity.map((step) => [step.start, step[resource]])))}
        {#if spans.length === 0}
          <p class="quiet">No job that you may see ran in this period. Choose a longer period.</p>
        {:else}
          <Chart
            title="{title} by {groupingNames([by])}"
            {spans}
            {height}
            domain={[since, until]}
            series={series(amount)}
            limit={capacity.length > 0
              ? { label: "capacity", values: steps.map(([start]) => limits.get(start) ?? null) }
              : undefined}
          />
        {/if}
      {/snippet}
    </Loaded>
  </Card>
{/snippet}

{@render chart("Claimed cores", "coreSeconds", "cpus", 270)}
{#if hasGpus}{@render chart("Claimed GPUs", "gpuSeconds", "gpus", 170)}{/if}
