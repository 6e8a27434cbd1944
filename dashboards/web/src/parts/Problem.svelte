<!-- An error message, as a sentence. Renders nothing if there is no error. -->
<script lang="ts">
  import { fullSentence } from "../view/format";
  import Prose from "./Prose.svelte";

  const { problem }: { problem: string | null | undefined } = $props();
</script>

{#if problem}<p class="note bad" role="alert"><Prose text={fullSentence(problem)} /></p>{/if}
