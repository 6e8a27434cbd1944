<!--
  A time series chart of one metric. All such charts share one cursor, and dragging across a chart reloads the selected
  range at a higher resolution.
-->
<script lang="ts">
  import { scaleLinear } from "d3-scale";
  import { area, line as lineOf } from "d3-shape";
  import HeatScale from "../charts/HeatScale.svelte";
  import { heat } from "../charts/heat";
  import { savePicture } from "../charts/picture";
  import type { Span } from "../charts/series";
  import { timeTicks } from "../charts/ticks";
  import { duration, quantity } from "../view/format";
  import { changed, go } from "../view/route.svelte";
  import { PALETTE } from "../view/states";
  import { when } from "../view/time.svelte";
  import { paint, type Chart } from "./content";
  import { cursor } from "./cursor.svelte";

  interface Props {
    chart: Chart;
    /** Times to mark. */
    changes?: (number | null)[];
    /** Shows time elapsed since the job's start, and disables zooming. */
    isElapsed?: boolean;
  }
  const { chart, changes = [], isElapsed = false }: Props = $props();
  const [LEFT, TOP, BOTTOM, HEIGHT] = [74, 8, 138, 158];
  type Values = (number | null)[];

  let width = $state(440);
  let svg = $state<SVGSVGElement>();
  let legend = $state<HTMLElement>();
  /** The pointer's vertical position, or null if the pointer is not on this chart. */
  let pointerY = $state<number | null>(null);

  const edges = $derived(chart.edges.map((at) => at ?? 0));
  const extent = $derived<Span>([edges[0] ?? 0, edges.at(-1) ?? 1]);
  const places = $derived(edges.slice(1).map((_, index) => index));
  const x = $derived(scaleLinear(extent, [LEFT, width - 6]).clamp(true));
  const piled = (index: number, lines: number): number =>
    chart.lines.slice(0, lines).reduce((sum, { values }) => sum + (values[index] ?? 0), 0);
  // Byte axes get ticks that are round numbers in binary units (KiB, MiB and so on).
  const scale = $derived.by(() => {
    const all =
      chart.kind === "bars"
        ? places.map((index) => piled(index, Infinity))
        : chart.lines.flatMap(({ values, high }) => [...values, ...high]);
    const [least, most] = [Math.min, Math.max].map((pick) =>
      all.reduce<number>((found, value) => pick(found, value ?? 0), 0),
    ) as Span;
    const top = Math.max(most, chart.top ?? 0) || 1;
    const base = chart.unit === "B" ? 1024 ** Math.max(0, Math.floor(Math.log2(top) / 10)) : 1;
    const round = scaleLinear()
      .domain([least / base, top / base])
      .nice(4);
    return {
      domain: round.domain().map((end) => end * base) as Span,
      ticks: round.ticks(4).map((tick) => tick * base),
    };
  });
  const y = $derived(scaleLinear(scale.domain, [BOTTOM, TOP]));
  const ticks = $derived.by(() => {
    const room = Math.max(2, Math.floor(width / 110));
    if (!isElapsed) return timeTicks(extent, room);
    const unit = [3600, 60, 1].find((seconds) => extent[1] >= 3 * seconds) ?? 1;
    return scaleLinear()
      .domain([0, extent[1] / unit])
      .ticks(room)
      .map((tick) => ({ at: tick * unit, text: duration(tick * unit) }));
  });

  const colour = (place: number): string =>
    chart.kind === "bands"
      ? "var(--running)"
      : paint(chart.lines[place]?.colour ?? PALETTE[place % PALETTE.length] ?? null);
  const opacity = (place: number): number => (chart.kind === "bands" ? ([0.18, 0.4][place] ?? 1) : 0.16);

  /** Returns the x positions of values: the middle of each interval, or both ends if the value has no neighbours. */
  function spots(values: Values): { index: number; x: number }[] {
    return places.flatMap((index) => {
      const [from = 0, to = 0] = [edges[index], edges[index + 1]];
      const isAlone = values[index] != null && values[index - 1] == null && values[index + 1] == null;
      return (isAlone ? [from, to] : [(from + to) / 2]).map((at) => ({ index, x: Math.round(x(at) * 10) / 10 }));
    });
  }
  type Spot = ReturnType<typeof spots>[number];
  const height =
    (values: Values) =>
    ({ index }: Spot) =>
      y(values[index] ?? 0);
  const curve = (values: Values) =>
    lineOf<Spot>((spot) => spot.x, height(values))
      .digits(1)
      .defined(({ index }) => values[index] != null)(spots(values));
  const band = (low: Values, high: Values) =>
    area<Spot>((spot) => spot.x, height(low), height(high))
      .digits(1)
      .defined(({ index }) => high[index] != null)(spots(high));
  const bars = (place: number) =>
    places
      .map(
        (index) =>
          `M${x(edges[index] ?? 0)},${y(piled(index, place))}V${y(piled(index, place + 1))}H${x(edges[index + 1] ?? 0)}V${y(piled(index, place))}Z`,
      )
      .join("");

  const rowHeight = $derived(Math.min(13, Math.floor(120 / Math.max(1, chart.heat.length))));
  function paintHeat(canvas: HTMLCanvasElement): void {
    [canvas.width, canvas.height] = [places.length, chart.heat.length];
    const [pixels, [least, most]] = [new ImageData(places.length, chart.heat.length), scale.domain];
    const view = new DataView(pixels.data.buffer);
    chart.heat.forEach(({ values }, row) =>
      values.forEach((value, index) => {
        if (value !== null)
          view.setUint32(
            4 * (row * places.length + index),
            parseInt(heat((value - least) / (most - least)).slice(1), 16) * 256 + 255,
          );
      }),
    );
    canvas.getContext("2d")?.putImageData(pixels, 0, 0);
  }
  // The last interval may be shorter than the others.
  const heatWidth = $derived(
    ((width - 6 - LEFT) * places.length * ((edges[1] ?? 1) - extent[0])) / (extent[1] - extent[0]),
  );

  const index = $derived(
    cursor.at === null || cursor.at > extent[1]
      ? -1
      : places.findLastIndex((place) => (edges[place] ?? 0) <= (cursor.at ?? 0)),
  );
  const heatRow = $derived(pointerY === null ? undefined : chart.heat[Math.floor((pointerY - HEIGHT) / rowHeight)]);
  const time = (at: number | undefined): string => (isElapsed ? duration(at) : when(at, { withSeconds: true }));

  function reading({ values, low, high }: Chart["lines"][number]): string {
    if (values.length > 0) return quantity(values[index], chart.unit);
    return high[index] == null
      ? quantity(null, "")
      : `${quantity(low[index], chart.unit)} to ${quantity(high[index], chart.unit)}`;
  }

  function point(event: PointerEvent): void {
    const frame = svg?.getBoundingClientRect() ?? { left: 0, top: 0 };
    [cursor.at, pointerY] = [x.invert(event.clientX - frame.left), event.clientY - frame.top];
  }

  function zoom(from: number, to: number): void {
    const [since, until] = [Math.floor(Math.min(from, to)), Math.ceil(Math.max(from, to))];
    if (!isElapsed && until - since >= 2) go(changed({ since, until, range: null }));
  }

  function release(): void {
    if (cursor.from !== null && cursor.at !== null && Math.abs(x(cursor.at) - x(cursor.from)) > 6)
      zoom(cursor.from, cursor.at);
    cursor.from = null;
  }

  function step(event: KeyboardEvent): void {
    const [along, at, quarter] = [
      { ArrowLeft: -1, ArrowRight: 1 }[event.key],
      cursor.at ?? extent[0],
      (extent[1] - extent[0]) / 4,
    ];
    if (along !== undefined) cursor.at = edges[Math.max(0, Math.min(places.length - 1, index + along))] ?? null;
    else if (event.key === "Enter") zoom(Math.max(extent[0], at - quarter / 2), Math.min(extent[1], at + quarter / 2));
    else return;
    event.preventDefault();
  }
