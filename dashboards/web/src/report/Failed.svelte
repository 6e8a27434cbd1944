<!-- A link that resets the report's options, shown after the report request fails. -->
<script lang="ts">
  import { changed, route } from "../view/route.svelte";

  const CHOICES = ["retry", "metric", "hosts", "by", "combine", "since", "until"];
</script>

{#if CHOICES.some((name) => route.params.has(name))}
  <p>
    <a href={changed(Object.fromEntries(CHOICES.map((name) => [name, null])))}>Show the whole report</a>
  </p>
{/if}
