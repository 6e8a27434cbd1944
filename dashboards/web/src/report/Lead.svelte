<!-- The top of a report: warnings, facts, tiles and leading sections. -->
<script lang="ts">
  import Facts from "../parts/Facts.svelte";
  import Sections from "./Sections.svelte";
  import { LEVELS, type Report } from "./content";

  const { report, withFacts = true }: { report: Report; withFacts?: boolean } = $props();
</script>

{#each report.warnings as warning, index (index)}<p class="note warn">{warning}</p>{/each}
{#if withFacts && report.facts.length > 1}
  <div class="surface"><Facts facts={report.facts.map(({ label, value }) => [label, value])} /></div>
{:else if withFacts && report.facts[0]}
  <p class="quiet">{report.facts[0].label}: {report.facts[0].value}.</p>
{/if}
{#if report.tiles.length > 0}
  <div class="tiles">
    {#each report.tiles as { label, value, detail, share, level } (label)}
      {const [tone, , words] = $derived(level ? LEVELS[level] : ["", "", ""])}
      <div class="surface {tone}" role="group" aria-label={label}>
        <div class="fine">{label}</div>
        <strong>{value}</strong>
        {#if level && level !== "good"}<span class="pill {tone}">{words}</span>{/if}
        <div class="fine">{detail}</div>
        {#if share !== null}<div class="meter"><i style:width="{Math.min(100, 100 * share)}%"></i></div>{/if}
      </div>
    {/each}
  </div>
{/if}
<Sections {report} leading />

<style>
  .tiles > .surface {
    padding: 11px 14px;
    --tone: var(--running);
  }
  .tiles > .good {
    --tone: var(--succeeded);
  }
  .tiles > .warn {
    --tone: var(--held);
  }
  .tiles > .bad {
    --tone: var(--failed);
  }
  strong {
    font-size: 1.5rem;
    font-weight: 640;
    letter-spacing: -0.02em;
    line-height: 1.3;
  }
  .pill {
    vertical-align: 3px;
  }
  .meter {
    height: 5px;
    margin-top: 6px;
    border-radius: 3px;
    background: var(--raised);
    overflow: hidden;
  }
  i {
    display: block;
    height: 100%;
    background: var(--tone);
  }
</style>