</script>

<figure aria-label={chart.title}>
  <div class="row apart">
    <p><strong>{chart.title}</strong> <span class="fine">{chart.note}</span></p>
    <span class="saves">
      {#each ["png", "svg"] as const as kind (kind)}
        <button
          class="small"
          aria-label="{kind.toUpperCase()} of {chart.title}"
          onclick={() => svg && savePicture(svg, [...(legend?.children ?? [])], chart.title, kind)}
        >
          {kind.toUpperCase()}
        </button>
      {/each}
    </span>
  </div>
  <div
    class="plot"
    bind:clientWidth={width}
    role="slider"
    tabindex="0"
    aria-label="{chart.title}. Arrow keys choose a time, and Enter zooms in."
    aria-valuemin="0"
    aria-valuemax={places.length - 1}
    aria-valuenow={Math.max(0, index)}
    aria-valuetext={index < 0
      ? undefined
      : `${time(edges[index])}: ${chart.lines.map((line) => `${line.label} ${reading(line)}`).join(", ")}`}
    onpointermove={point}
    onpointerdown={(event) => {
      point(event);
      cursor.from = cursor.at;
      event.currentTarget.setPointerCapture(event.pointerId);
    }}
    onpointerup={release}
    onpointercancel={() => (cursor.from = null)}
    onpointerleave={(event) => event.pointerType === "mouse" && ([cursor.at, pointerY] = [null, null])}
    onfocus={() => ([cursor.at, pointerY] = [cursor.at ?? extent[0], pointerY ?? 0])}
    onblur={() => ([cursor.at, pointerY] = [null, null])}
    onkeydown={step}
  >
    <svg bind:this={svg} {width} height={HEIGHT} aria-hidden="true">
      {#each scale.ticks as tick (tick)}
        <line class="grid" x1={LEFT} x2={width - 6} y1={y(tick)} y2={y(tick)} />
        <text x={LEFT - 6} y={y(tick) + 4} text-anchor="end">{quantity(tick, chart.unit.replace("cores", ""))}</text>
      {/each}
      {#each ticks.filter(({ at, text }) => x(at) < width - 3.2 * text.length) as { at, text } (at)}
        <line class="grid" x1={x(at)} x2={x(at)} y1={BOTTOM} y2={BOTTOM + 4} />
        <text x={x(at)} y={HEIGHT - 4} text-anchor="middle">{text}</text>
      {/each}
      {#each chart.lines as { values, low, high }, place (place)}
        {#if chart.kind === "bars"}
          <path d={bars(place)} style:fill={colour(place)} shape-rendering="crispEdges" />
        {:else}
          {#if high.length > 0}<path
              d={band(low, high)}
              style:fill={colour(place)}
              fill-opacity={opacity(place)}
            />{/if}
          {#if values.length > 0}<path class="line" d={curve(values)} style:stroke={colour(place)} />{/if}
        {/if}
      {/each}
      {#if chart.limit !== null && chart.limit <= scale.domain[1]}<line
          class="limit"
          x1={LEFT}
          x2={width - 6}
          y1={y(chart.limit)}
          y2={y(chart.limit)}
        />{/if}
      {#each changes as at (at)}<line class="change" x1={x(at ?? 0)} x2={x(at ?? 0)} y1={TOP} y2={BOTTOM} />{/each}
    </svg>
    {#if chart.heat.length > 0}
      <div class="heat" style:height="{rowHeight * chart.heat.length}px" aria-hidden="true">
        <div class="names">
          {#each chart.heat.filter((_, row) => rowHeight >= 11 || row === 0 || row === chart.heat.length - 1) as { label }, row (row)}<span>
              {label.replace(/ (GPU|core|socket) /, "/")}
            </span>{/each}
        </div>
        <div class="cells"><canvas {@attach paintHeat} style:width="{heatWidth}px"></canvas></div>
      </div>
    {/if}
    {#if cursor.at !== null && index >= 0}
      {const ends = $derived([x(cursor.at), x(cursor.from ?? cursor.at)])}
      <i class="cursor" style:left="{Math.min(...ends)}px" style:width="{Math.max(...ends) - Math.min(...ends)}px"></i>
      {const isLeft = $derived(x(cursor.at) < width / 2)}
      <div
        class="tip"
        style:left={isLeft ? `${x(cursor.at) + 10}px` : null}
        style:right={isLeft ? null : `${width - x(cursor.at) + 10}px`}
      >
        {#if pointerY !== null}<strong>{time(edges[index])}</strong>{/if}
        {#if heatRow}<p><span>{heatRow.label}</span>{quantity(heatRow.values[index], chart.unit)}</p>{/if}
        {#each chart.lines as line, place (place)}<p>
            <span>
              <i class="swatch" style:background={colour(place)}></i>{pointerY === null ? "" : line.label}
            </span>{reading(line)}
          </p>{/each}
      </div>
    {/if}
  </div>
  <figcaption class="row apart">
    <ul class="row fine" bind:this={legend}>
      {#each chart.lines as { label }, place (place)}<li>
          <i class="swatch" style:background={colour(place)} style:opacity={chart.kind === "bands" ? opacity(place) : 1}
          ></i>{label}
        </li>{/each}
      {#if chart.limit !== null && chart.limit <= scale.domain[1]}<li><i class="swatch dash"></i>limit</li>{/if}
    </ul>
    {#if chart.heat.length > 0}<HeatScale
        low={quantity(scale.domain[0], chart.unit)}
        high={quantity(scale.domain[1], chart.unit)}
      />{/if}
  </figcaption>
</figure>

<style>
  figure {
    margin: 0;
    min-width: 0;
  }
  figure > .row:first-child {
    flex-wrap: nowrap;
    align-items: start;
  }
  strong {
    font-weight: 600;
  }
  .saves {
    white-space: nowrap;
  }
  .plot {
    position: relative;
    cursor: crosshair;
    user-select: none;
    touch-action: pan-y;
    border-radius: 4px;
  }
  svg {
    display: block;
    max-width: 100%;
  }
  text {
    fill: var(--quiet);
    font-size: 11px;
  }
  .grid {
    stroke: var(--line);
  }
  .line {
    fill: none;
    stroke-width: 1.5;
    stroke-linejoin: round;
  }
  .limit {
    stroke: var(--text);
    stroke-dasharray: 5 3;
  }
  .change {
    stroke: var(--quiet);
    stroke-dasharray: 2 3;
  }
  .dash {
    height: 2px;
    background: var(--text);
    vertical-align: middle;
  }
  .cursor {
    position: absolute;
    top: 8px;
    bottom: 0;
    border-left: 1px solid var(--text);
    background: #8884;
    pointer-events: none;
  }
  .heat {
    display: grid;
    grid-template-columns: 74px minmax(0, 1fr);
    grid-template-rows: 100%;
    margin-right: 6px;
  }
  .names {
    display: flex;
    flex-direction: column;
    justify-content: space-between;
    padding-right: 6px;
    font-size: 10px;
    line-height: 11px;
    color: var(--quiet);
    text-align: right;
  }
  .names span {
    overflow: hidden;
    text-overflow: ellipsis;
    white-space: nowrap;
  }
  .cells {
    overflow: hidden;
  }
  canvas {
    display: block;
    height: 100%;
    image-rendering: pixelated;
  }
  figcaption,
  figcaption ul {
    gap: 2px 14px;
  }
  figcaption {
    margin-top: 4px;
    overflow-wrap: anywhere;
  }
</style>
