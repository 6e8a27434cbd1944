<!-- Edits the CO2 intensities and PUEs that turn a site's measured energy into CO2. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import FormDialog from "../../parts/FormDialog.svelte";
  import DatedRows from "./DatedRows.svelte";

  type Factor = ReturnType<typeof graphql.scalar<"EmissionFactorInput">>;
  const { site, onchange }: { site: { name: string; emissionFactors: Factor[] }; onchange: () => void } = $props();
  const SET_FACTORS = graphql(`
    mutation SetEmissionFactors($site: String!, $factors: [EmissionFactorInput!]) {
      describeSite(site: $site, emissionFactors: $factors)
    }
  `);
  let editor = $state<DatedRows<Factor>>();

  async function save(): Promise<void> {
    await ask(SET_FACTORS, { site: site.name, factors: editor?.edited() });
    onchange();
  }
</script>

<FormDialog title="Emission factors" {save}>
  <p class="quiet">
    CO2 is the jobs' measured energy, times the PUE, times the electricity's CO2 intensity. The PUE is all of the site's
    energy divided by that of its computers.
  </p>
  <div class="stack tight">
    <DatedRows
      bind:this={editor}
      noun="Emission factor"
      rows={site.emissionFactors}
      fields={[
        { name: "gramsPerKwh", label: "CO2, g/kWh", min: 0, max: 5000, ifMissing: "Enter the CO2 intensity." },
        { name: "pue", label: "PUE", min: 1, max: 10, ifMissing: "Enter the PUE, such as 1.3." },
      ]}
    />
    <p class="fine">Each line applies until the next. Before the first line, CO2 is unknown.</p>
  </div>
</FormDialog>
