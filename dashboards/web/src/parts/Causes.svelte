<!--
  The causes returned by the `why` query. Each leads with its error line, whose fault it is and what to do. `task` is
  the id of the task that is explained; omit it for a single job.
-->
<script lang="ts">
  import type { Cause } from "../api/fragments";
  import { causeKeys, causeLabel, culprit, errorLine, extent, stopsJobs } from "../view/causes";
  import { jobsLink } from "../view/filter";
  import { sentence } from "../view/format";
  import { link } from "../view/route.svelte";
  import { waste } from "../view/waste";
  import Action from "./Action.svelte";
  import Evidence from "./Evidence.svelte";
  import Prose from "./Prose.svelte";

  const { causes, task }: { causes: Cause[]; task?: string } = $props();

  const FIRST = 6;
  let showsAll = $state(false);
  const keys = $derived(causeKeys(causes));

  const isOpen = ({ currentJobs }: Cause, index: number): boolean =>
    task ? index === 0 && currentJobs > 0 : index === 0 || currentJobs > 0;

  /** Whether the cause knows each of its jobs. Advice on a task's request has only an example. */
  const isListable = ({ kind, jobs, examples }: Cause): boolean =>
    kind !== "manager" && (kind !== "usage" || examples.length === jobs);
</script>

<ul>
  {#each showsAll ? causes : causes.slice(0, FIRST) as cause, index (keys[index])}
    {const error = $derived(errorLine(cause))}
    {const who = $derived(culprit(cause))}
    {const wasted = $derived(waste(cause))}
    <li class={{ stands: stopsJobs(cause) }}>
      <details open={isOpen(cause, index)}>
        <summary>
          {#if error !== null}<code class="error">{error}</code>{/if}
          <span class={["pill", { bad: stopsJobs(cause) }]}>{causeLabel(cause)}</span>
          <span class={{ headline: error === null }}><Prose text={sentence(cause.meaning)} />.</span>
          {#if who}<span class="headline culprit">{who}.</span>{/if}
          {#if task}<span class="quiet">{extent(cause)}</span>{:else if cause.fault && cause.currentJobs === 0}<span
              class="quiet"
            >
              This no longer stops the job.
            </span>{/if}
        </summary>
        <div class="stack tight">
          {#if cause.errorVariation}<p>What differs between the jobs: {cause.errorVariation}.</p>{/if}
          {#each cause.details as text, index (index)}<p><Prose {text} /></p>{/each}
          <Action advice={cause.advice} remedies={cause.remedies} />
          <Evidence {cause} isOfTask={task !== undefined} />
          {#if wasted || task}<p class="fine row">
              {#if task && isListable(cause)}<a href={jobsLink({ task, cause: keys[index] })}>List them</a>{/if}
              {#if task && cause.kind === "hold"}
                <a href={link("/holds", { task, code: cause.code, subcode: cause.subcode, range: "all" })}>
                  Show the holds
                </a>
              {/if}
              {#if wasted}<span>
                  Wasted: {wasted}, in {cause.kind === "usage" ? "idle resources" : "lost runs"}.
                </span>{/if}
            </p>{/if}
        </div>
      </details>
    </li>
  {/each}
</ul>
{#if causes.length > FIRST && !showsAll}<div>
    <button class="small" onclick={() => (showsAll = true)}>Show all {causes.length} causes</button>
  </div>{/if}

<style>
  li:has(> details) {
    padding: 7px 0 7px 12px;
    border-left: 3px solid var(--line);
  }
  li:has(> details) + li {
    margin-top: 4px;
  }
  li.stands:has(> details) {
    border-color: var(--failed);
  }
  summary > * {
    margin-right: 6px;
  }
  .error {
    display: inline-block;
    width: calc(100% - 2em);
    margin-bottom: 6px;
    vertical-align: top;
    font-weight: 600;
    overflow-wrap: anywhere;
  }
  summary::marker {
    color: var(--quiet);
    font-size: 0.8em;
  }
  .culprit {
    display: inline-block;
  }
  .headline {
    font-weight: 600;
  }
  details > div {
    margin: 8px 0 2px;
    max-width: 110ch;
    overflow-wrap: anywhere;
  }
</style>
