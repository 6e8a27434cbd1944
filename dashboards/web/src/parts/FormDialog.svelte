<!-- A button that opens a form in a dialog. The dialog closes if `save` succeeds, and shows the error if it fails. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import Form from "./Form.svelte";

  interface Props {
    title: string;
    /** Makes the button small, with this text in place of the title. */
    shortTitle?: string;
    action?: string;
    save: (form: FormData) => Promise<unknown>;
    children: Snippet;
  }
  const { title, shortTitle, action = "Save", save, children }: Props = $props();
  let isOpen = $state(false);
  let dialog = $state<HTMLDialogElement>();

  async function saveAndClose(form: FormData): Promise<void> {
    await save(form);
    dialog?.close();
  }
</script>

<button
  class={{ small: shortTitle }}
  type="button"
  data-once
  aria-label={shortTitle && title}
  onclick={() => (isOpen = true)}
>
  {shortTitle ?? title}
</button>
{#if isOpen}
  <dialog
    class="surface"
    aria-label={title}
    bind:this={dialog}
    {@attach (opened) => opened.showModal()}
    onclose={() => (isOpen = false)}
  >
    <Form {action} save={saveAndClose}>
      <h2>{title}</h2>
      {@render children()}
      {#snippet buttons()}<button type="button" onclick={() => dialog?.close()}>Cancel</button>{/snippet}
    </Form>
  </dialog>
{/if}

<style>
  dialog {
    width: min(94vw, 620px);
    color: var(--text);
    font-size: 1rem;
    font-weight: normal;
    text-align: start;
    overflow-wrap: anywhere;
    padding: 20px;
    white-space: normal;
    box-shadow: 0 8px 30px #0004;
  }
  dialog::backdrop {
    background: #0005;
  }
</style>
