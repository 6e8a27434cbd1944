<script lang="ts">
  import { live } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Heading from "../../parts/Heading.svelte";
  import JobTable from "../../parts/JobTable.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import Tile from "../../parts/Tile.svelte";
  import { count } from "../../view/format";
  import { changed, go, pageOf, route } from "../../view/route.svelte";
  import { when } from "../../view/time.svelte";
  import { noJobs } from "../site/scope";
  import Status from "./Status.svelte";
  import Tiles from "./Tiles.svelte";
  import { CLUSTER, type Cluster } from "./queries";

  const view = $derived(route.choice("view", ["tiles", "status"]));
  const colouring = $derived(route.params.get("colour") ?? "job");
  const result = live(CLUSTER, () => ({ site: route.params.get("site"), metric: colouring }), 15);
  const cluster = $derived(result.data?.cluster);
  const caveat = $derived(
    cluster?.nodes.some(({ hasOthers }) => hasOthers) ? "Only the jobs that you may see" : undefined,
  );
  let lit = $state<string[]>([]);

  type Node = Cluster["nodes"][number];
  /** Sums a value over all nodes. Returns null if no node reports the value. */
  function total(figure: (node: Node) => number | null): number | null {
    const known = (cluster?.nodes ?? []).flatMap((node) => figure(node) ?? []);
    return known.length > 0 ? known.reduce((sum, value) => sum + value) : null;
  }
  const gpus = $derived(cluster?.nodes.flatMap((node) => node.gpus) ?? []);
</script>

{#snippet name({ jobId, schedulerId }: Cluster["jobs"][number])}
  <a
    class={{ lit: lit.includes(jobId) }}
    href={pageOf("jobs", jobId)}
    onpointerenter={() => (lit = [jobId])}
    onfocus={() => (lit = [jobId])}
    onpointerleave={() => (lit = [])}
    onblur={() => (lit = [])}
  >
    {schedulerId}
  </a>
{/snippet}

<Heading title={cluster ? `The nodes of ${cluster.site}` : "Nodes"}>
  {#if cluster && cluster.sites.length > 1}
    <select
      aria-label="Site"
      value={cluster.site}
      onchange={(event) => go(changed({ site: event.currentTarget.value }))}
    >
      {#each cluster.sites as site (site)}<option>{site}</option>{/each}
    </select>
  {/if}
  {#if cluster}<Choice label="View" name="view" options={{ tiles: "Live", status: "Status" }} chosen={view} />{/if}
</Heading>
<Loaded {result} height={400}>
  {#snippet children({ cluster })}
    {#if !cluster}
      <p class="surface">
        There are no nodes that you may see{route.params.has("site") ? " at this site" : ""}. Only a site's admins and
        its own users may see its nodes. The nodes appear once the site runs Slurm or
        <code>gridscope-agent run --node</code>.
      </p>
    {:else}
      <div class="tiles">
        <Tile
          label="Nodes that take jobs"
          value={count(total(({ takesJobs }) => (takesJobs === null ? null : Number(takesJobs))))}
        >
          of {count(cluster.nodes.length)}
        </Tile>
        <Tile label="Cores claimed" value={count(total((node) => node.claimedCpus))}>
          of {count(total((node) => node.cpus))}
        </Tile>
        {#if gpus.length > 0}
          <Tile
            label="GPUs in use"
            value={count(
              total((node) => node.claimedGpus) ??
                (gpus.some(({ inUse }) => inUse === null) ? null : gpus.filter(({ inUse }) => inUse).length),
            )}
          >
            of {count(gpus.length)}
          </Tile>
        {/if}
        <Tile label="Running jobs" value={count(cluster.jobs.length)}>{caveat ? "that you may see" : ""}</Tile>
      </div>
      {#if view === "status"}
        <Status {cluster} {caveat} />
      {:else}
        <Card title="Nodes and GPUs">
          {#snippet tools()}
            <select
              aria-label="Colour by"
              value={colouring}
              onchange={(event) => go(changed({ colour: event.currentTarget.value }))}
            >
              <option value="job">By job</option>
              <option value="state">By state</option>
              {#each cluster.metrics as { name, title } (name)}<option value={name}>{title}</option>{/each}
            </select>
          {/snippet}
          <Tiles {cluster} {colouring} bind:lit />
        </Card>
        <Card title="Running" note={caveat}>
          <Table
            title="Running"
            name="running"
            rows={cluster.jobs}
            empty={noJobs("running", [cluster.site])}
            first={12}
            columns={[
              { label: "Job", value: (job) => job.schedulerId, cell: name },
              { label: "Name", value: (job) => job.name },
              { label: "User", value: (job) => job.user },
              { label: "Project", value: (job) => job.project },
              { label: "Nodes", value: (job) => job.host },
              { label: "Cores", value: (job) => job.cpus, format: count },
              { label: "GPUs", value: (job) => job.gpus, format: count },
              { label: "Started", value: (job) => job.started, text: (job) => when(job.started) },
              { label: "Ends by", value: (job) => job.endsBy, text: (job) => when(job.endsBy) },
            ]}
          />
        </Card>
        <Card title="Queue" note={caveat}>
          <JobTable
            title="Queue"
            mostRows={10}
            usualOrder="submitted"
            empty={noJobs("waiting", [cluster.site])}
            filter={{ origin: cluster.origins, state: ["pending", "held"] }}
            names={["job", "state", "user", "submitted", "expected", "cpus", "gpus", "why"]}
          />
        </Card>
      {/if}
    {/if}
  {/snippet}
</Loaded>

<style>
  .lit {
    background: var(--info-tint);
    box-shadow: 0 0 0 3px var(--info-tint);
    border-radius: 2px;
    font-weight: 600;
  }
</style>
