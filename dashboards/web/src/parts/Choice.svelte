<!-- A group of links that set one URL parameter, with the current value highlighted. -->
<script lang="ts">
  import { changed, type Params } from "../view/route.svelte";

  interface Props {
    label: string;
    /** The URL parameter. `options` maps each of its values to a label. A map keeps the order of numeric values. */
    name: string;
    options: Record<string, string> | Map<string, string>;
    chosen: string | null;
    also?: Params;
  }
  const { label, name, options, chosen, also = {} }: Props = $props();
</script>

<div role="group" aria-label={label}>
  {#each options instanceof Map ? options : Object.entries(options) as [value, words] (value)}
    <a href={changed({ ...also, [name]: value || null })} aria-current={value === chosen ? "true" : undefined}>
      {words}
    </a>
  {/each}
</div>

<style>
  div {
    display: inline-flex;
    flex-wrap: wrap;
    padding: 2px;
    border-radius: 8px;
    background: color-mix(in srgb, var(--line) 70%, transparent);
  }
  a {
    padding: 4px 10px;
    border-radius: 6px;
    color: var(--quiet);
    white-space: nowrap;
    font-size: 0.93rem;
  }
  a:hover {
    color: var(--text);
    text-decoration: none;
  }
  [aria-current] {
    background: var(--card);
    color: var(--text);
    font-weight: 550;
    box-shadow: 0 1px 2px #0002;
  }
</style>
