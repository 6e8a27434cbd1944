<!-- Edits a site's links and pledges. -->
<script lang="ts">
  import DatedRows from "./DatedRows.svelte";
  import LinkRows from "./LinkRows.svelte";
  import SettingsDialog from "./SettingsDialog.svelte";
  import type { Lists } from "./settings";

  const { site, onchange }: { site: string; onchange: () => void } = $props();
  let linkEditor = $state<LinkRows>();
  let pledgeEditor = $state<DatedRows<Lists["pledges"][number]>>();
  const edited = (): Partial<Lists> => ({ links: linkEditor?.edited() ?? [], pledges: pledgeEditor?.edited() ?? [] });
</script>

<SettingsDialog title="Links and pledges" {site} {edited} {onchange}>
  {#snippet children({ links, pledges })}
    <div class="stack tight">
      <h3>Links</h3>
      <LinkRows bind:this={linkEditor} {links} />
      <p class="fine">To remove a link, clear its address.</p>
    </div>
    <div class="stack tight">
      <h3>Benchmark score and pledge</h3>
      <DatedRows
        bind:this={pledgeEditor}
        noun="Pledge"
        rows={pledges}
        fields={[
          { name: "hs23PerCore", label: "HS23 a core", min: 0.001, max: 1000, ifMissing: "Enter the score of a core." },
          { name: "pledgedHs23", label: "HS23 pledged", min: 0.001 },
        ]}
      />
      <p class="fine">Each line applies until the next one starts.</p>
    </div>
  {/snippet}
</SettingsDialog>
