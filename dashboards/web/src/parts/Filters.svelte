<!-- Edits the filters in the URL: a form for the common filters, and a chip for each active filter. -->
<script lang="ts">
  import { graphql } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import type { Selection } from "../api/selection.svelte";
  import { MEASURES, NUMBERS, TEXTS, TIMES, bounds } from "../view/filter";
  import { sentence } from "../view/format";
  import { changed, go, route } from "../view/route.svelte";
  import { STATES } from "../view/states";
  import { when } from "../view/time.svelte";
  import MoreFilters from "./MoreFilters.svelte";

  interface Props {
    /** Offers only the filters that apply to a manager's totals. */
    coarse?: boolean;
    /** The resolved filter, whose warnings and errors appear below the chips. */
    selection?: Selection;
  }
  const { coarse = false, selection }: Props = $props();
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
      meaning: "Cause",
      cause: "Cause",
      only: "Only",
    };
    if (!Object.hasOwn(labels, name)) return null;
    const shown: Record<string, string | undefined> = { task: task.data?.task?.name, cause: selection?.cause };
    return `${labels[name]}: ${shown[name] ?? value}`;
  }
  const chips = $derived(
    [...route.params].flatMap(([name, value]) => {
      const text = words(name, value);
      const others = route.params.getAll(name).filter((other) => other !== value);
      // A cause belongs to its task.
      return text ? [{ text, without: changed({ ...(name === "task" ? { cause: null } : {}), [name]: others }) }] : [];
    }),
  );

  function add(name: string, select: HTMLSelectElement): void {
    go(changed({ [name]: [...new Set([...route.params.getAll(name), select.value])] }));
    select.value = "";
  }
</script>

<div class="stack tight">
  <div class="row" role="group" aria-label="Filters">
    {#each lists.filter(([, , values]) => values.length > 0) as [name, label, values] (name)}
      <select aria-label="Filter by {name}" onchange={(event) => add(name, event.currentTarget)}>
        <option value="">{label}</option>
        {#each values as value (value)}<option>{value}</option>{/each}
      </select>
    {/each}
    <MoreFilters {coarse} />
    {#each chips as { text, without }, index (index)}
      <a class="chip" href={without} aria-label="Remove the filter {text}">{text}</a>
    {/each}
  </div>
  {#if selection?.error}
    <p class="note bad" role="alert">{sentence(selection.error)}</p>
  {:else if selection?.filter === null}
    <p class="fine" aria-busy="true">Finding the matching jobs…</p>
  {/if}
  {#each selection?.warnings ?? [] as warning, index (index)}<p class="note warn">{warning}</p>{/each}
</div>

<style>
  select {
    max-width: 9rem;
  }
</style>
