<!--
  A stacked area or bar chart. The plot is one link to the jobs behind the value selected by pointer or arrow keys.
-->
<script lang="ts">
  import { scaleLinear } from "d3-scale";
  import { area } from "d3-shape";
  import { downloadCsv } from "../view/download";
  import { amount, compact } from "../view/format";
  import { iso, when } from "../view/time.svelte";
  import { savePicture } from "./picture";
  import { stacked, type Series, type Span } from "./series";
  import { timeTicks, type Tick } from "./ticks";

  interface Props {
    title: string;
    spans: Span[];
    series: Series[];
    /** A limit, such as a capacity, drawn as a dashed line. */
    limit?: Pick<Series, "label" | "values">;
    /** Time ranges to shade, such as downtimes. */
    shaded?: { span: Span; label: string }[];
    domain?: Span;
    /** Labels for a horizontal axis that does not show time. */
    axis?: { tick: (value: number) => string; name: (index: number) => string; isDiscrete: boolean };
    height?: number;
  }
  const { title, spans, series, limit, shaded = [], domain, axis, height = 220 }: Props = $props();

  const [LEFT, TOP, BOTTOM] = [40, 8, 22];
  let width = $state(300);
  let svg = $state<SVGSVGElement>();
  let legend = $state<HTMLElement>();
  let cursor = $state<{ index: number; layer: number } | null>(null);

  const layers = $derived(stacked(series));
  const hasBars = $derived(spans.some(([from, to]) => to > from));
  const extent = $derived<Span>(domain ?? [spans[0]?.[0] ?? 0, spans.at(-1)?.[1] ?? 1]);
  const x = $derived(scaleLinear(extent, [LEFT, width - 4]).clamp(true));
  const top = $derived(
    Math.max(...(layers.at(-1) ?? []).map(([, top]) => top), ...(limit?.values ?? []).map((value) => value ?? 0)),
  );
  const y = $derived(scaleLinear([0, top > 0 ? top : 1], [height - BOTTOM, TOP]).nice(4));
  const isWhole = $derived(series.every(({ values }) => values.every((value) => Number.isInteger(value ?? 0))));

  const ticks = $derived.by((): Tick[] => {
    const room = Math.max(2, Math.floor(width / 100));
    if (axis) {
      const fitting = (width - LEFT) / (6.5 * axis.tick(spans.at(-1)?.[0] ?? 0).length + 8);
      const every =
        [1, 2, 4, 5, 6, 10, 12].find(
          (step) => spans.length / step <= Math.min(fitting, axis.isDiscrete ? 4 * room : room + 2),
        ) ?? 20;
      return spans
        .filter((_, index) => index % every === 0)
        .map(([at]) => ({ at: axis.isDiscrete ? at + 0.5 : at, text: axis.tick(at) }));
    }
    return timeTicks(extent, room);
  });

  function outline(layer: Span[], values: Series["values"]): string {
    if (!hasBars) {
      const shape = area<Span>()
        .x((_, index) => x(spans[index]?.[0] ?? 0))
        .y0(([low]) => y(low))
        .y1(([, high]) => y(high));
      return shape.defined((_, index) => values[index] != null)(layer) ?? "";
    }
    const bar = ([low, high]: Span, index: number): string => {
      const [left = 0, right = 0] = (spans[index] ?? []).map(x);
      const gap = right - left > 5 ? 1 : 0;
      // Histogram bars are at least 1 px high, so that small counts stay visible.
      return high > low
        ? `M${left + gap},${y(low)}V${axis ? Math.min(y(high), y(low) - 1) : y(high)}H${right}V${y(low)}Z`
        : "";
    };
    return layer.map(bar).join("");
  }

  const limitLine = $derived(
    spans
      .map(([from, to], index) => {
        const [value, continues] = [
          limit?.values[index],
          limit?.values[index - 1] != null && spans[index - 1]?.[1] === from,
        ];
        return value == null ? "" : `${continues ? "L" : "M"}${x(from)},${y(value)}H${x(to)}`;
      })
      .join(""),
  );

  const middle = (index: number): number => x(((spans[index]?.[0] ?? 0) + (spans[index]?.[1] ?? 0)) / 2);
  const name = (index: number): string =>
    axis?.name(index) ?? [...new Set(spans[index]?.map((time) => when(time)))].join(" to ");
  const href = $derived(series[cursor?.layer ?? 0]?.href?.(Math.min(cursor?.index ?? Infinity, spans.length - 1)));

  function point(event: PointerEvent): void {
    const frame = svg?.getBoundingClientRect() ?? { left: 0, top: 0 };
    const distances = spans.map((_, index) => Math.abs(middle(index) - event.clientX + frame.left));
    const [index, value] = [distances.indexOf(Math.min(...distances)), y.invert(event.clientY - frame.top)];
    const layer = layers.findIndex((layer) => value < (layer[index]?.[1] ?? 0));
    cursor = {
      index,
      layer:
        layer >= 0
          ? layer
          : Math.max(
              0,
              series.findLastIndex(({ values }) => values[index]),
            ),
    };
  }

  function step(event: KeyboardEvent): void {
    const [along, up] =
      { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key] ?? [];
    if (along === undefined || up === undefined || !cursor) return;
    event.preventDefault();
    const keep = (value: number, length: number): number => Math.max(0, Math.min(length - 1, value));
    cursor = { index: keep(cursor.index + along, spans.length), layer: keep(cursor.layer + up, series.length) };
  }

  const columns = $derived(limit ? [...series, limit] : series);
  function save(kind: "png" | "svg" | "csv"): void {
    if (kind !== "csv") return void (svg && savePicture(svg, [...(legend?.children ?? [])], title, kind));
    const rows = spans.map((span, index) => [
      ...(axis ? span : span.map((time) => iso(time))),
      ...columns.map(({ values }) => values[index]),
    ]);
    downloadCsv(title, [["from", "to", ...columns.map(({ label }) => label)], ...rows]);
  }
