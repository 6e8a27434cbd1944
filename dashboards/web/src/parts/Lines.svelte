<!-- Lines to paste into a file or a shell. -->
<script lang="ts">
  const { lines }: { lines: string[] } = $props();
  let copied = $state<string | null>(null);
  const text = $derived(lines.join("\n"));
</script>

<div class="row">
  <pre>{text}</pre>
  <!-- The clipboard API is only available over TLS or on localhost. -->
  {#if isSecureContext}<button
      class="small"
      onclick={() =>
        navigator.clipboard.writeText(text).then(
          () => (copied = text),
          () => null,
        )}
    >
      {copied === text ? "Copied" : "Copy"}
    </button>{/if}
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
  button {
    flex: none;
  }
</style>
