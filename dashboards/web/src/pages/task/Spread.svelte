<!-- The range of a measure from minimum to maximum, against the requested amount, on a scale that ends at `whole`. -->
<script lang="ts">
  import { UNKNOWN, type Maybe } from "../../view/format";

  interface Props {
    of: { min: number | null; median: number | null; p95: number | null; max: number | null };
    request: number | null;
    whole: number;
    format: (value: Maybe) => string;
    href: string;
  }
  const { of, request, whole, format, href }: Props = $props();
  const x = (value: number | null): string => `${whole > 0 ? 2 + (96 * (value ?? 0)) / whole : 2}%`;
</script>

{#if of.median === null}
  {UNKNOWN}
{:else}
  <a {href} title="From {format(of.min)} to {format(of.max)}; 95% at or below {format(of.p95)}">
    <svg aria-hidden="true">
      <line class="track" x1="2%" x2="98%" y1="9" y2="9" />
      <line x1={x(of.min)} x2={x(of.max)} y1="9" y2="9" />
      <line class="bulk" x1={x(of.min)} x2={x(of.p95)} y1="9" y2="9" />
      <circle cx={x(of.median)} cy="9" r="4.5" />
      {#if request !== null}<line
          class={["request", { reached: (of.max ?? 0) >= request }]}
          x1={x(request)}
          x2={x(request)}
          y1="1"
          y2="17"
        />{/if}
    </svg>
    <span>
      {format(of.median)}{#if request !== null}<span class="quiet">&nbsp;of {format(request)}</span>{/if}
    </span>
  </a>
{/if}

<style>
  a {
    display: grid;
    grid-template-columns: minmax(70px, 1fr) 10.5rem;
    gap: 10px;
    align-items: center;
    color: inherit;
    white-space: nowrap;
  }
  svg {
    width: 100%;
    height: 18px;
  }
  line {
    stroke: var(--running);
    stroke-width: 1.5;
  }
  .track {
    stroke: var(--line);
  }
  .bulk {
    stroke: var(--transferring);
    stroke-width: 7;
  }
  circle {
    fill: var(--running);
    stroke: var(--card);
  }
  .request {
    stroke: var(--text);
    stroke-width: 2;
  }
  .reached {
    stroke: var(--failed);
    stroke-width: 3;
  }
</style>
