<script lang="ts">
  import type { Health } from "../../api/fragments";
  import { percent, sentence } from "../../view/format";

  const { health, href }: { health: Health; href: string } = $props();
  const MARKS = { good: "✓", degraded: "!", bad: "✕", unknown: "?" };
</script>

<a {href} class={health.verdict} title="{sentence(health.verdict)}: {health.grounds}.">
  <span aria-hidden="true" data-mark={MARKS[health.verdict]}></span><span class="unseen">{health.verdict},</span>
  <strong>{percent(health.successRate)}</strong>
  <small>
    {#if health.cpuEfficiency !== null}{percent(health.cpuEfficiency)} eff.{/if}
  </small>
</a>

<style>
  a {
    display: grid;
    grid-template-columns: 1em 3.2em auto;
    gap: 4px;
    align-items: baseline;
    padding: 4px 10px;
    border-radius: 6px;
    white-space: nowrap;
    position: relative;
    background: var(--raised);
    color: var(--quiet);
    font-variant-numeric: tabular-nums;
    text-decoration: none;
  }
  a:hover {
    outline: 1px solid currentColor;
  }
  [data-mark]::before {
    content: attr(data-mark);
    font-weight: 700;
  }
  strong {
    font-weight: 620;
  }
  small {
    text-align: right;
  }
  .good {
    background: var(--good-tint);
    color: var(--good);
  }
  .degraded {
    background: var(--warn-tint);
    color: var(--warn);
  }
  .bad {
    background: light-dark(#b84700, #f08a45);
    color: light-dark(#fff, #1c0d02);
  }
</style>
