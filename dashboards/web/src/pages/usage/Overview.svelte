<!-- The cards of the Usage page, for a known period. -->
<script lang="ts">
  import { live } from "../../api/live.svelte";
  import { session } from "../../api/session.svelte";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import GroupingPicker from "../../parts/GroupingPicker.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import { filterParams, jobFilter } from "../../view/filter";
  import { ALL_GROUPINGS, GROUPINGS, MAX_GROUPINGS, groupingNames, groupingsIn } from "../../view/groupings";
  import { changed } from "../../view/route.svelte";
  import { iso } from "../../view/time.svelte";
  import Budgets from "../budgets/Budgets.svelte";
  import Breakdown from "./Breakdown.svelte";
  import Claimed from "./Claimed.svelte";
  import Energy from "./Energy.svelte";
  import Pledges from "./Pledges.svelte";
  import Totals from "./Totals.svelte";
  import type { UsagePeriod } from "./period.svelte";
  import { SHARES } from "./shares";

  const { period }: { period: UsagePeriod } = $props();
  const { since, until } = $derived(period);
  const stackedBy = $derived(groupingsIn("by")[0] ?? "site");
  const by = $derived([...new Set([stackedBy, ...groupingsIn("and")])].slice(0, MAX_GROUPINGS));
  const filter = $derived({ ...jobFilter("7d"), since: iso(since), until: iso(until) });
  const params = $derived({ ...filterParams("7d"), range: null, since, until });
  const result = live(SHARES, () => ({ by, filter }), 60);
  const shares = $derived(result.isOutdated ? undefined : result.data?.usage.rows);
</script>

{#if !session.has("manager") && !session.seesAll()}<p class="note">
    These totals count only the jobs that you may see. The capacity is that of the whole sites.
  </p>{/if}
<Totals {filter} {params} {period}>
  <Budgets projects={filter.project} />
  <div class="row">
    <span class="quiet">Stack by</span><Choice label="Stack by" name="by" options={GROUPINGS} chosen={stackedBy} />
  </div>
  {#if result.data || result.error === null}<Claimed by={stackedBy} {filter} {params} {since} {until} {shares} />{/if}
</Totals>
<Card title="By {groupingNames(by)}">
  {#snippet tools()}
    <GroupingPicker
      label="And by"
      options={ALL_GROUPINGS.filter((grouping) => grouping !== stackedBy)}
      chosen={by.slice(1)}
      max={MAX_GROUPINGS - 1}
      href={(and) => changed({ and })}
    />
  {/snippet}
  <Loaded {result}>
    {#snippet children({ usage })}<Breakdown {by} rows={usage.rows} {params} />{/snippet}
  </Loaded>
</Card>
{#if result.data?.usage.total.energyJoules != null}
  <Card title="Energy" note="Measured energy only. A measurement may cover only a part of a job's hardware.">
    <Loaded {result}>
      {#snippet children({ usage })}<Energy {by} {usage} {params} />{/snippet}
    </Loaded>
  </Card>
{/if}
{#if session.has("manager", "siteAdmin") || session.seesAll()}<Pledges sites={filter.site} {until} />{/if}
