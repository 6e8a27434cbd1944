<!-- Lines to paste into a file or a shell. -->
<script lang="ts">
  import CopyButton from "./CopyButton.svelte";

  const { lines }: { lines: string[] } = $props();
  const text = $derived(lines.join("\n"));

  /** Matches a long list of job ids. The page shows its start, and the button copies all of it. */
  const MANY_IDS = /(?<=[ =])\d[\d._-]*(?:[ ,]\d[\d._-]*){12,}/g;
  const SHOWN_IDS = 4;

  function shorten(list: string): string {
    const ids = list.split(/[ ,]/);
    return `${ids.slice(0, SHOWN_IDS).join(list.includes(",") ? "," : " ")} [and ${ids.length - SHOWN_IDS} more]`;
  }
</script>

<div class="row">
  <pre>{text.replace(MANY_IDS, shorten)}</pre>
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
</style>
