<!-- A button that opens the form for the filters that are typed in. `coarse` is as in Filters. -->
<script lang="ts">
  import { live } from "../api/live.svelte";
  import { RULE_TAGS } from "../api/selection.svelte";
  import { session } from "../api/session.svelte";
  import { bounds, boundsParam, splitCodes } from "../view/filter";
  import { changed, go, route, type Params } from "../view/route.svelte";
  import Field from "./Field.svelte";

  const { coarse }: { coarse: boolean } = $props();
  const id = $props.id();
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

  let isOpen = $state(false);
  const rules = live(RULE_TAGS, () => (isOpen && !coarse ? {} : null), 600);
  const ruleTags = $derived([...new Set(rules.data?.rulebook.rules.map(({ tag }) => tag))]);
  const hints: Record<string, object> = {
    jobName: { placeholder: "Whole name, or train_*" },
    exitCode: { placeholder: "8002, 8021" },
    tag: { list: `${id}-tags` },
  };

  function values(name: string, text: string): string[] {
    if (name === "exitCode") return [...new Set(splitCodes(text))];
    // A rule's tag can have a comma in it, as in "busy GPU, idle SMs".
    const whole =
      name === "tag"
        ? ruleTags.filter((tag) => tag.includes(",") && text.toLowerCase().includes(tag.toLowerCase()))
        : [];
    const rest = whole.reduce((left, tag) => {
      const start = left.toLowerCase().indexOf(tag.toLowerCase());
      return left.slice(0, start) + left.slice(start + tag.length);
    }, text);
    return [...new Set([...whole, ...rest.split(",").map((part) => part.trim())])].filter(Boolean);
  }

  /** Marks the exit codes as invalid unless they are whole numbers, and each range whose ends are reversed. */
  function validate(form: HTMLFormElement): void {
    for (const input of form.querySelectorAll("input")) {
      let problem = "";
      if (input.name === "exitCode" && !splitCodes(input.value).every((code) => /^-?\d{1,15}$/.test(code)))
        problem = "Enter whole numbers, with spaces or commas between them.";
      const least = form.querySelector<HTMLInputElement>(`[name="${input.name.replace(/\.max$/, ".min")}"]`);
      if (least && input.valueAsNumber < least.valueAsNumber) problem = `Enter ${least.value} or more.`;
      input.setCustomValidity(problem);
    }
  }

  function apply(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    validate(event.currentTarget);
    if (!event.currentTarget.checkValidity()) return;
    const form = new FormData(event.currentTarget);
    const text = (name: string): string => String(form.get(name) ?? "");
    const changes: Params = Object.fromEntries(Object.keys(typed).map((name) => [name, values(name, text(name))]));
    for (const [name, , scale] of coarse ? [] : [...RANGES, ...FOOTPRINT]) {
      const [min, max] = [text(`${name}.min`), text(`${name}.max`)].map((end) => (end ? Number(end) * scale : null));
      changes[name] = boundsParam(min, max);
    }
    event.currentTarget.hidePopover();
    go(changed(changes));
  }
</script>

{#snippet ranges(all: readonly (readonly [string, string, number])[])}
  {#each all as [name, label, scale] (name)}
    {#each [["min", "at least"], ["max", "at most"]] as const as [end, words] (end)}
      {const value = $derived(bounds(name)?.[end])}
      <Field
        label="{label}, {words}"
        name="{name}.{end}"
        type="number"
        min="0"
        step="any"
        value={value == null ? "" : value / scale}
      />
    {/each}
  {/each}
{/snippet}

<button popovertarget={id}>More filters…</button>
<form
  {id}
  popover="auto"
  class="surface"
  novalidate
  onsubmit={apply}
  ontoggle={(event) => (isOpen = event.newState === "open")}
>
  <div class="fields">
    {#each Object.entries(typed) as [name, label] (name)}
      <Field {label} {name} value={route.params.getAll(name).join(", ")} {...hints[name]} />
    {/each}
    <datalist id="{id}-tags">
      {#each ruleTags as tag (tag)}<option value={tag}></option>{/each}
    </datalist>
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
    align-items: start;
  }
  details {
    grid-column: 1 / -1;
  }
  .fields button {
    grid-column: 2;
    align-self: end;
  }
</style>
