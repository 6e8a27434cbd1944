<!-- A table that is sorted in the browser. The sort order and row count are URL parameters prefixed with `name`. -->
<script lang="ts" generics="Row">
  import { messageOf } from "../api/client.svelte";
  import { downloadCsv } from "../view/download";
  import { UNKNOWN, count, type Maybe } from "../view/format";
  import { changed, route } from "../view/route.svelte";
  import type { Column } from "./column";

  interface Props {
    title: string;
    name: string;
    rows: readonly Row[];
    columns: Column<Row>[];
    /** The message to show when there are no rows. */
    empty: string;
    /** The number of rows shown initially. */
    first?: number;
    /** For a list of which `rows` is only the start: its length, and a function that fetches all of it for the CSV. */
    whole?: { length: number; fetch: () => Promise<Row[]> };
  }
  const { title, name, rows, columns, empty, first = 10, whole }: Props = $props();
  const MORE = 500;
  const natural = new Intl.Collator("en", { numeric: true });

  const order = $derived(route.params.get(`${name}.sort`) ?? "");
  const sortedBy = $derived(columns.find(({ label }) => label === order.replace(/^-/, "")));
  const sorted = $derived(sort(rows));
  const length = $derived(route.number(`${name}.rows`) ?? first);
  const total = $derived(whole?.length ?? rows.length);
  let isExporting = $state(false);
  let exportError = $state<string | null>(null);

  function sort(unsorted: readonly Row[]): readonly Row[] {
    const key = sortedBy?.sortBy ?? sortedBy?.value;
    const sign = order.startsWith("-") ? -1 : 1;
    const compare = (a: string | Maybe, b: string | Maybe): number => {
      if (a == null || b == null) return Number(a == null) - Number(b == null);
      return sign * (typeof a === "number" && typeof b === "number" ? a - b : natural.compare(String(a), String(b)));
    };
    return key ? unsorted.toSorted((a, b) => compare(key(a), key(b))) : unsorted;
  }

  function nextOrder({ label, format }: Column<Row>): string {
    const [once, twice] = format ? [`-${label}`, label] : [label, `-${label}`];
    return changed({ [`${name}.sort`]: order === once ? twice : once });
  }

  function shown(column: Column<Row>, row: Row): string {
    const value = column.value(row);
    return (
      column.text?.(row) ?? (typeof value === "string" ? value : (column.format?.(value) ?? String(value ?? UNKNOWN)))
    );
  }

  async function save(): Promise<void> {
    const kept = columns.filter(({ exportAs }) => exportAs !== null);
    isExporting = true;
    exportError = null;
    try {
      const all = whole && total > rows.length ? sort(await whole.fetch()) : sorted;
      downloadCsv(title, [
        kept.map(({ exportAs, label }) => exportAs ?? label),
        ...all.map((row) => kept.map(({ value }) => value(row))),
      ]);
    } catch (problem) {
      exportError = `The CSV was not saved: ${messageOf(problem)}`;
    }
    isExporting = false;
  }
</script>

{#if rows.length === 0}
  <p class="quiet">{empty}</p>
{:else}
  <div>
    <div class="scrolls">
      <table aria-label={title}>
        <thead>
          <tr>
            {#each columns as column (column.label)}
              <th
                scope="col"
                class={{ number: column.format, picture: column.exportAs === null && !column.isNarrow }}
                data-exported={column.exportAs !== null}
                aria-sort={column === sortedBy ? (order.startsWith("-") ? "descending" : "ascending") : undefined}
              >
                <a href={nextOrder(column)}>{column.label}</a>
              </th>
            {/each}
          </tr>
        </thead>
        <tbody>
          {#each sorted.slice(0, length) as row, index (index)}
            <tr>
              {#each columns as column (column.label)}
                {const href = $derived(column.href?.(row))}
                {const level = $derived(column.level?.(row))}
                <td class={{ number: column.format, wraps: !column.cell && shown(column, row).length > 28 }}>
                  {#if column.cell}{@render column.cell(row)}{:else if level}<span
                      class="judged {level[0]}"
                      title={level[2]}
                    >
                      {level[1]}
                      {shown(column, row)}
                    </span>{:else if href}<a {href}>{shown(column, row)}</a>{:else}{shown(column, row)}{/if}
                </td>
              {/each}
            </tr>
          {/each}
        </tbody>
      </table>
    </div>
    <div class="row apart fine">
      <span>
        {#if total > length}
          <a href={changed({ [`${name}.rows`]: length + MORE })}>
            Show {total > length + MORE ? `${MORE} more of` : "all"}
            {count(total)}
          </a>
        {/if}
      </span>
      <button class="small" aria-label="CSV of {title}" disabled={isExporting} onclick={save}>CSV</button>
    </div>
    {#if exportError}<p class="note bad" role="alert">{exportError}</p>{/if}
  </div>
{/if}

<style>
  th a {
    color: inherit;
  }
  [aria-sort] a {
    color: var(--text);
  }
  [aria-sort="ascending"] a::after {
    content: " ↑";
  }
  [aria-sort="descending"] a::after {
    content: " ↓";
  }
  .judged {
    padding: 2px 6px;
    margin: 0 -6px;
    border-radius: 5px;
  }
  td:last-child .judged {
    margin-right: 0;
  }
  .good {
    background: var(--good-tint);
    color: var(--good);
  }
  .warn {
    background: var(--warn-tint);
    color: var(--warn);
  }
  .bad {
    background: var(--bad-tint);
    color: var(--bad);
    font-weight: 600;
  }
  .picture {
    width: 34%;
  }
  td:not(.wraps) {
    white-space: nowrap;
  }
  td.wraps {
    min-width: 12rem;
    overflow-wrap: anywhere;
  }
</style>
