import { readingLines } from "../shared/charts.js";
import { dashboard } from "../shared/dashboard.js";
import { chosen, toWebApp } from "../shared/links.js";
import { mean } from "../shared/metrics.js";
import { narrowed, type Source } from "../shared/query.js";
import { groupTable, type MetricColumn } from "../shared/tables.js";
import { is, isAmong, oneOf, someOf } from "../shared/variables.js";

const nodes: Source = { index: "nodes", where: [is("site"), isAmong("host")] };
const gpus: Source = { ...nodes, index: "gpus" };
const ABOUT =
  "Means over five minutes or more, for the nodes with the highest. Only those who look after the site see any.";

const byNode = (title: string, of: string, unit: string) =>
  readingLines({ title, about: ABOUT, source: nodes, of, unit, by: ["host"] });
const byGpu = (title: string, of: string, unit: string) =>
  readingLines({ title, about: ABOUT, source: gpus, of, unit, by: ["host", "gpu"] });
const meanOf = (title: string, field: string, unit: string): MetricColumn => ({
  title,
  metric: mean(field),
  format: { unit, decimals: 0 },
});
const cpuUse = meanOf("CPU use", "cpu_used_percent", "percent");
const gpuUse = meanOf("Utilization", "gpu_used_percent", "percent");

export const nodesAndGpus = dashboard("nodes", {
  about: "What are a site's nodes and GPUs doing? A chart stays empty where no collector supplies its metric.",
  range: "6h",
  refresh: "5m",
  variables: [oneOf("site", { index: "nodes", where: [] }), someOf("host", { index: "nodes", where: [is("site")] })],
  webApp: toWebApp("This site in gridscope", `/sites/${chosen("site")}`),
  rows: [
    {
      height: 9,
      panels: [
        groupTable({
          title: "Nodes",
          about: "Means over the time range.",
          source: narrowed(nodes, "_exists_:cpu_used_percent"),
          keys: [{ field: "host", title: "Node" }],
          top: 500,
          by: cpuUse,
          columns: [cpuUse, meanOf("Load", "load", "short"), meanOf("Memory", "memory_used_bytes", "bytes")],
        }),
        groupTable({
          title: "GPUs",
          about: "Means over the time range. One busy SM reads as full utilization, which SM activity tells apart.",
          source: narrowed(gpus, "_exists_:gpu_used_percent"),
          keys: [
            { field: "host", title: "Node" },
            { field: "gpu", title: "GPU" },
          ],
          top: 200,
          by: gpuUse,
          columns: [
            gpuUse,
            meanOf("SM activity", "gpu_sm_active_percent", "percent"),
            meanOf("Power", "gpu_power_watts", "watt"),
          ],
        }),
      ],
    },
    {
      height: 8,
      panels: [
        byNode("CPU use", "cpu_used_percent", "percent"),
        byNode("Load", "load", "short"),
        byNode("Memory in use", "memory_used_bytes", "bytes"),
      ],
    },
    {
      height: 8,
      panels: [
        byNode("Network in", "network_in_bytes_per_second", "Bps"),
        byNode("InfiniBand in", "infiniband_in_bytes_per_second", "Bps"),
        byNode("Lustre reads", "lustre_read_bytes_per_second", "Bps"),
      ],
    },
    {
      height: 8,
      panels: [
        byNode("CPU power", "cpu_power_watts", "watt"),
        byNode("Hottest sensor", "temperature_celsius", "celsius"),
      ],
    },
    {
      height: 8,
      panels: [
        byGpu("GPU utilization", "gpu_used_percent", "percent"),
        byGpu("SM activity", "gpu_sm_active_percent", "percent"),
        byGpu("GPU memory", "gpu_memory_bytes", "bytes"),
      ],
    },
    {
      height: 8,
      panels: [
        byGpu("GPU power", "gpu_power_watts", "watt"),
        byGpu("GPU temperature", "gpu_temperature_celsius", "celsius"),
      ],
    },
  ],
});
