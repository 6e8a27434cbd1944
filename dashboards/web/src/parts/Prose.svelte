<!-- Renders text from the gateway, with backtick spans as code. Nothing is interpreted as HTML. -->
<script lang="ts">
  const { text }: { text: string } = $props();
</script>

{#each text.split("`") as part, index (index)}{#if index % 2}<code>{part}</code>{:else}{part}{/if}{/each}
