<!-- The list of users, or of projects. -->
<script lang="ts">
  import { COUNTS, USAGE } from "../api/fragments";
  import { graphql, type GroupBy } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import { selectJobs } from "../api/selection.svelte";
  import { session } from "../api/session.svelte";
  import Bar from "../charts/Bar.svelte";
  import Filters from "../parts/Filters.svelte";
  import Heading from "../parts/Heading.svelte";
  import Histograms from "../parts/Histograms.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import PeriodPicker from "../parts/PeriodPicker.svelte";
  import Table from "../parts/Table.svelte";
  import type { Column } from "../parts/column";
  import { behindTotal, failuresLink, filterParams, within } from "../view/filter";
  import { amount, count, percent } from "../view/format";
  import { link, route } from "../view/route.svelte";
  import { colour, failures } from "../view/states";
  import { period, periodParams } from "../view/time.svelte";

  const { by }: { by: "user" | "project" } = $props();
  const LIST = graphql(
    `
      query People($by: [GroupBy!]!, $filter: JobFilter!) {
        usage(by: $by, filter: $filter) {
          rows {
            key {
              user
              origin
              project
            }
            ...UsageParts
          }
        }
        groups(by: $by, filter: $filter, retries: all) {
          key {
            user
            origin
            project
          }
          states {
            ...Counts
          }
        }
      }
    `,
    [COUNTS, USAGE],
  );
  const title = $derived(by === "user" ? "Users" : "Projects");
  const totalsOnly = $derived(session.seesOnlyTotals());
  const selection = selectJobs("7d");
  const filter = $derived(selection.current.filter);
  const result = live(
    LIST,
    () => filter && { by: (by === "user" ? ["user", "origin"] : ["project"]) as GroupBy[], filter },
    60,
  );

  const rows = $derived.by(() => {
    const [used, counted] = [result.data?.usage.rows ?? [], result.data?.groups ?? []];
    const usage = new Map(used.map((row) => [JSON.stringify(row.key), row]));
    const states = new Map(counted.map((group) => [JSON.stringify(group.key), group.states]));
    // Active users are those whose jobs ran in the period. Erased users do not count.
    const listed =
      route.params.get("only") === "active"
        ? used.filter(({ key }) => key.user !== "(anonymous)")
        : [...used, ...counted];
    const keys = new Map(listed.map(({ key }) => [JSON.stringify(key), key]));
    return [...keys].map(([id, key]) => ({ key, usage: usage.get(id), states: states.get(id) }));
  });
  type Row = (typeof rows)[number];
  const params = ({ key }: Row) =>
    within(filterParams("7d"), by === "user" ? { user: key.user, origin: key.origin } : { project: key.project });
  const inHours = (seconds: number | null | undefined): number => (seconds ?? 0) / 3600;

  const origin: Column<Row> = { label: "Origin", value: ({ key }) => key.origin };
  const counts: Column<Row>[] = [
    { label: "Attempts", value: ({ states }) => states?.total, format: count, href: (row) => behindTotal(params(row)) },
    {
      label: "Failed",
      value: ({ states }) => states && failures(states),
      format: count,
      href: (row) => failuresLink(params(row)),
    },
    {
      label: "Running",
      value: ({ states }) => states?.running,
      format: count,
      href: (row) => behindTotal({ ...params(row), state: "running" }),
    },
  ];
</script>

{#snippet more(row: Row)}
  <a href={link("/report", params(row))}>Report</a>
  {#if by === "user" && session.seesAll()}
    · <a href={link("/tasks", { as: row.key.user, at: row.key.origin, ...periodParams(period("7d")) })}>
      Their view
    </a>{/if}
{/snippet}
{#snippet share(row: Row)}
  {const [all, wasted] = $derived([row.usage?.coreSeconds ?? 0, row.usage?.wastedCoreSeconds ?? 0])}
  <Bar
    whole={rows[0]?.usage?.coreSeconds ?? 1}
    parts={[
      { label: "used", value: all - wasted, colour: colour("running"), href: behindTotal(params(row)) },
      {
        label: "wasted",
        value: wasted,
        colour: colour("failed"),
        href: behindTotal({ ...params(row), state: ["failed", "retrying", "evicted", "held", "cancelled"] }),
      },
    ]}
  />
{/snippet}

<Heading {title}><PeriodPicker usual="7d" ranges={["24h", "7d", "30d", "all"]} /></Heading>
<Filters coarse={totalsOnly} selection={selection.current} />
<div class="surface">
  <Loaded {result} height={400}>
    <Table
      {title}
      name="list"
      {rows}
      first={12}
      empty="No job that you may see ran in this period. Choose a longer period, or remove a filter."
      columns={[
        {
          label: by === "user" ? "User" : "Project",
          value: ({ key }) => key[by] ?? "none",
          href: (row) => behindTotal(params(row)),
        },
        ...(by === "user" ? [origin] : []),
        { label: "Core-hours", value: ({ usage }) => inHours(usage?.coreSeconds), format: amount },
        { label: "Used and wasted", value: ({ usage }) => usage?.coreSeconds, cell: share, exportAs: null },
        { label: "Wasted", value: ({ usage }) => usage?.wastedShare, format: percent },
        { label: "CPU efficiency", value: ({ usage }) => usage?.cpuEfficiency, format: percent },
        { label: "GPU-hours", value: ({ usage }) => inHours(usage?.gpuSeconds), format: amount },
        ...(totalsOnly ? [] : counts),
        { label: "More", value: () => null, cell: more, exportAs: null, isNarrow: true },
      ]}
    />
  </Loaded>
</div>
{#if filter && !totalsOnly}<Histograms {filter} params={{ ...filterParams("7d"), retries: "all" }} />{/if}