</script>

<figure>
  <div class="plot" bind:clientWidth={width}>
    <svg bind:this={svg} {width} {height} aria-hidden="true">
      {#each y.ticks(4).filter((tick) => !isWhole || Number.isInteger(tick)) as tick (tick)}
        <line class="grid" x1={LEFT} x2={width} y1={y(tick)} y2={y(tick)} />
        <text x={LEFT - 6} y={y(tick) + 4} text-anchor="end">{compact(tick)}</text>
      {/each}
      {#each ticks.filter(({ at, text }) => x(at) < width - 3.2 * text.length) as { at, text } (at)}
        <line class="grid" x1={x(at)} x2={x(at)} y1={height - BOTTOM} y2={height - BOTTOM + 4} />
        <text x={x(at)} y={height - 5} text-anchor="middle">{text}</text>
      {/each}
      {#each series as { colour, values }, layer (layer)}
        <path d={outline(layers[layer] ?? [], values)} style:fill={colour} />
      {/each}
      {#each shaded.filter(({ span }) => x(span[1]) > x(span[0])) as { span, label }, index (index)}
        <rect class="shade" x={x(span[0])} width={x(span[1]) - x(span[0])} y={TOP} height={height - BOTTOM - TOP} />
        <text x={Math.min(x(span[0]) + 4, width - 60)} y={TOP + 12}>{label}</text>
      {/each}
      <path class="limit" d={limitLine} />
      {#if cursor}<line
          class="cursor"
          x1={middle(cursor.index)}
          x2={middle(cursor.index)}
          y1={TOP}
          y2={height - BOTTOM}
        />{/if}
    </svg>
    <a
      {href}
      aria-label="{title}. Arrow keys choose a value, and Enter lists its jobs."
      onpointermove={point}
      onpointerdown={point}
      onpointerleave={(event) => event.pointerType === "mouse" && (cursor = null)}
      onfocus={() => (cursor ??= { index: spans.length - 1, layer: 0 })}
      onblur={() => (cursor = null)}
      onkeydown={step}
    ></a>
    {#if cursor}
      {const isLeft = $derived(middle(cursor.index) < width / 2)}
      <div
        class="tip"
        role="status"
        style:left={isLeft ? `${middle(cursor.index) + 10}px` : null}
        style:right={isLeft ? null : `${width - middle(cursor.index) + 10}px`}
      >
        <strong>{name(cursor.index)}</strong>
        {#if limit}<p><span>{limit.label}</span>{amount(limit.values[cursor.index])}</p>{/if}
        {#each [...series.entries()].reverse() as [layer, { label, colour, values }] (layer)}
          <p class={{ chosen: layer === cursor.layer }}>
            <span><i class="swatch" style:background={colour}></i>{label}</span>{amount(values[cursor.index])}
          </p>
        {/each}
      </div>
    {/if}
  </div>
  <figcaption class="row apart">
    <ul class="row fine" bind:this={legend}>
      {#each columns.length > 1 ? series : [] as { label, colour }, layer (layer)}<li>
          <i class="swatch" style:background={colour}></i>{label}
        </li>{/each}
      {#if limit}<li><i class="swatch dash"></i>{limit.label}</li>{/if}
    </ul>
    <span>
      {#each ["png", "svg", "csv"] as const as kind (kind)}
        <button class="small" aria-label="{kind.toUpperCase()} of {title}" onclick={() => save(kind)}>
          {kind.toUpperCase()}
        </button>
      {/each}
    </span>
  </figcaption>
</figure>

<style>
  figure {
    margin: 0;
  }
  .plot {
    position: relative;
  }
  svg {
    display: block;
    max-width: 100%;
  }
  a {
    position: absolute;
    inset: 0;
    border-radius: 4px;
  }
  text {
    fill: var(--quiet);
    font-size: 11px;
  }
  .grid {
    stroke: var(--line);
  }
  .cursor {
    stroke: var(--text);
  }
  .shade {
    fill: var(--quiet);
    fill-opacity: 0.16;
  }
  .limit {
    fill: none;
    stroke: var(--text);
    stroke-width: 1.5;
    stroke-dasharray: 5 3;
  }
  .dash {
    height: 2px;
    background: var(--text);
    vertical-align: middle;
  }
  figcaption {
    flex-wrap: nowrap;
    align-items: start;
    margin-top: 4px;
  }
  figcaption ul {
    gap: 2px 14px;
    padding-top: 4px;
  }
  figcaption > span {
    white-space: nowrap;
  }
  .tip .chosen {
    color: var(--text);
    font-weight: 600;
  }
</style>
