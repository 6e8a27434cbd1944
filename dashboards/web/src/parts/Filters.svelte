<!-- Edits the filters in the URL: a form for the common filters, and a chip for each active filter. -->
<script lang="ts">
  import { graphql } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import { session } from "../api/session.svelte";
  import { MEASURES, NUMBERS, TEXTS, TIMES, bounds, boundsParam } from "../view/filter";
  import { changed, go, route, type Params } from "../view/route.svelte";
  import { STATES } from "../view/states";
  import { when } from "../view/time.svelte";

  /** With `coarse`, offers only the filters that apply to a manager's totals. */
  const { coarse = false }: { coarse?: boolean } = $props();
  const id = $props.id();
  const CHOICES = graphql(`
    {
      board {
        name
      }
      groups(by: [partition, qos, application]) {
        key {
          partition
          qos
          application
        }
      }
    }
  `);
  const TASK = graphql(`
    query TaskName($id: String!) {
      task(name: $id) {
        name
      }
    }
  `);
  const choices = live(CHOICES, () => ({}), 600);
  const task = live(TASK, () => (route.params.has("task") ? { id: route.params.get("task") ?? "" } : null), 600);

  function valuesOf(field: "partition" | "qos" | "application"): string[] {
    const values = choices.data?.groups.flatMap(({ key }) => key[field] ?? []);
    return [...new Set(values)].sort((a, b) => a.localeCompare(b));
  }
  const lists = $derived<[string, string, string[]][]>([
    ["site", "Site", choices.data?.board.map(({ name }) => name) ?? []],
    ["partition", "Partition", valuesOf("partition")],
    ["qos", "QOS", valuesOf("qos")],
    ["application", "Application", valuesOf("application")],
    ["state", "State", [...STATES]],
  ]);
  /** Range filters, as [measure, label, scale]. The form's value times the scale is the value in the measure's unit. */
  const RANGES = [
    ["wallSeconds", "Wall time, minutes", 60],
    ["nodes", "Nodes", 1],
    ["gpus", "GPUs", 1],
    ["cpus", "Cores", 1],
  ] as const;
  const FOOTPRINT = [
    ["busyCpus", "Busy cores on a node", 1],
    ["measuredMemoryBytes", "Measured memory, GiB", 2 ** 30],
    ["load", "Load", 1],
    ["gpuUsed", "GPU utilization, %", 1],
    ["gpuSmActive", "SM activity, %", 1],
    ["gpuMemoryBytes", "GPU memory, GiB", 2 ** 30],
    ["flops", "GFLOP/s on a node", 1e9],
    ["memoryBandwidth", "Memory bandwidth, GB/s", 1e9],
    ["energyJoules", "Energy, kWh", 3.6e6],
  ] as const;
  const typed = $derived({
    user: "User",
    project: "Project",
    // The menus list only the values of the jobs that the user may see.
    ...(session.seesOnlyTotals() ? { partition: "Partition", qos: "QOS", application: "Application" } : {}),
    ...(coarse ? {} : { jobName: "Job name", host: "Machine", exitCode: "Exit code", tag: "Tag", origin: "Origin" }),
  });

  function words(name: string, value: string): string | null {
    if (name in MEASURES) {
      const [{ label, format }, ends] = [MEASURES[name as keyof typeof MEASURES], bounds(name)];
      if (!ends) return null;
      return `${label}: ${ends.max === null ? `${format(ends.min)} or more` : `${format(ends.min ?? 0)} to ${format(ends.max)}`}`;
    }
    if (name in TIMES) return `${TIMES[name as keyof typeof TIMES]} ${when(route.number(name))}`;
    const labels: Record<string, string> = {
      ...TEXTS,
      ...NUMBERS,
      state: "State",
      task: "Task",
      unknown: "Without",
      probes: "CRAB probes",
      code: "Code",
      subcode: "Subcode",
    };
    return Object.hasOwn(labels, name)
      ? `${labels[name]}: ${name === "task" ? (task.data?.task?.name ?? value) : value}`
      : null;
  }
  const chips = $derived(
    [...route.params].flatMap(([name, value]) => {
      const text = words(name, value);
      return text
        ? [{ text, without: changed({ [name]: route.params.getAll(name).filter((other) => other !== value) }) }]
        : [];
    }),
  );

  function apply(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const text = (name: string): string | null => String(form.get(name) ?? "").trim() || null;
    const changes: Params = Object.fromEntries(Object.keys(typed).map((name) => [name, text(name)?.split(/\s*,\s*/)]));
    for (const [name, , scale] of coarse ? [] : [...RANGES, ...FOOTPRINT]) {
      const [min, max] = [text(`${name}.min`), text(`${name}.max`)].map((end) =>
        end === null ? null : Number(end) * scale,
      );
      changes[name] = boundsParam(min, max);
    }
    event.currentTarget.hidePopover();
    go(changed(changes));
  }

  function add(name: string, select: HTMLSelectElement): void {
    go(changed({ [name]: [...new Set([...route.params.getAll(name), select.value])] }));
    select.value = "";
  }
</script>

{#snippet ranges(all: readonly (readonly [string, string, number])[])}
  {#each all as [name, label, scale] (name)}
    {#each [["min", "at least"], ["max", "at most"]] as const as [end, words] (end)}
      {const value = $derived(bounds(name)?.[end])}
      <label class="field">
        {label}, {words}<input
          name="{name}.{end}"
          type="number"
          min="0"
          step="any"
          value={value == null ? "" : value / scale}
        />
      </label>
    {/each}
  {/each}
{/snippet}

<div class="row controls" role="group" aria-label="Filters">
  {#each lists.filter(([, , values]) => values.length > 0) as [name, label, values] (name)}
    <select aria-label="Filter by {name}" onchange={(event) => add(name, event.currentTarget)}>
      <option value="">{label}</option>
      {#each values as value (value)}<option>{value}</option>{/each}
    </select>
  {/each}
  <button popovertarget={id}>More filters…</button>
  {#each chips as { text, without }, index (index)}<a class="chip" href={without} aria-label="Remove the filter {text}">
      {text}
    </a>{/each}
</div>
<form {id} popover="auto" class="surface" onsubmit={apply}>
  <div class="fields">
    {#each Object.entries(typed) as [name, label] (name)}
      <label class="field">
        {label}<input
          {name}
          value={route.params.getAll(name).join(", ")}
          placeholder={name === "jobName" ? "Whole name, or train_*" : undefined}
          pattern={name === "exitCode" ? "[0-9, \\-]*" : undefined}
        />
      </label>
    {/each}
    {#if !coarse}
      {@render ranges(RANGES)}
      <details>
        <summary>By footprint, once a job has ended</summary>
        <div class="fields">{@render ranges(FOOTPRINT)}</div>
      </details>
    {/if}
    <button class="primary">Apply</button>
  </div>
</form>

<style>
  .row select {
    max-width: 9rem;
  }
  form {
    color: inherit;
    width: min(94vw, 500px);
    max-height: 94vh;
    box-shadow: 0 8px 30px #0004;
  }
  form::backdrop {
    background: #0003;
  }
  .fields {
    display: grid;
    grid-template-columns: 1fr 1fr;
    gap: 10px;
    align-items: end;
  }
  details {
    grid-column: 1 / -1;
  }
  .fields button {
    grid-column: 2;
  }
</style>
