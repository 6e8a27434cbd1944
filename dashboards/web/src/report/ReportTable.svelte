<script lang="ts">
  import Table from "../parts/Table.svelte";
  import type { Column } from "../parts/column";
  import { UNKNOWN } from "../view/format";
  import { ownLink } from "../view/route.svelte";
  import { LEVELS, type Section } from "./content";

  const { table }: { table: Section["tables"][number] } = $props();
  const rows = $derived((table.columns[0]?.texts ?? []).map((_, row) => row));
  const columns = $derived(
    table.columns.map(({ label, numeric, unit, texts, numbers, links, levels }): Column<number> => ({
      label,
      value: (row) => (numbers.length > 0 ? numbers[row] : texts[row] === UNKNOWN ? null : texts[row]),
      text: (row) => texts[row] ?? "",
      format: numeric ? String : undefined,
      href: (row) => (links[row] ? ownLink(links[row]) : undefined),
      level: (row) => (levels[row] ? LEVELS[levels[row]] : undefined),
      exportAs: unit ? `${label}, ${unit}` : label,
    })),
  );
</script>

<Table
  title={table.title}
  name={table.title.toLowerCase().replace(/\W+/g, "-")}
  {rows}
  {columns}
  empty="Nothing to list."
  first={table.title === "Footprint" ? 16 : 12}
/>
