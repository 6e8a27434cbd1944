<!-- The part of a form that edits a site's thresholds. A blank row is skipped. -->
<script lang="ts">
  import { untrack } from "svelte";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Field from "../../parts/Field.svelte";
  import type { Lists } from "./settings";

  type Threshold = Lists["thresholds"][number];
  type Draft = Omit<Threshold, "caution" | "alert"> & { caution: number | null; alert: number | null };

  const { thresholds }: { thresholds: Threshold[] } = $props();
  const METRICS = graphql(`
    {
      metrics {
        name
        unit
      }
    }
  `);
  const BLANK: Draft = { metric: "", statistic: "mean", caution: null, alert: null, ofLimit: false, partition: null };
  const metricsId = $props.id();
  const result = live(METRICS, () => ({}), 600);
  const drafts = $state<Draft[]>(untrack(() => [...thresholds, BLANK].map((row) => ({ ...row }))));
  const isBlank = ({ metric, caution, alert }: Draft): boolean => !metric.trim() && caution === null && alert === null;

  /** Returns the edited thresholds. The form must be valid. */
  export function edited(): Threshold[] {
    return drafts
      .filter((draft) => !isBlank(draft))
      .map(
        (draft) => ({ ...draft, metric: draft.metric.trim(), partition: draft.partition?.trim() || null }) as Threshold,
      );
  }
</script>

<datalist id={metricsId}>
  {#each result.data?.metrics ?? [] as { name, unit } (name)}<option value={name}>{unit}</option>{/each}
</datalist>
{#each drafts as draft, index (draft)}
  {const required = $derived(!isBlank(draft))}
  <div class="line" role="group" aria-label="Threshold {index + 1}">
    <Field label="Metric" list={metricsId} {required} ifMissing="Enter a metric." bind:value={draft.metric} />
    <label class="field">
      Statistic<select bind:value={draft.statistic}>
        <option>min</option><option>mean</option><option>max</option>
      </select>
    </label>
    <Field label="Partition" placeholder="all" bind:value={draft.partition} />
    <Field
      label="Caution"
      type="number"
      step="any"
      {required}
      ifMissing="Enter the value for a caution."
      bind:value={draft.caution}
    />
    <Field
      label="Alert"
      type="number"
      step="any"
      {required}
      ifMissing="Enter the value for an alert."
      bind:value={draft.alert}
    />
    <label class="field">
      In<select bind:value={draft.ofLimit}>
        <option value={false}>its unit</option><option value={true}>% of its limit</option>
      </select>
    </label>
    <button type="button" class="small" onclick={() => drafts.splice(index, 1)}>Remove</button>
  </div>
{/each}
<div><button type="button" onclick={() => drafts.push({ ...BLANK })}>Add a line</button></div>

<style>
  .line {
    display: grid;
    gap: 4px 8px;
    grid-template-columns: repeat(3, minmax(0, 1fr));
    align-items: start;
    padding-top: 10px;
    border-top: 1px solid var(--line);
  }
  .line button {
    justify-self: start;
  }
</style>
