<!-- A button that changes something at once, without a form. It shows the error if `act` fails. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import type { HTMLButtonAttributes } from "svelte/elements";
  import { Action } from "../api/action.svelte";
  import Problem from "./Problem.svelte";

  interface Props extends HTMLButtonAttributes {
    act: () => Promise<unknown>;
    children: Snippet;
  }
  const { act, children, ...attributes }: Props = $props();
  const action = new Action();
</script>

<button {...attributes} type="button" data-once aria-disabled={action.isBusy} onclick={() => action.run(act)}>
  {@render children()}
</button>
<Problem problem={action.problem} />
