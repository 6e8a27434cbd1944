<!-- A button that opens a form in a dialog. The dialog closes if `save` succeeds, and shows the error if it fails. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import { messageOf } from "../api/client.svelte";
  import { sentence } from "../view/format";

  interface Props {
    title: string;
    /** Makes the button small, with this text in place of the title. */
    shortTitle?: string;
    action?: string;
    save: (form: FormData) => Promise<unknown>;
    children: Snippet;
  }
  const { title, shortTitle, action = "Save", save, children }: Props = $props();
  let isSaving = $state(false);
  let isOpen = $state(false);
  let problem = $state<string | null>(null);

  async function onsubmit(event: SubmitEvent & { currentTarget: HTMLFormElement }): Promise<void> {
    event.preventDefault();
    if (isSaving) return;
    isSaving = true;
    const dialog = event.currentTarget.closest("dialog");
    await save(new FormData(event.currentTarget)).then(
      () => dialog?.close(),
      (error: unknown) => (problem = messageOf(error)),
    );
    isSaving = false;
  }
</script>

<button
  class={{ small: shortTitle }}
  aria-label={shortTitle && title}
  onclick={() => ([isOpen, problem] = [true, null])}
>
  {shortTitle ?? title}
</button>
{#if isOpen}
  <dialog class="surface" aria-label={title} {@attach (dialog) => dialog.showModal()} onclose={() => (isOpen = false)}>
    <form class="stack" {onsubmit}>
      <h2>{title}</h2>
      {@render children()}
      {#if problem}<p class="note bad" role="alert">{sentence(problem)}</p>{/if}
      <div class="row">
        <button class="primary" aria-disabled={isSaving}>{action}</button>
        <button type="button" onclick={(event) => event.currentTarget.closest("dialog")?.close()}>Cancel</button>
      </div>
    </form>
  </dialog>
{/if}

<style>
  dialog {
    width: min(94vw, 620px);
    color: inherit;
    padding: 20px;
    white-space: normal;
    box-shadow: 0 8px 30px #0004;
  }
  dialog::backdrop {
    background: #0005;
  }
</style>
