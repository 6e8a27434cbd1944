<!-- A labelled input. When its form is submitted with an invalid value, the error appears below the input. -->
<script lang="ts">
  import type { HTMLInputAttributes } from "svelte/elements";
  import Prose from "./Prose.svelte";

  interface Props extends HTMLInputAttributes {
    label: string;
    /** The error for a required value that is missing. By default the browser's. */
    ifMissing?: string;
  }
  let { label, ifMissing, value = $bindable(), required, ...attributes }: Props = $props();
  const errorId = $props.id();
  let failure = $state<{ message: string; isMissing: boolean } | null>(null);
  const error = $derived(failure?.isMissing && !required ? null : failure?.message);

  function oninvalid(event: Event & { currentTarget: HTMLInputElement }): void {
    event.preventDefault();
    const input = event.currentTarget;
    const isMissing = input.validity.valueMissing && !input.validity.badInput;
    failure = { message: isMissing && ifMissing ? ifMissing : input.validationMessage, isMissing };
    if (input.form?.querySelector(":invalid") === input) input.focus();
  }
</script>

<div>
  <label class="field">
    {label}<input
      {...attributes}
      {required}
      bind:value
      aria-invalid={error ? "true" : undefined}
      aria-describedby={error ? errorId : undefined}
      {oninvalid}
      oninput={() => (failure = null)}
    />
  </label>
  {#if error}<p id={errorId} role="alert"><Prose text={error} /></p>{/if}
</div>

<style>
  [aria-invalid] {
    border-color: var(--bad);
  }
  p {
    margin-top: 2px;
    color: var(--bad);
    font-size: 0.86rem;
  }
</style>
