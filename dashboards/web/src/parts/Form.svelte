<!-- A form that is submitted once at a time. If `save` fails, the form keeps its input and shows the error. -->
<script lang="ts" module>
  /** An error that a form shows below its `Field` with the name `field`. */
  export class FieldError extends Error {
    field: string;

    constructor(field: string, message: string) {
      super(message);
      this.field = field;
    }
  }
</script>

<script lang="ts">
  import type { Snippet } from "svelte";
  import { Action } from "../api/action.svelte";
  import { fullSentence } from "../view/format";
  import Problem from "./Problem.svelte";

  interface Props {
    /** The text of the submit button. */
    action: string;
    label?: string;
    /** Puts the buttons beside the only field, and not below it. */
    isInline?: boolean;
    save: (form: FormData) => Promise<unknown>;
    children: Snippet;
    /** Further buttons, beside the submit button. */
    buttons?: Snippet;
  }
  const { action, label, isInline = false, save, children, buttons }: Props = $props();
  const saving = new Action();

  async function submit(form: HTMLFormElement): Promise<void> {
    try {
      await save(new FormData(form));
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      const input = form.elements.namedItem(error.field);
      if (!(input instanceof HTMLInputElement)) throw error;
      // `Field` shows the message when the input reports it. It is then cleared, so that it blocks no later attempt.
      input.setCustomValidity(fullSentence(error.message));
      input.reportValidity();
      input.setCustomValidity("");
    }
  }

  function onsubmit(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    const form = event.currentTarget;
    void saving.run(() => submit(form));
  }
</script>

<form class={isInline ? "row inline" : "stack"} aria-label={label} {onsubmit}>
  {@render children()}
  <Problem problem={saving.problem} />
  <div class="row">
    <button class="primary" data-once aria-disabled={saving.isBusy}>{action}</button>
    {@render buttons?.()}
  </div>
</form>

<style>
  .inline {
    align-items: start;
  }
  /* Aligns the button with the input, below the field's label. */
  .inline > div {
    margin-top: calc(0.86rem * 1.45 + 2px);
  }
</style>
