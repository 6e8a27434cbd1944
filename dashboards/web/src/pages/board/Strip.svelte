<!--
  A site's success rate in each hour or day, with incidents and downtimes as lines. The strip is one link to the attempts
  of the cell that the pointer or the arrow keys select.
-->
<script lang="ts">
  import { session } from "../../api/session.svelte";
  import { attemptsLink } from "../../view/filter";
  import { count, counted, percent, sentence } from "../../view/format";
  import { pageOf } from "../../view/route.svelte";
  import { FAILED } from "../../view/states";
  import { seconds, when } from "../../view/time.svelte";
  import { FEW_ATTEMPTS, MARK_COLOURS, bandOf, successRate, totalOf, type Mark, type Outcomes } from "./strips";

  interface Props {
    site: string;
    /** The strip's period, such as `last 48 hours`. */
    label: string;
    cells: Outcomes[];
    marks: Mark[];
    /** The time of the last report, if the site's data is stale. */
    knownUntil: string | null;
  }
  const { site, label, cells, marks, knownUntil }: Props = $props();
  const TIP_WIDTH = 280;

  let cursor = $state<{ index: number; frame: DOMRect } | null>(null);
  const selected = $derived(cursor && cells[cursor.index]);
  const total = $derived(totalOf(cells));
  const startOf = (cell?: Outcomes): number => (cell ? seconds(cell.start) : 0);
  const endOf = (cell?: Outcomes): number => (cell ? seconds(cell.end) : 0);
  const [since, until] = $derived([startOf(cells[0]), endOf(cells.at(-1))]);
  const marksWithin = (from: number, to: number): Mark[] => marks.filter(({ span }) => span[0] < to && span[1] >= from);
  const isUnreported = (cell: Outcomes): boolean => knownUntil !== null && startOf(cell) > seconds(knownUntil);

  /** Links to the attempts that ended in a period, or to the site's totals if the user may not see all of them. */
  function linkTo(from: number, to: number): string {
    if (!session.seesAll(site)) return pageOf("sites", site, { since: from, until: to });
    return attemptsLink({ site, endedSince: from, endedUntil: to, state: ["succeeded", ...FAILED], probes: "none" });
  }

  /** Returns a time's distance from the strip's left edge, in percent. */
  function position(time: number): number {
    const index = cells.findIndex((cell) => time < endOf(cell));
    if (index < 0) return 100;
    const [start, end] = [startOf(cells[index]), endOf(cells[index])];
    return (100 * (index + Math.max(0, time - start) / (end - start))) / cells.length;
  }

  function select(strip: HTMLElement, index: number): void {
    cursor = { index: Math.max(0, Math.min(cells.length - 1, index)), frame: strip.getBoundingClientRect() };
  }

  function point(event: PointerEvent & { currentTarget: HTMLElement }): void {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    select(event.currentTarget, Math.floor(((event.clientX - left) / width) * cells.length));
  }

  function step(event: KeyboardEvent & { currentTarget: HTMLElement }): void {
    const change = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (change === undefined) return;
    event.preventDefault();
    select(event.currentTarget, (cursor?.index ?? cells.length) + change);
  }

  function describe(cell: Outcomes): string {
    const attempts = cell.succeeded + cell.failed;
    if (attempts === 0) return isUnreported(cell) ? "No data" : "No attempt ended";
    return `${percent(successRate(cell))} succeeded: ${count(cell.succeeded)} of ${counted(attempts, "attempt")}`;
  }
</script>

<div class="strip">
  <a
    class="cells"
    style:min-width="{5 * cells.length}px"
    href={selected ? linkTo(startOf(selected), endOf(selected)) : linkTo(since, until)}
    aria-label="{site}, {label}. Arrow keys choose a time, and Enter opens it."
    onpointermove={point}
    onpointerdown={point}
    onpointerleave={(event) => event.pointerType === "mouse" && (cursor = null)}
    onpointercancel={() => (cursor = null)}
    onblur={() => (cursor = null)}
    onkeydown={step}
  >
    {#each cells as cell (cell.start)}
      {const band = $derived(bandOf(cell))}
      <i
        class={{
          few: band && cell.succeeded + cell.failed < FEW_ATTEMPTS,
          unreported: !band && isUnreported(cell),
          selected: cell === selected,
        }}
        style:background={band?.colour}
      ></i>
    {/each}
    {#each marksWithin(since, until) as { kind, span }, index (index)}
      <b
        class={kind}
        style:background={MARK_COLOURS[kind]}
        style:right="{100 - position(span[1])}%"
        style:width="{position(span[1]) - position(span[0])}%"
      ></b>
    {/each}
  </a>
  <span class={["pill", bandOf(total)?.pill]}>{percent(successRate(total))}</span>
  {#if cursor && selected}
    <div
      class="tip"
      role="status"
      style:width="{TIP_WIDTH}px"
      style:left="{Math.min(cursor.frame.left, innerWidth - TIP_WIDTH - 8)}px"
      style:bottom="{innerHeight - cursor.frame.top + 2}px"
    >
      <strong>{describe(selected)}</strong>
      <p>{when(selected.start)} to {when(selected.end)}</p>
      {#each marksWithin(startOf(selected), endOf(selected)) as { kind, text }, index (index)}
        <p>{sentence(kind)}: {text}</p>
      {/each}
    </div>
  {/if}
</div>

<style>
  .strip {
    display: flex;
    align-items: center;
    gap: 6px;
  }
  .cells {
    position: relative;
    display: flex;
    flex: 1;
    align-items: end;
    gap: 1px;
    height: 28px;
    padding-block: 5px;
  }
  i {
    flex: 1;
    height: 100%;
    border-radius: 1px;
    background: var(--raised);
  }
  .few {
    height: 50%;
  }
  .unreported {
    background: none;
    box-shadow: inset 0 0 0 1px var(--edge);
  }
  .selected {
    outline: 2px solid var(--text);
    z-index: 1;
  }
  b {
    position: absolute;
    height: 3px;
    min-width: 3px;
  }
  .incident {
    bottom: 1px;
  }
  .downtime {
    top: 1px;
  }
  .pill {
    width: 3.7em;
    padding-inline: 0;
    text-align: center;
    font-variant-numeric: tabular-nums;
  }
  .tip {
    position: fixed;
    top: auto;
    white-space: normal;
    overflow-wrap: anywhere;
  }
</style>
