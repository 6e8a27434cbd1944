<script lang="ts">
  import type { Snippet } from "svelte";

  const { title, above, children }: { title: string; above?: Snippet; children?: Snippet } = $props();
</script>

<svelte:head><title>{title} · gridscope</title></svelte:head>
<header class="row apart">
  <div>
    {#if above}<div class="fine">{@render above()}</div>{/if}
    <h1>{title}</h1>
  </div>
  <div class="row">{@render children?.()}</div>
</header>
