<!-- Controls for a report's charts. All settings are stored in the URL. -->
<script lang="ts">
  import Choice from "../parts/Choice.svelte";
  import Field from "../parts/Field.svelte";
  import { FieldError } from "../parts/Form.svelte";
  import FormDialog from "../parts/FormDialog.svelte";
  import { changed, go, route } from "../view/route.svelte";
  import { clock, fromWallClock, wallClock, when } from "../view/time.svelte";
  import type { Report } from "./content";

  const { report, isJob = false }: { report: Report; isJob?: boolean } = $props();
  const [since, until, metrics] = $derived([
    route.number("since"),
    route.number("until"),
    route.params.getAll("metric"),
  ]);
  const chosen = (name: string): string => route.params.get(name) ?? "";

  const HOST_LIST = /^([\w.,\s-]|\[\d+(-\d+)?(,\d+(-\d+)?)*\])*$/;

  async function apply(form: FormData): Promise<void> {
    const since = fromWallClock(String(form.get("since")));
    const until = fromWallClock(String(form.get("until")));
    const hosts = String(form.get("hosts") ?? "").trim();
    if (since !== null && until !== null && until <= since) throw new FieldError("until", "“To” must be after “From”");
    if (until !== null && report.started !== null && until <= report.started)
      throw new FieldError("until", `“To” must be after the job's start, ${when(report.started)}`);
    if (!HOST_LIST.test(hosts)) throw new FieldError("hosts", "enter node names or ranges, such as n[01-04],gpu1");
    go(changed({ since, until, metric: form.getAll("metric").map(String), hosts: hosts || null }));
  }
</script>

{#if report.metrics.length > 0}
  <div class="bar">
    <div class="row" role="group" aria-label="What the charts show">
      <span class="row">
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
      </span>
      <span class="row">
        <span class="quiet">as</span><Choice
          label="Combined as"
          name="combine"
          options={{ "": "Auto", sum: "Sum", mean: "Mean", max: "Max" }}
          chosen={chosen("combine")}
        />
      </span>
      <Choice
        label="Scales"
        name="scale"
        options={{ "": "Fixed scales", fitted: "Automatic scales" }}
        chosen={chosen("scale")}
      />
      <FormDialog title={isJob ? "Metrics, nodes and time" : "Metrics and time"} action="Show" save={apply}>
        <div class="fields">
          {#each [["since", "From", since], ["until", "To", until]] as const as [name, label, at] (name)}
            <Field
              label="{label} ({clock.zone})"
              {name}
              type="datetime-local"
              step="1"
              value={at === null ? "" : wallClock(at)}
            />
          {/each}
        </div>
        {#if isJob}<Field label="Nodes, such as n[01-04],gpu1" name="hosts" value={chosen("hosts")} />{/if}
        <p class="fine">Metrics. If none is ticked, all are shown.</p>
        <div class="fields">
          {#each report.metrics as { name, title } (name)}<label class="tick">
              <input type="checkbox" name="metric" value={name} checked={metrics.includes(name)} />
              {title}
            </label>{/each}
        </div>
      </FormDialog>
      {#if (since ?? until) !== null}
        <a class="chip" href={changed({ since: null, until: null })}>
          <span class="unseen">Zoom out:</span>
          {since === null ? "Start" : when(since)} to {until === null ? "end" : when(until)}
        </a>
      {:else}
        <span class="fine roomy">Drag across a chart to zoom.</span>
      {/if}
      {#if metrics.length > 0}<a class="chip" href={changed({ metric: null })}>
          <span class="unseen">Show all metrics:</span>
          {metrics.length} of {report.metrics.length} metrics
        </a>{/if}
      {#if chosen("hosts")}<a class="chip" href={changed({ hosts: null })}>
          <span class="unseen">Show all nodes:</span>
          {chosen("hosts")}
        </a>{/if}
    </div>
  </div>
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
  .fields {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(100%, 230px), 1fr));
    gap: 6px 12px;
  }
  /* On a phone the controls take several lines, which would cover the charts. */
  @media (max-width: 600px) {
    .bar {
      position: static;
    }
  }
</style>
