<script lang="ts">
  import { area } from "d3-shape";

  /** Values from 0 to 1. Null is a gap. */
  const { shares }: { shares: (number | null)[] } = $props();
  const steps = $derived(shares.flatMap((share, index) => [index, index + 1].map((x) => ({ x, share }))));
  const outline = area<(typeof steps)[number]>()
    .defined(({ share }) => share !== null)
    .x(({ x }) => x)
    .y0(1)
    .y1(({ share }) => 0.96 - 0.96 * Math.min(1, share ?? 0));
</script>

<svg viewBox="0 0 {Math.max(1, shares.length)} 1" preserveAspectRatio="none" aria-hidden="true">
  <path d={outline(steps)} />
</svg>

<style>
  svg {
    width: 54px;
    height: 18px;
    margin-left: 6px;
    vertical-align: middle;
    background: var(--raised);
    fill: var(--running);
  }
</style>
