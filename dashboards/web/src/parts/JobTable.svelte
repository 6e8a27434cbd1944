<!-- A virtualized table of jobs. Only the rows near the viewport are fetched and rendered. -->
<script lang="ts">
  import { untrack } from "svelte";
  import { Unreachable, messageOf } from "../api/client.svelte";
  import type { JobFilter, SortKey } from "../api/graphql";
  import { liveCall, repeat } from "../api/live.svelte";
  import Sparkline from "../charts/Sparkline.svelte";
  import { count, counted, sentence } from "../view/format";
  import { changed, go, route } from "../view/route.svelte";
  import Name from "./Name.svelte";
  import StateTag from "./StateTag.svelte";
  import { fetchFootprints } from "./footprints";
  import { COLUMNS, widthOf, type ColumnName } from "./job-columns";
  import { exportRows } from "./job-export";
  import { fetchRows, type JobRow, type Question } from "./job-rows";

  interface Props {
    title: string;
    filter: JobFilter;
    /** Lists all attempts, not only the last attempt of each job. */
    all?: boolean;
    names: ColumnName[];
    /** The default sort key, prefixed with a minus for descending order. */
    usualOrder: string;
    empty: string;
    mostRows?: number;
  }
  const { title, filter, all = false, names, usualOrder, empty, mostRows = 16 }: Props = $props();

  const [ROW, BLOCK, SPARE] = [33, 100, 6];
  /** The gateway's maximum `skip`. This many rows also come close to a browser's maximum page height. */
  const MAX_SCROLL_ROWS = 500_000;

  const order = $derived(route.params.get("sort") ?? usualOrder);
  const sort = $derived(
    Object.values(COLUMNS).flatMap(({ sort }) =>
      sort && sort === order.replace(/^-/, "") ? [{ by: sort, descending: order.startsWith("-") }] : [],
    ),
  );
  const key = $derived(JSON.stringify({ filter, all, sort } satisfies Question));

  let frame = $state<HTMLElement>();
  let top = $state(0);
  let total = $state<number | null>(null);
  let error = $state<string | null>(null);
  let blocks = $state.raw(new Map<number, JobRow[]>());
  let exported = $state<number | null>(null);

  const widths = $derived(names.map((name) => widthOf(COLUMNS[name], [...blocks.values()].flat())));
  const template = $derived(
    names.map((name, index) => `minmax(${widths[index]}px, ${COLUMNS[name].grows ? "1fr" : "0fr"})`).join(" "),
  );
  const reach = $derived(Math.min(total ?? mostRows, MAX_SCROLL_ROWS));
  const first = $derived(Math.max(0, Math.floor(top / ROW) - SPARE));
  const inView = $derived(
    Array.from({ length: Math.max(0, Math.min(mostRows + 2 * SPARE, reach - first)) }, (_, offset) => first + offset),
  );
  // Most users stay at the top, so few rows are fetched there. After scrolling, rows are prefetched well ahead.
  const firstBlock = $derived(3 * Math.floor(Math.max(0, first - BLOCK) / (3 * BLOCK)));
  const length = $derived(first < BLOCK / 2 ? 3 : 8);

  let asked = { key: "", address: location.href };
  $effect(() => {
    const [question, numbers] = [JSON.parse(key) as Question, Array.from({ length }, (_, part) => firstBlock + part)];
    // Reset the list only if the URL changed too: a relative period changes the query as the clock advances.
    if (asked.key !== key && asked.address !== location.href) {
      [blocks, total, top] = [new Map(), null, 0];
      frame?.scrollTo({ top: 0 });
    }
    asked = { key, address: location.href };
    let stop: (() => void) | undefined;
    // Debounced, so that nothing is fetched during fast scrolling.
    const settle = setTimeout(
      () => (stop = repeat(10, (signal) => load(question, numbers, signal))),
      untrack(() => total) === null ? 0 : 60,
    );
    return () => {
      clearTimeout(settle);
      stop?.();
    };
  });

  async function load(question: Question, numbers: number[], signal: AbortSignal): Promise<void> {
    try {
      const { nodes, totalCount } = await fetchRows(
        question,
        { first: numbers.length * BLOCK, skip: (numbers[0] ?? 0) * BLOCK },
        signal,
      );
      blocks = new Map(numbers.map((number, part) => [number, nodes.slice(part * BLOCK, (part + 1) * BLOCK)]));
      [total, error] = [totalCount, null];
    } catch (problem) {
      if (!signal.aborted && !(problem instanceof Unreachable && total !== null)) error = messageOf(problem);
    }
  }

  const rowAt = (index: number): JobRow | undefined => blocks.get(Math.floor(index / BLOCK))?.[index % BLOCK];
  const footprints = liveCall(
    fetchFootprints,
    () => {
      if (!names.some((name) => COLUMNS[name].measured)) return null;
      // Round the first row down to a multiple of 10, so that the query does not change with every scrolled row.
      const jobs = Array.from(
        { length: mostRows + 2 * SPARE + 10 },
        (_, offset) => rowAt(first - (first % 10) + offset)?.jobId ?? [],
      ).flat();
      return jobs.length > 0 ? jobs : null;
    },
    30,
  );
  const lacksFootprints = $derived(
    names.some((name) => COLUMNS[name].measured) && footprints.data === undefined && footprints.error === null,
  );

  const picked = $derived(route.params.getAll("pick"));
  const pick = (id: string): void =>
    go(changed({ pick: picked.includes(id) ? picked.filter((other) => other !== id) : [...picked, id] }), {
      replace: true,
    });

  const leaving = new AbortController();
  $effect(() => () => leaving.abort());
  async function save(): Promise<void> {
    exported = 0;
    await exportRows(JSON.parse(key) as Question, names, (rows) => (exported = rows), leaving.signal).catch(
      (problem: unknown) => (error = messageOf(problem)),
    );
    exported = null;
  }

  const direction = (by?: SortKey): "ascending" | "descending" | undefined =>
    by && by === sort[0]?.by ? (sort[0].descending ? "descending" : "ascending") : undefined;
