<!-- The matching holds, the latest first. More holds are fetched as the table needs them. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql, type ResultOf, type VariablesOf } from "../../api/graphql";
  import { liveCall } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Name from "../../parts/Name.svelte";
  import Table from "../../parts/Table.svelte";
  import { CODE, LASTED, SINCE } from "../../parts/hold-columns";
  import { count, sentence } from "../../view/format";
  import { pageOf, route } from "../../view/route.svelte";

  const HOLDS = graphql(`
    query Holds($filter: JobFilter!, $cause: HoldFilter!, $first: Int!, $after: String) {
      holds(filter: $filter, cause: $cause, first: $first, after: $after) {
        totalCount
        pageInfo {
          hasNextPage
          endCursor
        }
        nodes {
          code
          subcode
          meaning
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
  type Selection = Pick<VariablesOf<typeof HOLDS>, "filter" | "cause">;

  const { selection }: { selection: Selection } = $props();

  const FIRST_ROWS = 15;
  const PAGE_ROWS = 2500;
  /** The gateway sorts holds only by time, so another order needs all rows in the browser. */
  const MAX_SORTED_ROWS = 50_000;

  async function fetchHolds({ limit, ...wanted }: Selection & { limit: number }, signal?: AbortSignal) {
    const rows: Hold[] = [];
    for (let after: string | null = null; ;) {
      const first = Math.min(PAGE_ROWS, limit - rows.length);
      const { holds }: ResultOf<typeof HOLDS> = await ask(HOLDS, { ...wanted, first, after }, signal);
      rows.push(...holds.nodes);
      if (!holds.pageInfo.hasNextPage || rows.length >= limit) return { rows, total: holds.totalCount };
      after = holds.pageInfo.endCursor;
    }
  }

  const isSorted = $derived(route.params.has("holds.sort"));
  const shownRows = $derived(Math.ceil(route.number("holds.rows") ?? 0));
  const limit = $derived(Math.max(shownRows, isSorted ? MAX_SORTED_ROWS : FIRST_ROWS));
  const result = liveCall(fetchHolds, () => ({ ...selection, limit }), 15);
  const fetchAll = async (): Promise<Hold[]> => (await fetchHolds({ ...selection, limit: Infinity })).rows;
</script>

{#snippet task({ attempt }: Hold)}
  <a href={pageOf("tasks", attempt.taskId)}><Name name={attempt.task} /></a>
{/snippet}
{#snippet meaning(hold: Hold)}<span class="meaning" title={hold.meaning}>{sentence(hold.meaning)}</span>{/snippet}

<Card title="Holds">
  <Loaded {result} height={300}>
    {#snippet children({ rows, total })}
      {#if isSorted && total > MAX_SORTED_ROWS}
        <p class="note warn">Only the latest {count(rows.length)} holds are sorted. The CSV has all {count(total)}.</p>
      {/if}
      <Table
        title="Holds"
        name="holds"
        {rows}
        whole={{ length: total, fetch: fetchAll }}
        empty="No hold matches."
        first={FIRST_ROWS}
        columns={[
          SINCE,
          { label: "Job", value: ({ attempt }) => attempt.job, href: ({ attempt }) => pageOf("jobs", attempt.jobId) },
          { label: "Task", value: ({ attempt }) => attempt.task, cell: task },
          { label: "User", value: ({ attempt }) => attempt.user },
          CODE,
          { label: "Machine", value: (hold) => hold.host },
          LASTED,
          // Slurm's holds have no code that could tell their causes apart.
          ...(rows.some(({ code }) => code === null)
            ? [{ label: "Cause", value: (hold: Hold) => sentence(hold.meaning), cell: meaning }]
            : []),
        ]}
      />
    {/snippet}
  </Loaded>
</Card>

<style>
  a,
  .meaning {
    display: block;
    max-width: 16rem;
  }
  .meaning {
    overflow: hidden;
    text-overflow: ellipsis;
  }
</style>
