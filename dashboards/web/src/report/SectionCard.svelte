<script lang="ts">
  import type { Snippet } from "svelte";
  import Card from "../parts/Card.svelte";
  import Drawing from "./Drawing.svelte";
  import MetricChart from "./MetricChart.svelte";
  import ReportTable from "./ReportTable.svelte";
  import type { Section } from "./content";

  const {
    section,
    changes,
    isElapsed,
    tools,
  }: { section: Section; changes?: (number | null)[]; isElapsed?: boolean; tools?: Snippet } = $props();
</script>

<Card title={section.title} note={section.note ?? undefined} {tools}>
  {#each section.observations as { text }, index (index)}<p class="note warn">{text}</p>{/each}
  {#if section.charts.length > 0}
    <div class="columns">
      {#each section.charts as chart (chart.title)}<MetricChart {chart} {changes} {isElapsed} />{/each}
    </div>
  {/if}
  {#if section.drawings.length > 0}
    <div class="columns">
      {#each section.drawings as drawing (drawing.title)}<Drawing {drawing} />{/each}
    </div>
  {/if}
  {#each section.tables as table (table.title)}
    {#if table.title !== section.title}<h3>{table.title}</h3>{/if}
    <ReportTable {table} />
  {/each}
  {#if section.listing}<pre>{section.listing}</pre>{/if}
</Card>

<style>
  pre {
    margin: 0;
    white-space: pre-wrap;
    overflow-wrap: anywhere;
    font:
      0.9rem/1.4 ui-monospace,
      "DejaVu Sans Mono",
      monospace;
  }
</style>
