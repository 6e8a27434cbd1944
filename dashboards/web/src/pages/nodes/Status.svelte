<!-- The users and projects with the most cores now, and one metric across all nodes. -->
<script lang="ts">
  import { live } from "../../api/live.svelte";
  import Bar from "../../charts/Bar.svelte";
  import Card from "../../parts/Card.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import PeriodPicker from "../../parts/PeriodPicker.svelte";
  import Table from "../../parts/Table.svelte";
  import Sections from "../../report/Sections.svelte";
  import { jobsLink } from "../../view/filter";
  import { count } from "../../view/format";
  import { changed, go, route } from "../../view/route.svelte";
  import { colour } from "../../view/states";
  import { noJobs } from "../site/scope";
  import { NODE_REPORT, choiceWithin, type Cluster } from "./queries";

  const { cluster, caveat }: { cluster: Cluster; caveat?: string } = $props();
  const metric = $derived(route.params.get("metric") ?? cluster.metrics[0]?.name);
  const result = live(
    NODE_REPORT,
    () => (metric ? { site: cluster.site, choice: { ...choiceWithin("6h"), metrics: [metric] } } : null),
    60,
  );

  type Row = { name: string | null; jobs: number; cpus: number; gpus: number };
  function top(by: "user" | "project"): Row[] {
    const rows = new Map<string | null, Row>();
    for (const { [by]: name, cpus, gpus } of cluster.jobs) {
      const row = rows.get(name) ?? { name, jobs: 0, cpus: 0, gpus: 0 };
      rows.set(name, { name, jobs: row.jobs + 1, cpus: row.cpus + (cpus ?? 0), gpus: row.gpus + (gpus ?? 0) });
    }
    return [...rows.values()].sort((a, b) => b.cpus - a.cpus);
  }
  const claimed = $derived(cluster.jobs.reduce((sum, { cpus }) => sum + (cpus ?? 0), 0));
</script>

{#snippet share(row: Row)}<Bar
    whole={claimed}
    parts={[{ label: "cores", value: row.cpus, colour: colour("running") }]}
  />{/snippet}

<div class="columns">
  {#each [["user", "Top users", "User"], ["project", "Top projects", "Project"]] as const as [by, title, label] (by)}
    <Card {title} note={caveat}>
      <Table
        {title}
        name={by}
        rows={top(by)}
        empty={noJobs("running", [cluster.site])}
        columns={[
          {
            label,
            value: (row) => row.name ?? "none",
            href: (row) =>
              row.name === null ? undefined : jobsLink({ site: cluster.site, state: "running", [by]: row.name }),
          },
          { label: "Jobs", value: (row) => row.jobs, format: count },
          { label: "Cores", value: (row) => row.cpus, format: count },
          { label: "GPUs", value: (row) => row.gpus, format: count },
          { label: "Share of the cores", value: (row) => row.cpus, cell: share, exportAs: null },
        ]}
      />
    </Card>
  {/each}
</div>
{#if metric}
  <div class="row">
    <select aria-label="Metric" value={metric} onchange={(event) => go(changed({ metric: event.currentTarget.value }))}>
      {#each cluster.metrics as { name, title } (name)}<option value={name}>{title}</option>{/each}
    </select>
    <PeriodPicker usual="6h" ranges={["1h", "6h", "24h", "7d"]} />
  </div>
  <Loaded {result} height={300}>
    {#snippet children({ nodeReport: report })}
      {#each report?.warnings ?? [] as warning (warning)}<p class="note warn">{warning}</p>{/each}
      {#if report}<Sections {report} />{/if}
    {/snippet}
  </Loaded>
{:else}
  <p class="surface">
    These nodes have no samples. To collect them, run <code>gridscope-agent run --node</code> on each node.
  </p>
{/if}
