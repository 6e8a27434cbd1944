<script lang="ts">
  import type { Snippet } from "svelte";

  const { title, note, tools, children }: { title: string; note?: string; tools?: Snippet; children: Snippet } =
    $props();
</script>

<section class="surface stack" aria-label={title}>
  <header class="row apart">
    <div>
      <h2>{title}</h2>
      {#if note}<p class="fine">{note}</p>{/if}
    </div>
    {@render tools?.()}
  </header>
  {@render children()}
</section>

<style>
  section {
    gap: 10px;
  }
</style>
