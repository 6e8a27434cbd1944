<script lang="ts">
  const { text }: { text: string } = $props();
  let copied = $state<string | null>(null);

  /** Copies without the clipboard API, which browsers offer only over TLS and on localhost. */
  function copyByCommand(): boolean {
    const fill = (event: ClipboardEvent): void => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return isCopied;
  }

  async function copy(): Promise<void> {
    const isCopied = isSecureContext
      ? await navigator.clipboard.writeText(text).then(() => true, copyByCommand)
      : copyByCommand();
    copied = isCopied ? text : null;
  }
</script>

<button type="button" onclick={copy}>{copied === text ? "Copied" : "Copy"}</button>

<style>
  button {
    flex: none;
    min-height: 24px;
    padding: 0 8px;
    font-size: 0.86rem;
  }
</style>
