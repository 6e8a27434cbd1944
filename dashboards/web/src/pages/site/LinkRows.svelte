<!-- The part of a form that edits a site's links. A row without an address is skipped. -->
<script lang="ts">
  import { untrack } from "svelte";
  import Field from "../../parts/Field.svelte";
  import type { Lists } from "./settings";

  const { links }: { links: Lists["links"] } = $props();
  const SUGGESTED_LABELS = ["Tickets", "Storage", "Quotas"];

  const drafts = $state(
    untrack(() => {
      const unused = SUGGESTED_LABELS.filter((suggested) => links.every(({ label }) => label !== suggested));
      return [...links.map((link) => ({ ...link })), ...[...unused, ""].map((label) => ({ label, url: "" }))];
    }),
  );

  /** Returns the edited links. The form must be valid. */
  export function edited(): Lists["links"] {
    return drafts.map(({ label, url }) => ({ label: label.trim(), url: url.trim() })).filter(({ url }) => url);
  }
</script>

{#each drafts as draft, index (draft)}
  <div class="line" role="group" aria-label="Link {index + 1}">
    <Field
      label="Label"
      maxlength={60}
      required={draft.url !== ""}
      ifMissing="Enter a label."
      bind:value={draft.label}
    />
    <Field
      label="Address"
      aria-label="Address of {draft.label || 'another link'}"
      type="url"
      pattern="https?://.+"
      placeholder="https://…"
      bind:value={draft.url}
    />
  </div>
{/each}

<style>
  .line {
    display: grid;
    gap: 8px;
    grid-template-columns: minmax(0, 1fr) minmax(0, 3fr);
    align-items: start;
  }
</style>
