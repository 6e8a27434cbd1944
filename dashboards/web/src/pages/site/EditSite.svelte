<!-- Edits a site's links and pledges. There is always an empty row for a new entry, and clearing a row removes it. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import FormDialog from "../../parts/FormDialog.svelte";

  interface Props {
    site: {
      name: string;
      links: { label: string; url: string }[];
      pledges: { since: string; hs23PerCore: number; pledgedHs23: number | null }[];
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

  async function save(form: FormData): Promise<void> {
    const column = (name: string): string[] => form.getAll(name).map((value) => String(value).trim());
    const links = column("url")
      .map((url, line) => ({ url, label: column("label")[line] ?? "" }))
      .filter(({ url }) => url);
    const pledges = column("score").flatMap((score, line) => {
      const [day, power, before] = [column("since")[line], column("power")[line], site.pledges[line]?.since];
      if (score && !day) throw new Error("a score needs the day from which it holds");
      const since = day && before?.startsWith(day) ? before : `${day}T00:00:00Z`;
      return score ? [{ since, hs23PerCore: Number(score), pledgedHs23: power ? Number(power) : null }] : [];
    });
    await ask(DESCRIBE, { site: site.name, links, pledges });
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
  </div>
  <div class="stack tight">
    <h3>Benchmark score and pledge</h3>
    {#each [...site.pledges, null] as pledge, line (line)}
      <div class="pledge">
        <label class="field">
          From (UTC)<input name="since" type="date" defaultValue={pledge?.since.slice(0, 10) ?? ""} />
        </label>
        <label class="field">
          HS23 a core<input name="score" type="number" min="0" step="any" defaultValue={pledge?.hs23PerCore ?? ""} />
        </label>
        <label class="field">
          HS23 pledged<input name="power" type="number" min="0" step="any" defaultValue={pledge?.pledgedHs23 ?? ""} />
        </label>
      </div>
    {/each}
    <p class="fine">Each line holds until the next. Empty an address or a score to remove its line.</p>
  </div>
</FormDialog>

<style>
  .link,
  .pledge {
    display: grid;
    gap: 8px;
    grid-template-columns: minmax(0, 1fr) minmax(0, 3fr);
  }
  .pledge {
    grid-template-columns: repeat(3, minmax(0, 1fr));
  }
</style>
