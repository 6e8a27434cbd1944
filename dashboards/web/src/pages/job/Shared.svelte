<!--
  One job's report, for anyone with its share link. The link's code is in the URL fragment, so it is never logged.
-->
<script lang="ts">
  import { call } from "../../api/client.svelte";
  import { liveCall } from "../../api/live.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Controls from "../../report/Controls.svelte";
  import Downloads from "../../report/Downloads.svelte";
  import Failed from "../../report/Failed.svelte";
  import Lead from "../../report/Lead.svelte";
  import Sections from "../../report/Sections.svelte";
  import { choice, type Form, type Report } from "../../report/content";
  import { route } from "../../view/route.svelte";

  const code = $derived(route.url.hash.slice(1));
  const result = liveCall(
    (visit, signal) => call<{ report: Report }>("POST", "/shared", visit, { signal }),
    () => ({ code, choice: choice() }),
    (data) => (data?.report.live === false ? 120 : 30),
  );
  const report = $derived(result.data?.report);
  const fetch = async (form: Form) =>
    (await call<Record<Form, string>>("POST", "/shared", { code, form, choice: choice(form) }))[form];
</script>

<Heading title={report?.title ?? "A shared job"}>
  {#snippet above()}{report?.subtitle ?? ""}{/snippet}
  {#if report}<Downloads title={report.title} {fetch} />{/if}
</Heading>
<Loaded {result} height={400}>
  {#snippet children({ report })}
    <Lead {report} />
    <Sections {report}>{#snippet controls()}<Controls {report} isJob />{/snippet}</Sections>
  {/snippet}
</Loaded>
{#if result.error}<Failed />{/if}
