<!-- One tile per node, with its GPUs. Hovering over a tile highlights all nodes used by that node's jobs. -->
<script lang="ts">
  import HeatScale from "../../charts/HeatScale.svelte";
  import { heat } from "../../charts/heat";
  import { quantity } from "../../view/format";
  import { pageOf } from "../../view/route.svelte";
  import { PALETTE } from "../../view/states";
  import type { Cluster } from "./queries";

  interface Props {
    cluster: Cluster;
    /** `job`, `state`, or a metric's name. */
    colouring: string;
    /** The ids of the highlighted jobs. */
    lit: string[];
  }
  let { cluster, colouring, lit = $bindable() }: Props = $props();
  type Node = Cluster["nodes"][number];
  type Gpu = Node["gpus"][number];
  const STATES = {
    allocated: "running",
    "partly used": "transferring",
    "in use": "running",
    free: "other",
    unavailable: "unavailable",
    unknown: "card",
  };

  const metric = $derived(cluster.metrics.find(({ name }) => name === colouring));
  const isOfGpus = $derived(cluster.nodes.some(({ gpus }) => gpus.some(({ value }) => value !== null)));
  const values = $derived(
    cluster.nodes.flatMap((node) => (isOfGpus ? node.gpus : [node]).map(({ value }) => value ?? 0)),
  );
  const top = $derived(metric?.unit === "%" ? 100 : values.reduce((most, value) => Math.max(most, value), 0) || 1);
  const groups = $derived(
    [...new Set(cluster.nodes.map((node) => node.switch))].map((name) => ({
      name,
      nodes: cluster.nodes.filter((node) => node.switch === name),
    })),
  );

  function state({ takesJobs, cpus, claimedCpus, jobs, hasOthers }: Node): keyof typeof STATES {
    if (takesJobs === false) return "unavailable";
    if (claimedCpus === null) return jobs.length > 0 || hasOthers ? "in use" : "unknown";
    return claimedCpus === 0 ? "free" : claimedCpus < (cpus ?? 0) ? "partly used" : "allocated";
  }
  /** Derives a job's colour from its id, so that the colour stays the same as other jobs start and end. */
  const ofJob = (job: number): string =>
    PALETTE[Number(cluster.jobs[job]?.schedulerId.replace(/\D/g, "").slice(-9)) % PALETTE.length] ?? "var(--running)";
  const ofValue = (value: number | null): string => (value === null ? "var(--card)" : heat(value / top));

  /** Adds a value as a line at the bottom of a tile whose colour shows that it is free or unavailable. */
  function withReading(background: string, value: number | null): string {
    if (!value) return background;
    return `linear-gradient(${ofValue(value)}, ${ofValue(value)}) bottom / 100% 3px no-repeat, ${background}`;
  }

  function nodeColour(node: Node): string {
    if (metric && isOfGpus) return "var(--raised)";
    if (metric) {
      const isUnused = ["free", "unavailable"].includes(state(node)) && node.jobs.length === 0 && !node.hasOthers;
      return isUnused ? withReading(`var(--${STATES[state(node)]})`, node.value) : ofValue(node.value);
    }
    const parts =
      colouring === "job" ? [...node.jobs.slice(0, 8).map(ofJob), ...(node.hasOthers ? ["var(--edge)"] : [])] : [];
    const stops = parts.map(
      (colour, place) => `${colour} ${(100 * place) / parts.length}% ${(100 * (place + 1)) / parts.length}%`,
    );
    return parts.length > 0 ? `linear-gradient(to right, ${stops.join()})` : `var(--${STATES[state(node)]})`;
  }

  function gpuColour(node: Node, { value, job, inUse }: Gpu): string {
    if (!inUse && node.takesJobs === false) return withReading("var(--unavailable)", value);
    if (inUse === false) return withReading("var(--other)", value);
    if (metric && isOfGpus) return ofValue(value);
    if (inUse === null) return "var(--card)";
    return colouring === "state" ? "var(--running)" : colouring === "job" && job !== null ? ofJob(job) : "var(--edge)";
  }

  const jobName = (job: number): string => `${cluster.jobs[job]?.schedulerId} of ${cluster.jobs[job]?.user}`;
  const reading = (value: number | null): string[] =>
    metric ? [`${metric.title} ${quantity(value, metric.unit)}`] : [];
  function words(node: Node): string {
    const jobs = [
      ...node.jobs.slice(0, 6).map(jobName),
      ...(node.jobs.length > 6 ? ["more"] : []),
      ...(node.hasOthers ? ["in use"] : []),
    ];
    return `${node.name}: ${[node.state ?? state(node), node.reason ?? [], jobs, reading(node.value)].flat().join("; ")}`;
  }
  function gpuState(node: Node, { job, inUse }: Gpu): string {
    if (job !== null) return jobName(job);
    if (inUse) return "in use";
    if (node.takesJobs === false) return "unavailable";
    return inUse === null ? "its job is unknown" : "free";
  }
  const gpuWords = (node: Node, gpu: Gpu): string =>
    `GPU ${gpu.index}: ${[gpuState(node, gpu), ...(isOfGpus ? reading(gpu.value) : [])].join("; ")}`;
  const idsOf = (node: Node): string[] => node.jobs.map((job) => cluster.jobs[job]?.jobId ?? "");
