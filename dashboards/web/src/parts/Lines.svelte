<!-- Lines to paste into a file or a shell. -->
<script lang="ts">
  import CopyButton from "./CopyButton.svelte";

  const { lines }: { lines: string[] } = $props();
  const text = $derived(lines.join("\n"));
</script>

<div class="row">
  <pre>{#each lines as line, index (index)}<span>{line}</span>{/each}</pre>
  <CopyButton {text} />
</div>

<style>
  div {
    flex-wrap: nowrap;
    align-items: start;
  }
  pre {
    margin: 0;
    padding: 4px 10px;
    border-radius: 6px;
    background: var(--raised);
    white-space: pre-wrap;
    overflow-wrap: anywhere;
    font:
      0.9rem/1.5 ui-monospace,
      "DejaVu Sans Mono",
      monospace;
  }
  /* A command can have hundreds of job ids. The button copies all of them. */
  span {
    display: -webkit-box;
    -webkit-box-orient: vertical;
    -webkit-line-clamp: 3;
    line-clamp: 3;
    min-height: 1lh;
    overflow: hidden;
  }
</style>
