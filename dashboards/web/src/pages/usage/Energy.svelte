<!-- Measured energy and its CO2 by group, each beside the amount that it leaves out. -->
<script lang="ts">
  import Facts from "../../parts/Facts.svelte";
  import Table from "../../parts/Table.svelte";
  import { amount, type Maybe } from "../../view/format";
  import { groupingNames, type Grouping } from "../../view/groupings";
  import type { Params } from "../../view/route.svelte";
  import { inHours, inKilograms, inKilowattHours } from "../../view/units";
  import { keyColumns, type Shares } from "./shares";

  const { by, usage, params }: { by: Grouping[]; usage: Shares; params: Params } = $props();

  interface Figure {
    label: string;
    value: (totals: Shares["total"]) => Maybe;
  }
  const ENERGY: Figure[] = [
    { label: "Measured kWh", value: (totals) => inKilowattHours(totals.energyJoules) },
    { label: "Unmeasured core-hours", value: (totals) => inHours(totals.unmeasuredCoreSeconds) },
  ];
  const CO2: Figure[] = [
    { label: "kg CO2", value: (totals) => inKilograms(totals.co2Grams) },
    { label: "kWh without CO2 factor", value: (totals) => inKilowattHours(totals.joulesWithoutCo2) },
  ];
  const hasCo2 = $derived(usage.total.co2Grams !== null);
  const figures = $derived(hasCo2 ? [...ENERGY, ...CO2] : ENERGY);
  const rows = $derived(usage.rows.toSorted((a, b) => (b.energyJoules ?? -1) - (a.energyJoules ?? -1)));
</script>

<Facts facts={figures.map(({ label, value }) => [`${label}, in all`, amount(value(usage.total))])} />
<Table
  title="Energy by {groupingNames(by)}"
  name="energy"
  {rows}
  first={5}
  empty=""
  columns={[...keyColumns(by, params), ...figures.map((figure) => ({ ...figure, format: amount }))]}
/>
{#if !hasCo2}
  <p class="fine">CO2 is unknown until a site's admin enters “Emission factors” on the site's page.</p>
{/if}
