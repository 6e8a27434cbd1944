<!-- A small button that removes something, after a confirmation in a dialog. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import FormDialog from "./FormDialog.svelte";

  interface Props {
    /** The dialog's heading and the button's accessible name, such as "Remove the note". */
    title: string;
    /** The text of the button that confirms. */
    action?: string;
    /** The text of the button that opens the dialog. By default `action`. */
    shortTitle?: string;
    confirm: () => Promise<unknown>;
    /** Says what will be removed. */
    children: Snippet;
  }
  const { title, action = "Remove", shortTitle = action, confirm, children }: Props = $props();
</script>

<FormDialog {title} {shortTitle} {action} save={confirm} {children} />
