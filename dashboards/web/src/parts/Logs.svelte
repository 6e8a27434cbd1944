<!-- A list of logs. Only http(s) locations, which the gateway returns as `url`, become links. -->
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
