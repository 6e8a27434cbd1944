<script lang="ts">
  import { USAGE } from "../../api/fragments";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import { session } from "../../api/session.svelte";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Filters from "../../parts/Filters.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import PeriodPicker from "../../parts/PeriodPicker.svelte";
  import Table from "../../parts/Table.svelte";
  import { behindTotal, filterParams, jobFilter, within } from "../../view/filter";
  import { amount, percent } from "../../view/format";
  import { link, route } from "../../view/route.svelte";
  import { boundedPeriod, iso } from "../../view/time.svelte";
  import Claimed from "./Claimed.svelte";
  import Pledges from "./Pledges.svelte";
  import Totals from "./Totals.svelte";

  const KEYS = { site: "Site", user: "User", group: "Group", vo: "VO", project: "Project" };
  const SHARES = graphql(
    `
      query Shares($by: GroupBy!, $filter: JobFilter!) {
        usage(by: [$by], filter: $filter) {
          rows {
            key {
              site
              user
              group
              vo
              project
            }
            ...UsageParts
          }
        }
      }
    `,
    [USAGE],
  );

  const { since, until } = $derived(boundedPeriod("7d"));
  const by = $derived(route.choice("by", ["site", "user", "group", "vo", "project"]));
  const filter = $derived({ ...jobFilter("7d"), since: iso(since), until: iso(until) });
  const params = $derived({ ...filterParams("7d"), range: null, since, until });
  const result = live(SHARES, () => ({ by, filter }), 60);
  const rows = $derived(result.data?.usage.rows ?? []);
  const hours = (seconds: number | null): number | null => (seconds === null ? null : seconds / 3600);
</script>

<Heading title="Usage">
  <PeriodPicker usual="7d" ranges={["24h", "7d", "30d", "90d", "1y"]} /><a
    class="button"
    href={link("/report", filterParams("7d"))}
  >
    Report
  </a>
</Heading>
<div><Filters coarse /></div>
{#if !session.has("manager") && !session.seesAll()}<p class="note">
    These totals are of the jobs that you may see. Capacity is the whole sites'.
  </p>{/if}
<Totals {filter} {params} {since} {until}>
  <div class="row">
    <span class="quiet">Stack by</span><Choice label="Stack by" name="by" options={KEYS} chosen={by} />
  </div>
  <Claimed
    {by}
    {filter}
    {params}
    {since}
    {until}
    shares={result.data && !result.isOutdated ? rows.map((row) => ({ ...row, name: row.key[by] })) : null}
  />
</Totals>
<Card title="By {by === 'vo' ? 'VO' : by}">
  <Loaded {result}>
    <Table
      title="Usage by {by}"
      name="shares"
      {rows}
      empty="Nothing ran in this period. Take a longer one."
      columns={[
        {
          label: KEYS[by],
          value: ({ key }) => key[by] ?? "none",
          href: ({ key }) => behindTotal(within(params, { [by]: key[by] })),
        },
        { label: "Core-hours", value: (row) => hours(row.coreSeconds), format: amount },
        { label: "Wasted core-hours", value: (row) => hours(row.wastedCoreSeconds), format: amount },
        { label: "Wasted", value: (row) => row.wastedShare, format: percent },
        { label: "Idle core-hours", value: (row) => hours(row.idleCoreSeconds), format: amount },
        { label: "CPU efficiency", value: (row) => row.cpuEfficiency, format: percent },
        { label: "GPU-hours", value: (row) => hours(row.gpuSeconds), format: amount },
      ]}
    />
  </Loaded>
</Card>
{#if session.has("manager", "siteAdmin") || session.seesAll()}<Pledges sites={filter.site} />{/if}
