<!--
  The causes returned by the `why` query. `within` is the filter for the jobs concerned; omit it for a single job.
-->
<script lang="ts">
  import type { Cause } from "../api/fragments";
  import { attemptsLink, failuresLink, jobsLink, within as narrowed } from "../view/filter";
  import { count, counted, sentence } from "../view/format";
  import { link, type Params } from "../view/route.svelte";
  import { BLAME } from "../view/states";
  import { waste } from "../view/waste";
  import Lines from "./Lines.svelte";
  import Logs from "./Logs.svelte";
  import Prose from "./Prose.svelte";

  const { causes, within }: { causes: Cause[]; within?: Params } = $props();

  const stopsJobs = ({ kind, fault, currentJobs }: Cause): boolean => fault && currentJobs > 0 && kind !== "usage";

  const FIRST = 6;
  let showsAll = $state(false);

  function culprit({ blame, confidence, site, host }: Cause): string {
    const who =
      blame === "site" && site ? `the site ${site}` : blame === "node" && host ? `the machine ${host}` : BLAME[blame];
    return who === null
      ? "Whose fault: unknown"
      : `${confidence === "clear" || confidence === "recorded" ? "At fault" : "Likely at fault"}: ${who}`;
  }

  function behind({ kind, code, subcode, signal, site, host }: Cause): string | undefined {
    if (kind === "failure")
      return failuresLink(
        narrowed({ ...within, site, host }, code === null ? { exitCode: null, signal } : { exitCode: code }),
      );
    if (kind === "hold") return link("/holds", { ...within, code, subcode, range: "all" });
    if (kind === "waiting") return jobsLink({ ...within, state: "pending" });
    return kind === "manager" || kind === "usage"
      ? undefined
      : attemptsLink({ ...within, state: kind === "removal" ? ["cancelled", "unknown"] : "evicted" });
  }

  function what({ kind, code, subcode, signal }: Cause): string {
    if (kind === "failure")
      return code !== null ? `Exit code ${code}` : signal !== null ? `Signal ${signal}` : "Failed";
    return kind === "hold"
      ? code === null
        ? "Held"
        : `Hold ${code}/${subcode ?? 0}`
      : { removal: "Removed", eviction: "Evicted", waiting: "Waiting", manager: "DAGMan", usage: "Usage" }[kind];
  }

  function errorLine({ error, errorLocation }: Cause): string {
    const line = error ?? "";
    return errorLocation === null || line.includes(errorLocation) ? line : `${line} (in ${errorLocation})`;
  }

  function extent({ jobs, attempts, currentJobs }: Cause): string {
    const passed =
      currentJobs === 0 ? ", since retried" : currentJobs < jobs ? `, ${count(currentJobs)} still affected` : "";
    return `${counted(jobs, "job")}${attempts > jobs ? ` in ${counted(attempts, "attempt")}` : ""}${passed}`;
  }
</script>

<ul>
  {#each showsAll ? causes : causes.slice(0, FIRST) as cause, index (`${index} ${what(cause)}`)}
    {const href = $derived(behind(cause))}
    {const wasted = $derived(waste(cause))}
    <li class={{ stands: stopsJobs(cause) }}>
      <details open={!within || (index === 0 && cause.currentJobs > 0)}>
        <summary>
          {#if cause.error !== null}<code class="error">{errorLine(cause)}</code>{/if}
          {#if cause.evidence}<strong>{culprit(cause)}</strong>{/if}
          <span class={["pill", { bad: stopsJobs(cause) }]}>{what(cause)}</span>
          {#if cause.evidence}<span>{sentence(cause.meaning)}</span>{:else}<strong>
              {sentence(cause.meaning)}
            </strong>{/if}
          {#if within}<span class="quiet">{extent(cause)}</span>{/if}
        </summary>
        <div class="stack tight">
          {#if cause.errorVariation}<p>What varies: {cause.errorVariation}.</p>{/if}
          {#if cause.errorExcerpt.length > 1}<details class="fine">
              <summary>The lines around the error</summary><Lines lines={cause.errorExcerpt} />
            </details>{/if}
          {#if cause.evidence}<p>{cause.evidence}</p>{/if}
          {#each cause.details as text, index (index)}<p><Prose {text} /></p>{/each}
          {#if wasted}<p>That wasted {wasted}, in {cause.kind === "usage" ? "idle resources" : "lost runs"}.</p>{/if}
          {#if cause.advice}<p><b>What to do:</b> <Prose text={cause.advice} /></p>{/if}
          {#each cause.remedies as { text, lines } (text)}<p>{text}</p>
            <Lines {lines} />{/each}
          {#if cause.reason}<p class="fine">The scheduler says: {cause.reason}</p>{/if}
          {#if cause.matching && cause.fault}
            <ul class="fine">
              {#each cause.matching.clauses as { text, slots }, index (index)}<li>
                  <code>{text}</code> holds for {count(slots)} of {counted(cause.matching.slots, "slot")}
                </li>{/each}
            </ul>
          {/if}
          <p class="fine">
            {#if cause.fault && !cause.evidence && BLAME[cause.blame]}{culprit(cause)}.{/if}
            {#if cause.host}All on {cause.host}.{:else if cause.sites.length > 0}
              At {cause.sites
                .slice(0, 3)
                .map(({ site, attempts }) => `${site} (${count(attempts)})`)
                .join(", ")}{cause.sites.length > 3 ? ` and ${counted(cause.sites.length - 3, "other site")}` : ""}.
            {/if}
            {#if within && href}<a {href}>List them</a>{/if}
          </p>
          {#if within && cause.evidence}
            <details class="fine">
              <summary>Job ids</summary>{cause.examples.map(({ job }) => job).join(", ")}{cause.jobs >
              cause.examples.length
                ? ", and more: gridscope why has them"
                : ""}
            </details>
          {/if}
          {#if cause.fault && cause.kind !== "usage" && cause.logs.length > 0}<p class="fine">
              <Logs logs={cause.logs} />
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
    vertical-align: top;
    font-weight: 600;
    overflow-wrap: anywhere;
  }
  summary::marker {
    color: var(--quiet);
    font-size: 0.8em;
  }
  strong,
  b {
    font-weight: 600;
  }
  details > div {
    margin: 8px 0 2px;
    max-width: 110ch;
    overflow-wrap: anywhere;
  }
</style>
