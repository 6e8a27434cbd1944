<!-- Edits a list of groupings: a chip for each chosen one, and a menu that adds another. -->
<script lang="ts">
  import { GROUPINGS, groupingNames, type Grouping } from "../view/groupings";
  import { go } from "../view/route.svelte";

  interface Props {
    label: string;
    options: readonly Grouping[];
    chosen: readonly Grouping[];
    max: number;
    /** Returns the link to the page with these groupings. */
    href: (groupings: Grouping[]) => string;
  }
  const { label, options, chosen, max, href }: Props = $props();
  const unused = $derived(options.filter((option) => !chosen.includes(option)));

  function add(select: HTMLSelectElement): void {
    const added = unused.filter((option) => option === select.value);
    select.value = "";
    go(href([...chosen, ...added]));
  }
</script>

<div class="row">
  <span class="quiet">{label}</span>
  {#each chosen as grouping (grouping)}
    <a
      class="chip"
      href={href(chosen.filter((other) => other !== grouping))}
      aria-label="Do not group by {groupingNames([grouping])}"
    >
      {GROUPINGS[grouping]}
    </a>
  {/each}
  {#if chosen.length < max}
    <select aria-label={label} onchange={(event) => add(event.currentTarget)}>
      <option value="">Add…</option>
      {#each unused as option (option)}<option value={option}>{GROUPINGS[option]}</option>{/each}
    </select>
  {/if}
</div>
