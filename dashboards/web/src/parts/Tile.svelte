<script lang="ts">
  import type { Snippet } from "svelte";

  const { label, value, href, children }: { label: string; value: string; href?: string; children?: Snippet } =
    $props();
</script>

<div class="surface" role="group" aria-label={label}>
  <div class="fine">{label}</div>
  <strong>
    {#if href}<a {href}>{value}</a>{:else}{value}{/if}
  </strong>
  <div class="fine">{@render children?.()}</div>
</div>

<style>
  .surface {
    padding: 11px 14px;
  }
  strong {
    display: block;
    font-size: 1.6rem;
    font-weight: 640;
    letter-spacing: -0.02em;
    line-height: 1.3;
  }
  a {
    color: inherit;
  }
</style>
