<!-- Delivered against pledged work, for one month or quarter. By default it is the one in which `until` lies. -->
<script lang="ts">
  import { graphql, type ResultOf } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Bar from "../../charts/Bar.svelte";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import { behindTotal } from "../../view/filter";
  import { count, percent } from "../../view/format";
  import { changed, go, pageOf, route } from "../../view/route.svelte";
  import { colour } from "../../view/states";
  import { clock, iso, seconds, wallClock } from "../../view/time.svelte";

  const { sites, until }: { sites?: readonly string[] | null; until: number } = $props();
  const DELIVERIES = graphql(`
    query Deliveries($since: Time!, $until: Time!, $interval: Interval!) {
      deliveries(since: $since, until: $until, interval: $interval) {
        site
        start
        countedSince
        countedUntil
        deliveredHs23Hours
        pledgedHs23Hours
        coverage {
          share
        }
      }
    }
  `);
  type Row = ResultOf<typeof DELIVERIES>["deliveries"][number];

  const interval = $derived(route.choice("pledges", ["month", "quarter"]));
  /** The chosen month, such as `2026-11`. */
  const month = $derived(route.params.get("pledged")?.match(/^\d{4}-(0[1-9]|1[0-2])$/)?.[0] ?? lastMonth());
  const firstYear = $derived(Math.min(Number(month.slice(0, 4)), Number(iso(clock.minute).slice(0, 4)) - 1));
  const result = live(
    DELIVERIES,
    () => ({
      interval,
      since: `${firstYear}-01-01T00:00:00Z`,
      until: iso(clock.minute),
    }),
    300,
  );
  const all = $derived(result.data?.deliveries.filter(({ site }) => sites?.includes(site) ?? true) ?? []);
  const chosen = $derived(interval === "month" ? month : firstMonthOfQuarter(month));
  const months = $derived([...new Set([chosen, ...all.map(({ start }) => start.slice(0, 7))])].sort().reverse());
  const rows = $derived(
    all
      .filter(({ start }) => start.startsWith(chosen))
      .toSorted((a, b) => Number(!a.pledgedHs23Hours) - Number(!b.pledgedHs23Hours)),
  );

  /** Returns the month in which the page's period ends, unless that month has not begun in UTC yet. */
  function lastMonth(): string {
    const [local, utcNow] = [wallClock(until - 1).slice(0, 7), iso(clock.minute - 1).slice(0, 7)];
    return local < utcNow ? local : utcNow;
  }

  function firstMonthOfQuarter(month: string): string {
    const number = Number(month.slice(5));
    return `${month.slice(0, 5)}${String(number - ((number - 1) % 3)).padStart(2, "0")}`;
  }

  const ratio = (row: Row): number | null =>
    row.pledgedHs23Hours && row.coverage.share ? row.deliveredHs23Hours / row.pledgedHs23Hours : null;
  const jobs = ({ site, countedSince, countedUntil }: Row): string =>
    behindTotal({ site, since: seconds(countedSince), until: seconds(countedUntil) });
  /** Returns a bar's colour. A shortfall is highlighted only if at least 95% of the period has data. */
  const tone = (row: Row, share: number): string =>
    colour(share >= 1 ? "succeeded" : (row.coverage.share ?? 0) < 0.95 ? "other" : "held");
  function words(start: string): string {
    const name = new Date(start).toLocaleDateString("en-GB", { timeZone: "UTC", month: "long" });
    return `${interval === "month" ? name : `Q${(Number(start.slice(5, 7)) + 2) / 3}`} ${start.slice(0, 4)}`;
  }
</script>

{#snippet bar(row: Row)}
  {const [share, whole] = $derived([ratio(row), Math.max(1, ...rows.map((other) => ratio(other) ?? 0))])}
  {#if share !== null}
    <div class="against" style:--pledge="{100 / whole}%">
      <Bar {whole} parts={[{ label: "delivered", value: share, colour: tone(row, share), href: jobs(row) }]} />
    </div>
  {/if}
{/snippet}

<Card
  title="Delivered against pledge"
  note="Claimed core-hours times each site's HEPScore23, for a whole UTC month or quarter, up to now. The line marks the pledge."
>
  {#snippet tools()}
    {#if all.length > 0}
      <div class="row">
        <select
          aria-label="Period of the pledges"
          value={chosen}
          onchange={(event) => go(changed({ pledged: event.currentTarget.value }))}
        >
          {#each months as start (start)}<option value={start}>{words(start)}</option>{/each}
        </select>
        <Choice
          label="Pledges by"
          name="pledges"
          options={{ month: "Month", quarter: "Quarter" }}
          chosen={interval}
          also={{ pledged: null }}
        />
      </div>
    {/if}
  {/snippet}
  <Loaded {result}>
    <Table
      title="Delivered against pledge, {words(chosen)}"
      name="pledges"
      {rows}
      first={20}
      empty="No site whose totals you may see has a benchmark score for {words(
        chosen,
      )}. A site's admin enters the score under “Links and pledges” on the site's page."
      columns={[
        { label: "Site", value: (row) => row.site, href: (row) => pageOf("sites", row.site) },
        { label: "Against pledge", value: ratio, cell: bar, exportAs: null },
        { label: "Share of pledge", value: ratio, format: percent },
        {
          label: "Delivered, HS23-hours",
          value: (row) => (row.coverage.share ? row.deliveredHs23Hours : null),
          format: count,
          href: jobs,
        },
        { label: "Pledged, HS23-hours", value: (row) => row.pledgedHs23Hours, format: count },
        { label: "Counted", value: (row) => `${row.countedSince.slice(0, 10)} to ${row.countedUntil.slice(0, 10)}` },
        { label: "Period with data", value: (row) => row.coverage.share, format: percent },
      ]}
    />
  </Loaded>
</Card>

<style>
  .against {
    position: relative;
  }
  .against::after {
    content: "";
    position: absolute;
    top: -4px;
    bottom: -4px;
    left: calc(var(--pledge) - 1px);
    border-left: 2px solid var(--text);
  }
</style>
