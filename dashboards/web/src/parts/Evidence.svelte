<!-- The evidence behind a cause, folded away. `isOfTask` adds the places, ids and logs of the affected jobs. -->
<script lang="ts">
  import type { Cause } from "../api/fragments";
  import { errorLine } from "../view/causes";
  import { count, counted } from "../view/format";
  import Lines from "./Lines.svelte";
  import Logs from "./Logs.svelte";

  const { cause, isOfTask }: { cause: Cause; isOfTask: boolean } = $props();

  const MAX_NAMED_SITES = 3;
  const reason = $derived(cause.reason === errorLine(cause) ? null : cause.reason);
  const matching = $derived(cause.fault ? cause.matching : null);
  const hasExcerpt = $derived(cause.errorExcerpt.length > 1);

  function places({ host, sites }: Cause): string {
    if (host) return `All attempts ran on ${host}.`;
    const named = sites.slice(0, MAX_NAMED_SITES).map(({ site, attempts }) => `${site} (${count(attempts)})`);
    const others = sites.length > named.length ? ` and ${counted(sites.length - named.length, "other site")}` : "";
    return sites.length > 0 ? `The attempts ran at ${named.join(", ")}${others}.` : "";
  }
</script>

{#if isOfTask || cause.evidence || reason || matching || hasExcerpt}
  <details class="fine">
    <summary>Evidence</summary>
    <div class="stack tight">
      {#if cause.evidence}<p>{cause.evidence}</p>{/if}
      {#if reason}<p>The scheduler says: {reason}</p>{/if}
      {#if hasExcerpt}<Lines lines={cause.errorExcerpt} />{/if}
      {#if matching}
        <ul>
          {#each matching.clauses as { text, slots }, index (index)}
            <li><code>{text}</code> holds for {count(slots)} of {counted(matching.slots, "slot")}</li>
          {/each}
        </ul>
      {/if}
      {#if isOfTask}
        {#if places(cause)}<p>{places(cause)}</p>{/if}
        <p>
          Job ids: {cause.examples.map(({ job }) => job).join(", ")}{cause.jobs > cause.examples.length
            ? `, and ${count(cause.jobs - cause.examples.length)} more`
            : ""}
        </p>
        {#if cause.fault && cause.kind !== "usage" && cause.logs.length > 0}<p><Logs logs={cause.logs} /></p>{/if}
      {/if}
    </div>
  </details>
{/if}

<style>
  div {
    margin-top: 6px;
  }
</style>
