<script lang="ts">
  import { selectJobs } from "../api/selection.svelte";
  import { session } from "../api/session.svelte";
  import Choice from "../parts/Choice.svelte";
  import Filters from "../parts/Filters.svelte";
  import Heading from "../parts/Heading.svelte";
  import Histograms from "../parts/Histograms.svelte";
  import JobTable from "../parts/JobTable.svelte";
  import PeriodPicker from "../parts/PeriodPicker.svelte";
  import Roofline from "../parts/Roofline.svelte";
  import type { ColumnName } from "../parts/job-columns";
  import { filterParams } from "../view/filter";
  import { link, route } from "../view/route.svelte";

  const retries = $derived(route.choice("retries", ["last", "all"]));
  const selection = selectJobs("all");
  const filter = $derived(selection.current.filter);
  const onlyWaiting = $derived(filter?.state?.every((state) => state === "pending" || state === "held") ?? false);
  const view = $derived(route.choice("view", ["outcome", "footprint"]));
  const picked = $derived(route.params.getAll("pick"));
  const names = $derived<ColumnName[]>(
    onlyWaiting
      ? ["job", "state", "task", "user", "retry", "submitted", "expected", "cpus", "why"]
      : view === "footprint"
        ? [
            "pick",
            "job",
            "state",
            "user",
            "wall",
            "busy",
            "measuredMemory",
            "gpuUsed",
            "smActive",
            "flops",
            "energy",
            "tags",
          ]
        : ["job", "state", "task", "user", "retry", "exit", "started", "wall", "efficiency", "memory", "cpus", "site"],
  );
</script>

<Heading title="Jobs">
  {#if picked.length > 0}<a class="button" href={link("/compare", { job: picked })}>Compare {picked.length}</a>{/if}
  <Choice label="Columns" name="view" options={{ outcome: "Outcomes", footprint: "Footprints" }} chosen={view} />
  <Choice label="Retries" name="retries" options={{ last: "Last retry", all: "All retries" }} chosen={retries} />
  <PeriodPicker usual="all" ranges={["24h", "7d", "30d", "all"]} />
</Heading>
<Filters selection={selection.current} />
{#if filter}
  <div class="surface">
    <JobTable
      title="Jobs"
      {filter}
      {names}
      all={retries === "all"}
      mostRows={13}
      usualOrder={filter.taskId ? "job" : "-submitted"}
      empty="No job that you may see matches. Remove a filter, choose a longer period, or include all retries."
    />
  </div>
  {#if !session.seesAll(filter.site?.[0])}<p class="fine">
      Only the jobs that you may see are listed. A site's totals count everyone's jobs.
    </p>{/if}
  {#if view === "footprint"}
    <Histograms
      {filter}
      params={{ ...filterParams("all"), retries, view }}
      measures={[
        "busyCpus",
        "measuredMemoryBytes",
        "gpuUsed",
        "gpuSmActive",
        "gpuMemoryBytes",
        "flops",
        "memoryBandwidth",
        "energyJoules",
      ]}
    />
    <Roofline {filter} {retries} />
  {:else}
    <Histograms {filter} params={{ ...filterParams("all"), retries }} />
  {/if}
{/if}
