<!-- Renders a drawing whose shapes and labels come from the gateway. -->
<script lang="ts">
  import { paint, type Drawing } from "./content";

  const { drawing }: { drawing: Drawing } = $props();

  function path(points: (number | null)[]): string {
    return points
      .map((x, index) =>
        index % 2 === 1 || x === null ? "" : `${points[index - 1] == null ? "M" : "L"}${x},${points[index + 1]}`,
      )
      .join("");
  }
  const isWide = $derived(drawing.width > 500);
</script>

<figure class={{ wide: isWide }} aria-label={drawing.title}>
  <p>{drawing.title}</p>
  <!-- svelte-ignore a11y_no_noninteractive_tabindex (a scrollable region needs keyboard focus) -->
  <div class="scrolls" tabindex={isWide ? 0 : undefined}>
    <svg
      viewBox="0 0 {drawing.width} {drawing.height}"
      role="img"
      aria-label="{drawing.title}. {drawing.description}"
      style:max-width="{drawing.width * 1.2}px"
    >
      {#each drawing.shapes as { points, fill, stroke, width, opacity, dash, hint }, index (index)}
        <path
          d={path(points)}
          style:fill={paint(fill)}
          style:stroke={paint(stroke)}
          stroke-width={width}
          fill-opacity={opacity}
          stroke-dasharray={dash}
        >
          {#if hint}<title>{hint}</title>{/if}
        </path>
      {/each}
      {#each drawing.labels as { x, y, anchor, text }, index (index)}<text {x} {y} text-anchor={anchor}>
          {text}
        </text>{/each}
    </svg>
  </div>
</figure>

<style>
  figure {
    margin: 0;
    min-width: 0;
  }
  p {
    font-weight: 600;
    margin-bottom: 6px;
  }
  svg {
    display: block;
    width: 100%;
    margin: auto;
    overflow: visible;
  }
  .wide {
    grid-column: 1 / -1;
  }
  .wide svg {
    min-width: 760px;
  }
  text {
    fill: var(--quiet);
    font-size: 11px;
  }
</style>
