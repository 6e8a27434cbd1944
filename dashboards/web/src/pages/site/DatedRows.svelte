<!--
  The part of a form that edits rows of numbers, each of which applies from a UTC day. A blank row is skipped, and a
  partly filled row keeps the form from being submitted.
-->
<script lang="ts" generics="Row extends { since: string }">
  import { untrack } from "svelte";
  import Field from "../../parts/Field.svelte";

  interface NumberField {
    name: Exclude<keyof Row, "since"> & string;
    label: string;
    min: number;
    max?: number;
    /** The error for a missing value. Without it, the value is optional. */
    ifMissing?: string;
  }
  interface Draft {
    /** The stored start, whose time of day is kept while its day is unchanged. */
    since?: string;
    day: string;
    numbers: Record<string, number | null>;
  }

  /** `noun` names one row, such as `Pledge`. */
  const { noun, fields, rows }: { noun: string; fields: NumberField[]; rows: Row[] } = $props();

  function draftOf(row?: Row): Draft {
    const numbers = fields.map(({ name }) => [name, row?.[name] ?? null]);
    return { since: row?.since, day: row?.since.slice(0, 10) ?? "", numbers: Object.fromEntries(numbers) };
  }
  const drafts = $state(untrack(() => [...rows.map(draftOf), draftOf()]));
  const isBlank = ({ day, numbers }: Draft): boolean => !day && Object.values(numbers).every((value) => value === null);

  /** Returns the edited rows. The form must be valid. */
  export function edited(): Row[] {
    return drafts
      .filter((draft) => !isBlank(draft))
      .map(
        ({ since, day, numbers }) =>
          ({ ...numbers, since: since?.startsWith(day) ? since : `${day}T00:00:00Z` }) as Row,
      );
  }
</script>

{#each drafts as draft, index (draft)}
  <div class="line" role="group" aria-label="{noun} {index + 1}">
    <Field
      label="From (UTC)"
      type="date"
      required={!isBlank(draft)}
      ifMissing="Enter the first day."
      bind:value={draft.day}
    />
    {#each fields as { name, label, min, max, ifMissing } (name)}
      <Field
        {label}
        type="number"
        step="any"
        {min}
        {max}
        {ifMissing}
        required={ifMissing !== undefined && !isBlank(draft)}
        bind:value={draft.numbers[name]}
      />
    {/each}
    <button type="button" class="small" onclick={() => drafts.splice(index, 1)}>Remove</button>
  </div>
{/each}
<div><button type="button" onclick={() => drafts.push(draftOf())}>Add a line</button></div>

<style>
  .line {
    display: grid;
    gap: 4px 8px;
    grid-template-columns: repeat(3, minmax(0, 1fr)) auto;
    align-items: start;
  }
  .line button {
    margin-top: 22px;
  }
  @media (max-width: 600px) {
    .line {
      grid-template-columns: repeat(2, minmax(0, 1fr));
      padding-bottom: 8px;
      border-bottom: 1px solid var(--line);
    }
  }
</style>
