<!-- Only an http(s) address, which the gateway gives as `url`, becomes a link. -->
<script lang="ts">
  const { logs }: { logs: { kind: string; location: string; url: string | null }[] } = $props();
</script>

{#each logs as { kind, location, url }, index (index)}
  <span>
    {#if url}<a href={url} target="_blank" rel="noreferrer">{kind} log</a>{:else}{kind}: <code>{location}</code>{/if}
  </span>
{/each}

<style>
  span {
    display: inline-block;
    margin-right: 12px;
  }
</style>
