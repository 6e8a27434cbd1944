<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import PeriodPicker from "../../parts/PeriodPicker.svelte";
  import Controls from "../../report/Controls.svelte";
  import Downloads from "../../report/Downloads.svelte";
  import Lead from "../../report/Lead.svelte";
  import Sections from "../../report/Sections.svelte";
  import type { Form } from "../../report/content";
  import { link, route } from "../../view/route.svelte";
  import { NODE_REPORT, choiceWithin } from "./queries";

  const { name }: { name: string } = $props();
  const FILE = graphql(`
    query NodeFile($site: String, $node: String, $choice: ReportChoice!, $isPdf: Boolean!) {
      nodeReport(site: $site, node: $node, choice: $choice) {
        pdf @include(if: $isPdf)
        csv @skip(if: $isPdf)
      }
    }
  `);
  const site = $derived(route.params.get("site"));
  const result = live(NODE_REPORT, () => ({ site, node: name, choice: choiceWithin("24h") }), 60);
  const fetch = async (form: Form) =>
    (await ask(FILE, { site, node: name, choice: choiceWithin("24h", form), isPdf: form === "pdf" })).nodeReport?.[
      form
    ];
</script>

<Heading title="Node {name}">
  {#snippet above()}<a href={link("/nodes", { site })}>{site ?? "Nodes"}</a>{/snippet}
  <PeriodPicker usual="24h" ranges={["1h", "6h", "24h", "7d", "30d"]} />
  {#if result.data?.nodeReport}<Downloads title="node {name}" {fetch} />{/if}
</Heading>
<Loaded {result} height={400}>
  {#snippet children({ nodeReport: report })}
    {#if report}
      <Lead {report} />
      <Sections {report}>{#snippet controls()}<Controls {report} />{/snippet}</Sections>
    {:else}
      <p class="surface">No node that you may see has this name. <a href={link("/nodes")}>See the nodes</a>.</p>
    {/if}
  {/snippet}
</Loaded>
