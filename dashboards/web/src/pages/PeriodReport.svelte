<!-- The report of a task, a project, a site or any other selection. -->
<script lang="ts">
  import { ask } from "../api/client.svelte";
  import { graphql } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import Filters from "../parts/Filters.svelte";
  import Heading from "../parts/Heading.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import PeriodPicker from "../parts/PeriodPicker.svelte";
  import Downloads from "../report/Downloads.svelte";
  import Lead from "../report/Lead.svelte";
  import PeriodOptions, { periodOptions } from "../report/PeriodOptions.svelte";
  import Sections from "../report/Sections.svelte";
  import { REPORT, type Form } from "../report/content";
  import { jobFilter } from "../view/filter";
  import { changed } from "../view/route.svelte";
  import { clock, monthStart } from "../view/time.svelte";

  const PERIOD = graphql(
    `
      query PeriodReport($filter: JobFilter!, $zone: String!, $by: [GroupBy!]!, $names: Boolean!) {
        periodReport(filter: $filter, timeZone: $zone, by: $by, names: $names) {
          ...ReportParts
        }
      }
    `,
    [REPORT],
  );
  const FILE = graphql(`
    query PeriodFile($filter: JobFilter!, $zone: String!, $by: [GroupBy!]!, $names: Boolean!, $isPdf: Boolean!) {
      periodReport(filter: $filter, timeZone: $zone, by: $by, names: $names) {
        pdf @include(if: $isPdf)
        csv @skip(if: $isPdf)
      }
    }
  `);
  const question = $derived({ filter: jobFilter("30d"), zone: clock.zone, ...periodOptions() });
  const result = live(PERIOD, () => question, 120);
  const report = $derived(result.data?.periodReport);
  const fetch = async (form: Form) => (await ask(FILE, { ...question, isPdf: form === "pdf" })).periodReport[form];
</script>

<Heading title={report?.title ?? "Report"}>
  {#snippet above()}{report?.subtitle ?? ""}{/snippet}
  <PeriodPicker usual="30d" ranges={["7d", "30d", "90d", "1y", "all"]} />
  <a class="button" href={changed({ range: null, since: monthStart(1), until: monthStart(0) })}>Last month</a>
  {#if report}<Downloads title={report.title} {fetch} csv="Monthly CSV" />{/if}
</Heading>
<div><Filters coarse /></div>
<PeriodOptions />
<Loaded {result} height={400}>
  {#snippet children({ periodReport: report })}<Lead {report} /><Sections {report} />{/snippet}
</Loaded>
