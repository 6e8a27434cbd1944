<!-- A row of labelled values. Empty values are omitted. -->
<script lang="ts" module>
  export type Fact = [label: string, value: string | null | undefined, href?: string];
</script>

<script lang="ts">
  const { facts }: { facts: Fact[] } = $props();
</script>

<dl>
  {#each facts.filter(([, value]) => value) as [label, value, href] (label)}
    <div>
      <dt class="fine">{label}</dt>
      <dd>
        {#if href}<a {href}>{value}</a>{:else}{value}{/if}
      </dd>
    </div>
  {/each}
</dl>

<style>
  dl {
    display: flex;
    flex-wrap: wrap;
    gap: 8px 28px;
    overflow-wrap: anywhere;
  }
</style>
