<!-- Counts by state: jobs by their last attempt in one column, and all attempts in the other. -->
<script lang="ts">
  import type { Counts } from "../../api/fragments";
  import StateTag from "../../parts/StateTag.svelte";
  import { probesCutOffLink, stateLink } from "../../view/filter";
  import { count } from "../../view/format";
  import { STATES } from "../../view/states";

  const { task }: { task: { id: string; lastRetry: Counts; allRetries: Counts } } = $props();
  const sides = $derived([
    ["last", task.lastRetry],
    ["all", task.allRetries],
  ] as const);
</script>

{#snippet cell(number: number, href: string)}
  <td class="number">
    {#if number > 0}<a {href}>{count(number)}</a>{:else}0{/if}
  </td>
{/snippet}

<table aria-label="States">
  <thead>
    <tr>
      <th scope="col">State</th><th scope="col" class="number">Last retry</th><th scope="col" class="number">
        All retries
      </th>
    </tr>
  </thead>
  <tbody>
    {#each STATES.filter((state) => task.allRetries[state] > 0) as state (state)}
      <tr>
        <th scope="row"><StateTag {state} /></th>
        {#each sides as [retries, counts] (retries)}
          {@render cell(counts[state], stateLink(state, { task: task.id, retries }))}
        {/each}
      </tr>
    {/each}
    {#if task.allRetries.probesCutOff > 0}
      <tr>
        <th scope="row">probes cut off</th>
        {#each sides as [retries, counts] (retries)}
          {@render cell(counts.probesCutOff, probesCutOffLink({ task: task.id, retries }))}
        {/each}
      </tr>
    {/if}
    <tr>
      <th scope="row">In all</th>{#each sides as [retries, counts] (retries)}<td class="number">
          {count(counts.total)}
        </td>{/each}
    </tr>
  </tbody>
</table>