</script>

{#each groups as { name, nodes } (name)}
  <div class="stack tight">
    {#if name !== null || groups.length > 1}<h3 class="fine">
        {name === null ? "Switch unknown" : `Switch ${name}`}
      </h3>{/if}
    <ul class={{ dense: cluster.nodes.length > 300 }} aria-label="Nodes{name === null ? '' : ` on ${name}`}">
      {#each nodes as node (node.name)}
        <li class={{ lit: lit.length > 0 && idsOf(node).some((id) => lit.includes(id)) }}>
          <a
            href={pageOf("nodes", node.name, { site: cluster.site })}
            title={words(node)}
            aria-label={words(node)}
            onpointerenter={() => (lit = idsOf(node))}
            onfocus={() => (lit = idsOf(node))}
            onpointerleave={() => (lit = [])}
            onblur={() => (lit = [])}
          >
            <span class="name">{node.takesJobs === false ? "✕ " : ""}{node.name}</span>
            <i class="node" style:background={nodeColour(node)}></i>
            <span class="gpus">
              {#each node.gpus as gpu (gpu.index)}<i title={gpuWords(node, gpu)} style:background={gpuColour(node, gpu)}
                ></i>{/each}
            </span>
          </a>
        </li>
      {/each}
    </ul>
  </div>
{/each}
<p class="row fine">
  {#if metric}
    <span>Held by a job: <HeatScale low={quantity(0, metric.unit)} high={quantity(top, metric.unit)} /></span>
    <span><i class="swatch" style:background="var(--other)"></i>free</span>
    <span><i class="swatch" style:background="var(--unavailable)"></i>drained or down</span>
    <span>
      A line under a free or drained tile shows its value. An empty tile has no sample from the last ten minutes.
    </span>
  {:else}
    {#each Object.entries(colouring === "job" ? { "in use": "edge", free: "other", unavailable: "unavailable" } : STATES).filter(([name]) => colouring === "job" || cluster.nodes.some((node) => state(node) === name)) as [name, colour] (name)}
      <span><i class="swatch" style:background="var(--{colour})"></i>{name}</span>
    {/each}
    {#if colouring === "job"}<span>Other colours are the jobs that you may see.</span>{/if}
  {/if}
  {#if cluster.nodes.some(({ gpus }) => gpus.length > 0)}<span>The small tiles are GPUs.</span>{/if}
</p>

<style>
  ul {
    display: grid;
    gap: 6px;
    grid-template-columns: repeat(auto-fill, minmax(92px, 1fr));
  }
  a {
    display: grid;
    gap: 2px;
    padding: 4px;
    border: 1px solid var(--line);
    border-radius: 6px;
    color: var(--quiet);
    text-decoration: none;
  }
  .lit a,
  a:hover {
    border-color: var(--text);
    box-shadow: 0 0 0 1px var(--text);
  }
  .name {
    font-size: 0.8rem;
    overflow: hidden;
    text-overflow: ellipsis;
    white-space: nowrap;
  }
  .node,
  .gpus i {
    height: 20px;
    border-radius: 3px;
    box-shadow: inset 0 0 0 1px #8883;
  }
  .gpus {
    display: flex;
    gap: 2px;
  }
  .gpus i {
    flex: 1;
    height: 14px;
  }
  .dense {
    gap: 2px;
    grid-template-columns: repeat(auto-fill, minmax(26px, 1fr));
  }
  .dense a {
    gap: 1px;
    padding: 0;
    border-color: transparent;
  }
  .dense .name {
    display: none;
  }
  .dense .gpus {
    gap: 0;
  }
  .dense .gpus i {
    height: 7px;
    border-radius: 0;
  }
  p {
    gap: 4px 14px;
  }
</style>
