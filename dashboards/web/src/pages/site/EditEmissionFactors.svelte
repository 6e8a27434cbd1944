<!-- Edits the CO2 intensities and PUEs that turn a site's measured energy into CO2. -->
<script lang="ts">
  import DatedRows from "./DatedRows.svelte";
  import SettingsDialog from "./SettingsDialog.svelte";
  import type { Lists } from "./settings";

  const { site }: { site: string } = $props();
  let editor = $state<DatedRows<Lists["emissionFactors"][number]>>();
</script>

<SettingsDialog title="Emission factors" {site} edited={() => ({ emissionFactors: editor?.edited() ?? [] })}>
  {#snippet children({ emissionFactors })}
    <p class="quiet">
      CO2 is the jobs' measured energy, times the PUE, times the electricity's CO2 intensity. The PUE is the site's
      total energy use divided by the energy that its computers use.
    </p>
    <div class="stack tight">
      <DatedRows
        bind:this={editor}
        noun="Emission factor"
        rows={emissionFactors}
        fields={[
          { name: "gramsPerKwh", label: "CO2, g/kWh", min: 0, max: 5000, ifMissing: "Enter the CO2 intensity." },
          { name: "pue", label: "PUE", min: 1, max: 10, ifMissing: "Enter the PUE, such as 1.3." },
        ]}
      />
      <p class="fine">Each line applies until the next one starts. Before the first line, CO2 is unknown.</p>
    </div>
  {/snippet}
</SettingsDialog>
