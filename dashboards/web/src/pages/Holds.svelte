<script lang="ts">
  import { graphql, type ResultOf } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import Card from "../parts/Card.svelte";
  import Choice from "../parts/Choice.svelte";
  import Filters from "../parts/Filters.svelte";
  import Heading from "../parts/Heading.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import PeriodPicker from "../parts/PeriodPicker.svelte";
  import Prose from "../parts/Prose.svelte";
  import Table from "../parts/Table.svelte";
  import { integers, jobFilter } from "../view/filter";
  import { count, counted, duration, sentence } from "../view/format";
  import { changed, pageOf, route } from "../view/route.svelte";
  import { BLAME } from "../view/states";
  import { seconds, when } from "../view/time.svelte";

  const HOLDS = graphql(`
    query Holds($filter: JobFilter!, $cause: HoldFilter!, $after: String) {
      causes: holdGroups(filter: $filter, cause: $cause) {
        key {
          code
          subcode
        }
        count
        active
        jobs
        latest
        meaning
        blame
        advice
        reason
      }
      hosts: holdGroups(by: [host], filter: $filter, cause: $cause) {
        key {
          host
        }
        count
        active
      }
      holds(filter: $filter, cause: $cause, first: 1000, after: $after) {
        totalCount
        pageInfo {
          hasNextPage
          endCursor
        }
        nodes {
          code
          subcode
          reason
          host
          since
          until
          around
          active
          attempt {
            job
            jobId
            task
            taskId
            user
          }
        }
      }
    }
  `);
  type Hold = ResultOf<typeof HOLDS>["holds"]["nodes"][number];

  const which = $derived(route.choice("which", ["all", "active", "over"]));
  const result = live(
    HOLDS,
    () => ({
      filter: jobFilter("7d"),
      cause: {
        code: integers("code"),
        subcode: integers("subcode"),
        active: which === "all" ? null : which === "active",
      },
      after: route.params.get("after"),
    }),
    15,
  );
  const lasted = ({ active, since, until }: Hold): string =>
    active ? "still held" : since && until ? duration(seconds(until) - seconds(since)) : "over";
</script>

{#snippet task({ attempt }: Hold)}<a class="clipped" href={pageOf("tasks", attempt.taskId)} title={attempt.task}>
    {attempt.task}
  </a>{/snippet}

<Heading title="Why jobs are held">
  <Choice
    label="Which holds"
    name="which"
    options={{ all: "All", active: "Still held", over: "Released or removed" }}
    chosen={which}
    also={{ after: null }}
  />
  <PeriodPicker usual="7d" ranges={["24h", "7d", "30d", "all"]} />
</Heading>
<div><Filters /></div>
<Loaded {result} height={300}>
  {#snippet children({ causes, hosts, holds })}
    {#if holds.totalCount === 0}
      <p class="surface">
        No job that you may see was held in this period. <a href={changed({ range: "all", since: null, until: null })}>
          Look at all time
        </a>.
      </p>
    {:else}
      <ul class="columns" aria-label="Causes">
        {#each causes as cause (JSON.stringify(cause.key))}
          {const blame = $derived(cause.blame && BLAME[cause.blame])}
          <li class="surface stack tight">
            <div class="row">
              <span class={["pill", { warn: cause.active > 0 }]}>
                {cause.key.code === null ? "No code" : `Code ${cause.key.code}, subcode ${cause.key.subcode ?? 0}`}
              </span>
              <h2>{sentence(cause.meaning ?? "the cause was not recorded")}</h2>
            </div>
            <p>
              <a href={cause.key.code === null ? undefined : changed({ ...cause.key, after: null })}>
                {counted(cause.count, "hold")}
              </a>
              of {counted(cause.jobs, "job")},
              <strong>{count(cause.active)} still held</strong>. The last was on {when(cause.latest)}.
              {#if blame}Likely at fault: {blame}.{/if}
            </p>
            {#if cause.advice}<p><strong>What to do:</strong> <Prose text={cause.advice} /></p>{/if}
            {#if cause.reason}<p class="fine">The scheduler says: {cause.reason}</p>{/if}
          </li>
        {/each}
      </ul>
      <div class="lists">
        <Card
          title="Holds"
          note={holds.totalCount > holds.nodes.length
            ? `${count(holds.nodes.length)} of ${count(holds.totalCount)}, the latest first`
            : undefined}
        >
          {#snippet tools()}
            {#if holds.pageInfo.hasNextPage}<a class="button" href={changed({ after: holds.pageInfo.endCursor })}>
                Older holds
              </a>{/if}
          {/snippet}
          <Table
            title="Holds"
            name="holds"
            rows={holds.nodes}
            empty=""
            first={15}
            columns={[
              {
                label: "Since",
                value: (hold) => hold.around,
                text: (hold) => (hold.since ? when(hold.since) : `about ${when(hold.around)}`),
              },
              {
                label: "Job",
                value: ({ attempt }) => attempt.job,
                href: ({ attempt }) => pageOf("jobs", attempt.jobId),
              },
              { label: "Task", value: ({ attempt }) => attempt.task, cell: task },
              { label: "User", value: ({ attempt }) => attempt.user },
              { label: "Code", value: ({ code, subcode }) => (code === null ? null : `${code}/${subcode ?? 0}`) },
              { label: "Machine", value: (hold) => hold.host },
              { label: "Lasted", value: lasted },
            ]}
          />
        </Card>
        <Card title="By machine">
          <Table
            title="Holds by machine"
            name="hosts"
            rows={hosts}
            empty=""
            first={15}
            columns={[
              { label: "Machine", value: ({ key }) => key.host ?? "none" },
              {
                label: "Holds",
                value: (host) => host.count,
                format: count,
                href: ({ key }) => changed({ after: null, ...(key.host ? key : { unknown: "host" }) }),
              },
            ]}
          />
        </Card>
      </div>
    {/if}
  {/snippet}
</Loaded>

<style>
  li {
    overflow-wrap: anywhere;
  }
  strong {
    font-weight: 600;
  }
  .lists {
    display: grid;
    gap: 16px;
    grid-template-columns: minmax(0, 3fr) minmax(0, 1fr);
    white-space: nowrap;
  }
  .clipped {
    display: block;
    max-width: 16rem;
    overflow: hidden;
    text-overflow: ellipsis;
  }
  @media (max-width: 1000px) {
    .lists {
      grid-template-columns: minmax(0, 1fr);
    }
  }
</style>
