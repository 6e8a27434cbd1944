<!-- Edits a site's thresholds for colouring job statistics. -->
<script lang="ts">
  import SettingsDialog from "./SettingsDialog.svelte";
  import ThresholdRows from "./ThresholdRows.svelte";

  const { site }: { site: string } = $props();
  let editor = $state<ThresholdRows>();
</script>

<SettingsDialog title="Thresholds" {site} edited={() => ({ thresholds: editor?.edited() ?? [] })}>
  {#snippet children({ thresholds })}
    <p class="fine">
      Thresholds colour the statistics in job reports, and take precedence over the built-in ones. If the alert is below
      the caution, low values are the bad ones.
    </p>
    <ThresholdRows bind:this={editor} {thresholds} />
  {/snippet}
</SettingsDialog>
