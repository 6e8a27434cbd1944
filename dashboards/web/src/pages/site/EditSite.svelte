<!-- Edits a site's links and pledges. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import FormDialog from "../../parts/FormDialog.svelte";
  import DatedRows from "./DatedRows.svelte";

  type Pledge = ReturnType<typeof graphql.scalar<"PledgeInput">>;
  interface Props {
    site: {
      name: string;
      links: { label: string; url: string }[];
      pledges: Pledge[];
    };
    onchange: () => void;
  }
  const { site, onchange }: Props = $props();
  const DESCRIBE = graphql(`
    mutation DescribeSite($site: String!, $links: [LinkInput!], $pledges: [PledgeInput!]) {
      describeSite(site: $site, links: $links, pledges: $pledges)
    }
  `);
  const USUAL = ["Tickets", "Storage", "Quotas"];
  const unused = $derived(
    [...USUAL.filter((usual) => site.links.every(({ label }) => label !== usual)), ""].map((label) => ({
      label,
      url: "",
    })),
  );
  let pledgeEditor = $state<DatedRows<Pledge>>();

  async function save(form: FormData): Promise<void> {
    const column = (name: string): string[] => form.getAll(name).map((value) => String(value).trim());
    const links = column("url")
      .map((url, line) => ({ url, label: column("label")[line] ?? "" }))
      .filter(({ url }) => url);
    await ask(DESCRIBE, { site: site.name, links, pledges: pledgeEditor?.edited() });
    onchange();
  }
</script>

<FormDialog title="Links and pledges" {save}>
  <div class="stack tight">
    <h3>Links</h3>
    {#each [...site.links, ...unused] as { label, url }, line (line)}
      <div class="link">
        <input
          name="label"
          aria-label="Label of link {line + 1}"
          placeholder="Label"
          maxlength="60"
          defaultValue={label}
        />
        <input
          name="url"
          type="url"
          aria-label="Address of {label || 'another link'}"
          placeholder="https://…"
          defaultValue={url}
        />
      </div>
    {/each}
    <p class="fine">Empty an address to remove its link.</p>
  </div>
  <div class="stack tight">
    <h3>Benchmark score and pledge</h3>
    <DatedRows
      bind:this={pledgeEditor}
      noun="Pledge"
      rows={site.pledges}
      fields={[
        { name: "hs23PerCore", label: "HS23 a core", min: 0, ifMissing: "Enter the score of a core." },
        { name: "pledgedHs23", label: "HS23 pledged", min: 0 },
      ]}
    />
    <p class="fine">Each line applies until the next.</p>
  </div>
</FormDialog>

<style>
  .link {
    display: grid;
    gap: 8px;
    grid-template-columns: minmax(0, 1fr) minmax(0, 3fr);
  }
</style>
