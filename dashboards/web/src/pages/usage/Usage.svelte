<script lang="ts">
  import Filters from "../../parts/Filters.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import PeriodPicker from "../../parts/PeriodPicker.svelte";
  import { filterParams } from "../../view/filter";
  import { link } from "../../view/route.svelte";
  import Overview from "./Overview.svelte";
  import { usagePeriod } from "./period.svelte";

  const period = usagePeriod();
</script>

<Heading title="Usage">
  <PeriodPicker usual="7d" ranges={["24h", "7d", "30d", "90d", "1y", "all"]} also={{ pledged: null }} />
  <a class="button" href={link("/report", filterParams("7d"))}>Report</a>
</Heading>
<div><Filters coarse /></div>
{#if period.current}
  <Overview period={period.current} />
{:else}
  <Loaded result={period.firstUsage} height={400}><p class="quiet">No job that you may see has run.</p></Loaded>
{/if}
