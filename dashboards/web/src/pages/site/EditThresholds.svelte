<!--
  Edits a site's thresholds for colouring job statistics. There are always empty rows for new entries, and clearing a
  metric removes its row.
-->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import FormDialog from "../../parts/FormDialog.svelte";

  const { site }: { site: string } = $props();
  const id = $props.id();
  const THRESHOLDS = graphql(`
    query Thresholds($site: String!) {
      board(site: $site) {
        thresholds {
          metric
          statistic
          caution
          alert
          ofLimit
          partition
        }
      }
      metrics {
        name
        unit
      }
    }
  `);
  const SAVE = graphql(`
    mutation SaveThresholds($site: String!, $thresholds: [ThresholdInput!]) {
      describeSite(site: $site, thresholds: $thresholds)
    }
  `);
  const result = live(THRESHOLDS, () => ({ site }), 600);

  async function save(form: FormData): Promise<void> {
    const thresholds = form.getAll("metric").flatMap((_, line) => {
      const [metric = "", figure, caution, alert, unit, partition] = [
        "metric",
        "figure",
        "caution",
        "alert",
        "unit",
        "partition",
      ].map((name) => String(form.getAll(name)[line]).trim());
      if (metric && !(caution && alert)) throw new Error(`${metric} needs both bounds`);
      const statistic = (["min", "max"] as const).find((name) => name === figure) ?? ("mean" as const);
      return metric
        ? [
            {
              metric,
              statistic,
              caution: Number(caution),
              alert: Number(alert),
              ofLimit: unit === "limit",
              partition: partition || null,
            },
          ]
        : [];
    });
    await ask(SAVE, { site, thresholds });
    result.round++;
  }
</script>

{#if result.data}
  <FormDialog title="Thresholds" {save}>
    <p class="fine">
      They colour the figures in jobs' reports, before the usual ones. Where the alert is below the caution, low figures
      are the bad ones.
    </p>
    <datalist {id}>
      {#each result.data.metrics as { name, unit } (name)}<option value={name}>{unit}</option>{/each}
    </datalist>
    {#each [...(result.data.board[0]?.thresholds ?? []), null, null] as threshold, line (line)}
      <div class="line" role="group" aria-label="Threshold {line + 1}">
        <label class="field">Metric<input name="metric" list={id} defaultValue={threshold?.metric ?? ""} /></label>
        <label class="field">
          Figure<select name="figure" value={threshold?.statistic ?? "mean"}>
            <option>min</option><option>mean</option><option>max</option>
          </select>
        </label>
        <label class="field">
          Partition<input name="partition" placeholder="all" defaultValue={threshold?.partition ?? ""} />
        </label>
        <label class="field">
          Caution<input name="caution" type="number" step="any" defaultValue={threshold?.caution ?? ""} />
        </label>
        <label class="field">
          Alert<input name="alert" type="number" step="any" defaultValue={threshold?.alert ?? ""} />
        </label>
        <label class="field">
          In<select name="unit" value={threshold?.ofLimit ? "limit" : "own"}>
            <option value="own">its unit</option><option value="limit">% of its limit</option>
          </select>
        </label>
      </div>
    {/each}
  </FormDialog>
{/if}

<style>
  .line {
    display: grid;
    gap: 4px 8px;
    grid-template-columns: repeat(3, minmax(0, 1fr));
    padding-top: 10px;
    border-top: 1px solid var(--line);
  }
</style>
