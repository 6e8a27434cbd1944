<!-- The table of usage and waste by group. It has billing columns only if some group has billing units. -->
<script lang="ts">
  import Table from "../../parts/Table.svelte";
  import type { Column } from "../../parts/column";
  import { amount, percent } from "../../view/format";
  import { groupingNames, type Grouping } from "../../view/groupings";
  import type { Params } from "../../view/route.svelte";
  import { inHours } from "../../view/units";
  import { keyColumns, type Share } from "./shares";

  const { by, rows, params }: { by: Grouping[]; rows: Share[]; params: Params } = $props();
  const BILLING: Column<Share>[] = [
    { label: "Billing-hours", value: (row) => inHours(row.billingSeconds), format: amount },
    { label: "Core-hours without billing", value: (row) => inHours(row.unbilledCoreSeconds), format: amount },
  ];
  const hasBilling = $derived(rows.some((row) => row.billingSeconds !== null));
</script>

<Table
  title="Usage by {groupingNames(by)}"
  name="shares"
  {rows}
  empty="No job that you may see ran in this period. Choose a longer period."
  columns={[
    ...keyColumns(by, params),
    { label: "Core-hours", value: (row) => inHours(row.coreSeconds), format: amount },
    { label: "Wasted core-hours", value: (row) => inHours(row.wastedCoreSeconds), format: amount },
    { label: "Wasted", value: (row) => row.wastedShare, format: percent },
    { label: "Idle core-hours", value: (row) => inHours(row.idleCoreSeconds), format: amount },
    { label: "CPU efficiency", value: (row) => row.cpuEfficiency, format: percent },
    { label: "GPU-hours", value: (row) => inHours(row.gpuSeconds), format: amount },
    ...(hasBilling ? BILLING : []),
  ]}
/>
