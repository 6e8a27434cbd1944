<!--
  A dialog that edits some of a site's settings. It reads them once, when it opens, and saves only the lists that were
  changed. The gateway refuses to save a list that someone else has changed meanwhile.
-->
<script lang="ts">
  import { untrack, type Snippet } from "svelte";
  import { ask, messageOf } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import FormDialog from "../../parts/FormDialog.svelte";
  import Problem from "../../parts/Problem.svelte";
  import { SETTINGS, type Lists, type Settings } from "./settings";

  interface Props {
    title: string;
    site: string;
    /** Returns the lists as the form has them now. */
    edited: (form: FormData) => Partial<Lists>;
    onchange?: () => void;
    children: Snippet<[Lists]>;
  }
  const { title, site, edited, onchange, children }: Props = $props();
  const DESCRIBE = graphql(`
    mutation DescribeSite(
      $site: String!
      $links: [LinkInput!]
      $pledges: [PledgeInput!]
      $thresholds: [ThresholdInput!]
      $emissionFactors: [EmissionFactorInput!]
      $basedOn: SiteRevisionsInput!
    ) {
      describeSite(
        site: $site
        links: $links
        pledges: $pledges
        thresholds: $thresholds
        emissionFactors: $emissionFactors
        basedOn: $basedOn
      )
    }
  `);
  let opened: Settings | undefined;

  async function load(): Promise<Settings> {
    opened = undefined;
    [opened] = (await ask(SETTINGS, { site })).board;
    if (!opened) throw new Error(`the site ${site} no longer exists`);
    return opened;
  }

  /** Returns a list as text that does not depend on the order of its rows' fields. */
  const textOf = (rows: object[]): string => JSON.stringify(rows.map((row) => Object.entries(row).sort()));

  async function save(form: FormData): Promise<void> {
    const before = opened;
    if (!before) throw new Error("the site's settings have not loaded yet");
    const changed = Object.entries(edited(form)).filter(
      ([name, rows]) => textOf(rows) !== textOf(before[name as keyof Lists]),
    );
    await ask(DESCRIBE, { site, ...Object.fromEntries(changed), basedOn: before.revisions });
    onchange?.();
  }
</script>

<FormDialog {title} {save}>
  {#await untrack(load)}
    <p class="quiet" aria-busy="true">Loading…</p>
  {:then settings}
    {@render children(settings)}
  {:catch error}
    <Problem problem={messageOf(error)} />
  {/await}
</FormDialog>
