<!-- The rule findings for one task. -->
<script lang="ts">
  import type { TaskFindings } from "../api/fragments";
  import { count, counted, sentence } from "../view/format";
  import { pageOf } from "../view/route.svelte";
  import { waste } from "../view/waste";

  const { task }: { task: TaskFindings } = $props();
  const traits = $derived(task.findings.filter(({ fault }) => !fault));
</script>

<ul class="stack tight">
  {#each task.findings.filter(({ fault }) => fault) as finding (finding.rule)}
    {const wasted = $derived(waste(finding))}
    <li>
      <span class="pill warn">{sentence(finding.tag)}</span>
      <span class="quiet">
        {count(finding.attempts)} of {counted(task.attempts, "attempt")}{wasted ? `, wasting ${wasted}` : ""}.
      </span>
      <a href={pageOf("jobs", finding.jobId, { retry: finding.retry })}>Job {finding.job}</a>: {finding.message}
      {finding.advice ?? ""}
    </li>
  {/each}
  {#if traits.length > 0}<li class="fine">
      {sentence(traits.map(({ tag, attempts }) => `${tag} in ${counted(attempts, "attempt")}`).join("; "))}.
    </li>{/if}
</ul>

<style>
  a {
    text-decoration: underline;
    text-underline-offset: 2px;
  }
  li {
    max-width: 130ch;
    overflow-wrap: anywhere;
  }
</style>
