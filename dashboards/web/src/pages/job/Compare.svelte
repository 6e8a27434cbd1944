<!-- Compares jobs side by side, with time measured from each job's start. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import { liveCall } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import type { Column } from "../../parts/column";
  import Drawing from "../../report/Drawing.svelte";
  import MetricChart from "../../report/MetricChart.svelte";
  import { LEVELS, REPORT, type Chart, type Report } from "../../report/content";
  import { UNKNOWN } from "../../view/format";
  import { changed, go, link, pageOf, route } from "../../view/route.svelte";
  import { PALETTE } from "../../view/states";
  import { clock } from "../../view/time.svelte";

  const [MAX_JOBS, POINTS] = [PALETTE.length, 300];
  const ONE = graphql(
    `
      query Compared($id: String!, $choice: ReportChoice!) {
        jobReport(id: $id, choice: $choice) {
          ...ReportParts
        }
      }
    `,
    [REPORT],
  );
  const ids = $derived([...new Set(route.params.getAll("job"))].slice(0, MAX_JOBS));
  const combine = $derived(route.choice("combine", ["mean", "sum", "max"]));
  const result = liveCall(
    ({ ids, choice }, signal) =>
      Promise.all(ids.map(async (id) => ({ id, report: (await ask(ONE, { id, choice }, signal)).jobReport }))),
    () => ({ ids, choice: { by: "job" as const, combine, timeZone: clock.zone } }),
    60,
  );
  const jobs = $derived((result.data ?? []).flatMap(({ id, report }) => (report ? [{ id, report }] : [])));
  // Jobs from different schedulers can have the same name, so duplicates get a number.
  const names = $derived(
    jobs.map(({ report }, place) =>
      jobs.some((other, at) => at < place && other.report.title === report.title)
        ? `${report.title} (${place + 1})`
        : report.title,
    ),
  );

  type Cell = { text: string; level?: Report["tiles"][number]["level"] };
  function cells(report: Report): Map<string, Cell> {
    const [metric, , mean] = report.sections.find(({ title }) => title === "Footprint")?.tables[0]?.columns ?? [];
    return new Map<string, Cell>([
      ["Name", { text: report.subtitle ?? UNKNOWN }],
      ...report.facts.map(({ label, value }) => [label, { text: value }] as const),
      ...report.tiles.map(
        ({ label, value, detail, level }) =>
          [label, { text: `${value} ${detail.startsWith("of ") ? detail : ""}`, level }] as const,
      ),
      ...(metric?.texts ?? []).map(
        (title, row) =>
          [`${title}, mean of a node or GPU`, { text: mean?.texts[row] ?? UNKNOWN, level: mean?.levels[row] }] as const,
      ),
    ]);
  }
  const table = $derived(jobs.map(({ report }) => cells(report)));
  const columns = $derived<Column<string>[]>([
    { label: "Figure", value: (row) => row },
    ...table.map((cells, place): Column<string> => ({
      label: names[place] ?? "",
      value: (row) => cells.get(row)?.text,
      level: (row) => {
        const level = cells.get(row)?.level;
        return level ? LEVELS[level] : undefined;
      },
    })),
  ]);

  const chartsOf = (report: Report): Chart[] =>
    report.sections.filter(({ leads }) => !leads).flatMap(({ charts }) => charts);
  /** Builds a chart with one line per job, resampled to the same elapsed times. */
  function overlaid(model: Chart): Chart {
    const own = jobs.map(({ report }) => chartsOf(report).find(({ title }) => title === model.title));
    const length = Math.max(...own.map((chart) => (chart?.edges.at(-1) ?? 0) - (chart?.edges[0] ?? 0)));
    const edges = Array.from({ length: POINTS + 1 }, (_, index) => (index * length) / POINTS);
    const lines = own.flatMap((chart, place) => {
      const at = (elapsed: number) =>
        chart?.lines[0]?.values[chart.edges.findLastIndex((edge) => (edge ?? 0) <= (chart.edges[0] ?? 0) + elapsed)] ??
        null;
      const label = `${names[place]}${chart?.note.includes("with other jobs") ? " (whole nodes)" : ""}`;
      return chart
        ? [
            {
              label,
              colour: PALETTE[place] ?? null,
              values: edges.slice(0, -1).map((from) => at(from + length / POINTS / 2)),
              low: [],
              high: [],
            },
          ]
        : [];
    });
    return { ...model, note: "", edges, lines, limit: null, top: model.unit === "%" ? 100 : null };
  }
  const charts = $derived(
    [...new Map(jobs.flatMap(({ report }) => chartsOf(report)).map((chart) => [chart.title, chart])).values()].map(
      overlaid,
    ),
  );
  const spiders = $derived(
    jobs.flatMap(({ report }, place) => {
      const spider = report.sections
        .flatMap(({ drawings }) => drawings)
        .find(({ title }) => title.startsWith("Use of"));
      return spider ? [{ ...spider, title: names[place] ?? "" }] : [];
    }),
  );

  function add(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    go(changed({ job: [...ids, String(new FormData(event.currentTarget).get("job")).trim()] }));
    event.currentTarget.reset();
  }
</script>

<Heading title="Compare jobs">
  {#snippet above()}<a href={link("/jobs")}>Jobs</a>{/snippet}
  {#if ids.length < MAX_JOBS}<form class="row" onsubmit={add}>
      <input name="job" required aria-label="A job's id" placeholder="A job's id" size="12" /><button>Add</button>
    </form>{/if}
</Heading>
<Loaded {result} height={400}>
  {#snippet children(asked)}
    {#each asked.filter(({ report }) => !report) as { id } (id)}<p class="note warn">
        No job that you may see has the id “{id}”.
      </p>{/each}
    {#if jobs.length < 2}<p class="surface">
        Add jobs by their ids above, or tick up to {MAX_JOBS} in
        <a href={link("/jobs", { view: "footprint" })}>the list of jobs</a>.
      </p>{/if}
    {#if jobs.length > 0}
      <div class="row">
        {#each jobs as { id }, place (id)}
          <span class="pill">
            <i class="swatch" style:background={PALETTE[place]}></i><a href={pageOf("jobs", id)}>{names[place]}</a>
            <button
              class="small"
              aria-label="Leave out {names[place]}"
              onclick={() => go(changed({ job: ids.filter((other) => other !== id) }))}
            >
              ×
            </button>
          </span>
        {/each}
      </div>
      <Card title="Side by side">
        <Table
          title="Side by side"
          name="compared"
          rows={[...new Set(table.flatMap((cells) => [...cells.keys()]))]}
          {columns}
          empty=""
          first={40}
        />
      </Card>
    {/if}
    {#if spiders.length > 0}
      <Card title="Use of the hardware's peak, or of what was given">
        <div class="columns narrow">
          {#each spiders as drawing (drawing.title)}<Drawing {drawing} />{/each}
        </div>
      </Card>
    {/if}
    {#if charts.length > 0}
      <Card title="From each job's start">
        {#snippet tools()}<Choice
            label="Combined as"
            name="combine"
            options={{ mean: "Mean", sum: "Sum", max: "Max" }}
            chosen={combine}
          />{/snippet}
        <div class="columns">
          {#each charts as chart (chart.title)}<MetricChart {chart} isElapsed />{/each}
        </div>
      </Card>
    {/if}
  {/snippet}
</Loaded>
