<!-- Renders a report's leading sections if `leading` is set, and its other sections otherwise. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import Choice from "../parts/Choice.svelte";
  import { route } from "../view/route.svelte";
  import SectionCard from "./SectionCard.svelte";
  import type { Report } from "./content";

  /** `controls` renders before the charts. */
  const { report, leading = false, controls }: { report: Report; leading?: boolean; controls?: Snippet } = $props();
  const sections = $derived(report.sections.filter(({ leads }) => leads === leading));
  const before = $derived(sections.filter(({ title }) => title === "Footprint").length);
</script>

{#snippet statistic()}
  <Choice
    label="Statistic of each node"
    name="statistic"
    options={{ min: "Min", mean: "Mean", max: "Max" }}
    chosen={route.choice("statistic", ["mean", "min", "max"])}
  />
{/snippet}

{#each sections as section, place (section.title)}
  {#if place === before}{@render controls?.()}{/if}
  <SectionCard
    {section}
    changes={report.changes}
    tools={section.title === "Nodes" && report.metrics.length > 0 ? statistic : undefined}
  />
{/each}
{#if sections.length <= before}{@render controls?.()}{/if}
