<!-- Controls for a report's charts. All settings are stored in the URL. -->
<script lang="ts">
  import Choice from "../parts/Choice.svelte";
  import { changed, go, route } from "../view/route.svelte";
  import { clock, fromWallClock, wallClock, when } from "../view/time.svelte";
  import type { Report } from "./content";

  const { report, isJob = false }: { report: Report; isJob?: boolean } = $props();
  const id = $props.id();
  const [since, until, metrics] = $derived([
    route.number("since"),
    route.number("until"),
    route.params.getAll("metric"),
  ]);
  const chosen = (name: string): string => route.params.get(name) ?? "";

  function apply(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const [since, until] = ["since", "until"].map((name) => fromWallClock(String(form.get(name))));
    event.currentTarget.hidePopover();
    go(
      changed({
        since,
        until,
        metric: form.getAll("metric").map(String),
        hosts: String(form.get("hosts") ?? "").trim() || null,
      }),
    );
  }
</script>

{#if report.metrics.length > 0}
  <div class="bar">
    <div class="row controls" role="group" aria-label="What the charts show">
      <span class="quiet">By</span><Choice
        label="Lines"
        name="by"
        options={{
          "": "Auto",
          ...(isJob ? { job: "Job" } : {}),
          node: "Node",
          socket: "Socket",
          core: "Core",
          gpu: "GPU",
        }}
        chosen={chosen("by")}
      />
      <span class="quiet">as</span><Choice
        label="Combined as"
        name="combine"
        options={{ "": "Auto", sum: "Sum", mean: "Mean", max: "Max" }}
        chosen={chosen("combine")}
      />
      <Choice
        label="Scales"
        name="scale"
        options={{ "": "Fixed scales", fitted: "Automatic scales" }}
        chosen={chosen("scale")}
      />
      <button popovertarget={id}>{isJob ? "Metrics, nodes and time…" : "Metrics and time…"}</button>
      {#if (since ?? until) !== null}
        <a class="chip" href={changed({ since: null, until: null })} aria-label="Zoom out">
          {since === null ? "Start" : when(since)} to {until === null ? "end" : when(until)}
        </a>
      {:else}
        <span class="fine roomy">Drag across a chart to zoom.</span>
      {/if}
      {#if metrics.length > 0}<a class="chip" href={changed({ metric: null })} aria-label="Show all metrics">
          {metrics.length} of {report.metrics.length} metrics
        </a>{/if}
      {#if chosen("hosts")}<a class="chip" href={changed({ hosts: null })} aria-label="Show all nodes">
          {chosen("hosts")}
        </a>{/if}
    </div>
  </div>
  <form {id} popover="auto" class="surface" onsubmit={apply}>
    <div class="fields">
      {#each [["since", "From", since], ["until", "To", until]] as const as [name, label, at] (name)}
        <label class="field">
          {label} ({clock.zone})<input {name} type="datetime-local" step="1" value={at === null ? "" : wallClock(at)} />
        </label>
      {/each}
      {#if isJob}<label class="field whole">
          Nodes, such as n[01-04],gpu1<input name="hosts" value={chosen("hosts")} />
        </label>{/if}
      <p class="fine whole">Metrics. With none ticked, all are shown.</p>
      {#each report.metrics as { name, title } (name)}<label class="tick">
          <input type="checkbox" name="metric" value={name} checked={metrics.includes(name)} />
          {title}
        </label>{/each}
      <button class="primary whole">Show</button>
    </div>
  </form>
{/if}

<style>
  .bar {
    position: sticky;
    top: 0;
    z-index: 3;
    padding: 6px 0;
    margin: -6px 0;
    background: var(--page);
  }
  form {
    color: inherit;
    width: min(94vw, 520px);
    max-height: 90vh;
    box-shadow: 0 8px 30px #0004;
  }
  form::backdrop {
    background: #0003;
  }
  .fields {
    display: grid;
    grid-template-columns: repeat(2, minmax(0, 1fr));
    gap: 6px 12px;
  }
  .whole {
    grid-column: 1 / -1;
  }
</style>
