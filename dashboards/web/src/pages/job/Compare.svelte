<!-- Compares jobs side by side, with time measured from each job's start. -->
<script lang="ts">
  import { ask, Unreachable, messageOf } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import { liveCall } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Field from "../../parts/Field.svelte";
  import Form, { FieldError } from "../../parts/Form.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import type { Column } from "../../parts/column";
  import Drawing from "../../report/Drawing.svelte";
  import MetricChart from "../../report/MetricChart.svelte";
  import { LEVELS, REPORT, type Chart, type Report, type ReportChoice } from "../../report/content";
  import { UNKNOWN, sentence } from "../../view/format";
  import { changed, go, link, pageOf, route } from "../../view/route.svelte";
  import { PALETTE } from "../../view/states";
  import { clock } from "../../view/time.svelte";

  const [MAX_JOBS, POINTS] = [PALETTE.length, 300];
  const NOTES = {
    mean: "Each line is the mean of a job's nodes or GPUs, as in the table.",
    sum: "Each line is the sum of a job's nodes or GPUs. Percentages, clock rates and temperatures are not summed.",
    max: "Each line is the highest value on any of a job's nodes or GPUs.",
  };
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

  /** Loads one job's report. A refused id becomes a `problem`, so that it does not hide the other jobs. */
  async function load(id: string, choice: ReportChoice, signal?: AbortSignal) {
    try {
      const report = (await ask(ONE, { id, choice }, signal)).jobReport;
      return { id, report, problem: report ? null : `there is no job “${id}” that you can see` };
    } catch (error) {
      if (error instanceof Unreachable || signal?.aborted) throw error;
      return { id, report: null, problem: messageOf(error) };
    }
  }
  const result = liveCall(
    ({ ids, choice }, signal) => Promise.all(ids.map((id) => load(id, choice, signal))),
    () => ({ ids, choice: { by: "job" as const, combine, wholeNodes: true, timeZone: clock.zone } }),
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
        (title, row) => [`${title}, mean`, { text: mean?.texts[row] ?? UNKNOWN, level: mean?.levels[row] }] as const,
      ),
    ]);
  }
  const table = $derived(jobs.map(({ report }) => cells(report)));
  const columns = $derived<Column<string>[]>([
    { label: "Statistic", value: (row) => row },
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

  /** Returns a chart's value between two elapsed times: the peak if jobs are combined by maximum, or else the mean. */
  function valueWithin({ edges, lines }: Chart, from: number, to: number): number | null {
    const elapsed = (index: number): number => (edges[index] ?? 0) - (edges[0] ?? 0);
    const values = (lines[0]?.values ?? [])
      .filter((_, index) => elapsed(index) < to && elapsed(index + 1) > from)
      .filter((value) => value !== null);
    if (values.length === 0) return null;
    return combine === "max" ? Math.max(...values) : values.reduce((sum, value) => sum + value) / values.length;
  }

  /** Builds a chart with one line per job, resampled to the same elapsed times. */
  function overlaid(model: Chart): Chart {
    const own = jobs.map(({ report }) => chartsOf(report).find(({ title }) => title === model.title));
    const length = Math.max(...own.map((chart) => (chart?.edges.at(-1) ?? 0) - (chart?.edges[0] ?? 0)));
    const edges = Array.from({ length: POINTS + 1 }, (_, index) => (index * length) / POINTS);
    const lines = own.flatMap((chart, place) => {
      const label = `${names[place]}${chart?.note.includes("with other jobs") ? " (whole nodes)" : ""}`;
      return chart
        ? [
            {
              label,
              colour: PALETTE[place] ?? null,
              values: edges.slice(0, -1).map((from) => valueWithin(chart, from, from + length / POINTS)),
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

  let newId = $state("");
  async function add(): Promise<void> {
    const id = newId.trim();
    const { problem } = await load(id, { timeZone: clock.zone });
    if (problem) throw new FieldError("job", problem);
    go(changed({ job: [...ids, id] }));
    newId = "";
  }
  const without = (id: string): string => changed({ job: ids.filter((other) => other !== id) });
</script>

<Heading title="Compare jobs">
  {#snippet above()}<a href={link("/jobs")}>Jobs</a>{/snippet}
</Heading>
{#if ids.length < MAX_JOBS}
  <Form action="Add" save={add} isInline>
    <Field label="A job's id" name="job" required ifMissing="Enter a job's id, such as 12.0." bind:value={newId} />
  </Form>
{/if}
<Loaded {result} height={400}>
  {#snippet children(asked)}
    {#each asked as { id, problem } (id)}
      {#if problem}<p class="note warn">{sentence(problem)}. <a href={without(id)}>Leave it out</a></p>{/if}
    {/each}
    {#if jobs.length < 2}<p class="surface">
        Add jobs by id, or tick up to {MAX_JOBS} in
        <a href={link("/jobs", { view: "footprint" })}>the list of jobs</a>.
      </p>{/if}
    {#if jobs.length > 0}
      <div class="row">
        {#each jobs as { id }, place (id)}
          <span class="pill">
            <i class="swatch" style:background={PALETTE[place]}></i><a href={pageOf("jobs", id)}>{names[place]}</a>
            <button class="small" aria-label="Leave out {names[place]}" onclick={() => go(without(id))}> × </button>
          </span>
        {/each}
      </div>
      <Card title="Side by side" note="A metric's mean is per node, or per GPU.">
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
      <Card title="Use of the hardware's peak, or of the allocation">
        <div class="columns narrow">
          {#each spiders as drawing (drawing.title)}<Drawing {drawing} />{/each}
        </div>
      </Card>
    {/if}
    {#if charts.length > 0}
      <Card title="From each job's start" note={NOTES[combine]}>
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
