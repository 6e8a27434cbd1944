<!-- A stacked bar whose full width represents `whole`. Each segment's link duplicates a text link next to the bar. -->
<script lang="ts">
  interface Props {
    parts: { label: string; value: number; colour: string; href?: string }[];
    whole: number;
  }
  const { parts, whole }: Props = $props();
</script>

<span class="bar" aria-hidden="true">
  {#each parts.filter(({ value }) => value > 0) as { label, value, colour, href }, index (index)}
    <a
      {href}
      title={label}
      aria-label={label}
      tabindex="-1"
      style:width="{(100 * value) / whole}%"
      style:background={colour}
    ></a>
  {/each}
</span>

<style>
  .bar {
    display: flex;
    gap: 1px;
    height: 10px;
    min-width: 70px;
  }
  a {
    min-width: 3px;
  }
  a:first-child {
    border-top-left-radius: 3px;
    border-bottom-left-radius: 3px;
  }
  a:last-child {
    border-top-right-radius: 3px;
    border-bottom-right-radius: 3px;
  }
  a[href]:hover {
    filter: brightness(1.15);
  }
</style>