</script>

{#if error !== null}
  <p class="note bad" role="alert">{sentence(error)}</p>
{:else if total === 0}
  <p class="quiet">{empty}</p>
{:else}
  <div>
    <!-- svelte-ignore a11y_no_noninteractive_tabindex (a scrollable region needs keyboard focus) -->
    <div
      class="frame"
      role="table"
      tabindex="0"
      aria-label={title}
      aria-rowcount={(total ?? 0) + 1}
      aria-busy={inView.some((index) => !blocks.has(Math.floor(index / BLOCK))) || lacksFootprints}
      bind:this={frame}
      onscroll={(event) => (top = event.currentTarget.scrollTop)}
      style:max-height="{(mostRows + 1.5) * ROW}px"
      style:--columns={template}
      style:--width="{widths.reduce((sum, width) => sum + width, 0)}px"
    >
      <div class="line head" role="row" aria-rowindex="1">
        {#each names as name (name)}
          {const { label, sort, isNumber } = $derived(COLUMNS[name])}
          <div
            role="columnheader"
            class={{ number: isNumber }}
            data-exported={name !== "pick"}
            aria-sort={direction(sort)}
          >
            {#if sort}<a href={changed({ sort: order === sort ? `-${sort}` : sort })}>{label}</a>{:else}{label}{/if}
          </div>
        {/each}
      </div>
      <div class="body" role="rowgroup" style:height="{reach * ROW}px">
        {#each inView as index (index)}
          {const row = $derived(rowAt(index))}
          <div class="line" role="row" aria-rowindex={index + 2} style:top="{index * ROW}px">
            {#if row}
              {#each names as name (name)}
                {const { text, hint, href, isNumber, measured } = $derived(COLUMNS[name])}
                {const address = $derived(href?.(row))}
                <div role="cell" class={{ number: isNumber }} title={hint?.(row) ?? text(row)}>
                  {#if name === "state"}
                    <StateTag state={row.state} stale={row.stale} />
                  {:else if name === "pick"}
                    <input
                      type="checkbox"
                      aria-label="Compare {row.job}"
                      checked={picked.includes(row.jobId)}
                      onchange={() => pick(row.jobId)}
                    />
                  {:else if measured}
                    {const known = $derived(footprints.data?.(row))}
                    {const { text, shares } = $derived(measured(known))}
                    {known ? text : "…"}{#if shares.length > 0}<Sparkline {shares} />{/if}
                  {:else if name === "logs"}
                    {#each row.logs.filter(({ url }) => url) as { kind, url } (kind)}<a
                        class="log"
                        href={url}
                        target="_blank"
                        rel="noreferrer"
                      >
                        {kind}
                      </a>{:else}{text(row)}{/each}
                  {:else if name === "task" || name === "job"}<a href={address}><Name name={text(row)} /></a>
                  {:else if address}<a href={address}>{text(row)}</a>{:else}{text(row)}{/if}
                </div>
              {/each}
            {:else}
              <div role="cell" class="quiet">…</div>
            {/if}
          </div>
        {/each}
      </div>
    </div>
    <div class="row apart fine">
      <span role="status">
        {total === null ? "Loading" : counted(total, all ? "attempt" : "job")}{(total ?? 0) > MAX_SCROLL_ROWS
          ? `. The first ${count(MAX_SCROLL_ROWS)} can be scrolled through; the CSV has all`
          : ""}
      </span>
      <button class="small" aria-label="CSV of {title}" disabled={exported !== null} onclick={save}>
        {exported === null ? "CSV" : `${count(exported)} exported…`}
      </button>
    </div>
  </div>
{/if}

<style>
  .frame {
    overflow: auto;
    margin: 0 -8px 4px;
    overflow-anchor: none;
  }
  .body,
  .line {
    min-width: var(--width);
  }
  .body {
    position: relative;
  }
  .line {
    display: grid;
    grid-template-columns: var(--columns);
    align-items: center;
    height: 33px;
    border-bottom: 1px solid var(--line);
    font-variant-numeric: tabular-nums;
  }
  .body .line {
    position: absolute;
    left: 0;
    right: 0;
    contain: strict;
  }
  .body .line:hover {
    background: var(--raised);
  }
  .line > div {
    padding: 0 8px;
    overflow: hidden;
    text-overflow: ellipsis;
    white-space: nowrap;
  }
  .head {
    position: sticky;
    top: 0;
    z-index: 1;
    background: var(--card);
    font-size: 0.86rem;
    font-weight: 550;
    color: var(--quiet);
  }
  .head a {
    color: inherit;
  }
  [aria-sort] {
    color: var(--text);
  }
  [aria-sort="ascending"] a::after {
    content: " ↑";
  }
  [aria-sort="descending"] a::after {
    content: " ↓";
  }
  .log + .log {
    margin-left: 10px;
  }
</style>
