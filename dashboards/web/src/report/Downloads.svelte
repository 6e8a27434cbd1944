<script lang="ts">
  import { messageOf } from "../api/client.svelte";
  import { sentence } from "../view/format";
  import { saveReport, type Form } from "./content";

  const {
    title,
    fetch,
    csv = "CSV",
  }: { title: string; fetch: (form: Form) => Promise<string | undefined>; csv?: string } = $props();
  let busy = $state<Form | null>(null);
  let problem = $state<string | null>(null);

  async function save(form: Form): Promise<void> {
    [busy, problem] = [form, null];
    await fetch(form)
      .then((content) => saveReport(title, form, content ?? ""))
      .catch((error: unknown) => (problem = messageOf(error)));
    busy = null;
  }
</script>

{#each [["pdf", "PDF"], ["csv", csv]] as const as [form, label] (form)}
  <button disabled={busy !== null} onclick={() => save(form)}>{busy === form ? "Writing…" : label}</button>
{/each}
{#if problem}<p class="note bad" role="alert">{sentence(problem)}</p>{/if}
