<script lang="ts">
  import { COUNTS } from "../api/fragments";
  import { graphql } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import { selectJobs } from "../api/selection.svelte";
  import Choice from "../parts/Choice.svelte";
  import Filters from "../parts/Filters.svelte";
  import Heading from "../parts/Heading.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import Name from "../parts/Name.svelte";
  import PeriodPicker from "../parts/PeriodPicker.svelte";
  import Progress from "../parts/Progress.svelte";
  import StateTag from "../parts/StateTag.svelte";
  import { count, counted, roughly } from "../view/format";
  import { changed, link, pageOf, route } from "../view/route.svelte";
  import { clock, seconds, when } from "../view/time.svelte";

  /** One less than the `upTo` of the query TASKS. */
  const MAX_COUNTED = 1000;
  const OWN = graphql(`
    {
      own: tasks(mine: true, first: 0) {
        pageInfo {
          hasNextPage
        }
      }
      others: tasks(others: true, first: 0) {
        pageInfo {
          hasNextPage
        }
      }
    }
  `);
  const TASKS = graphql(
    `
      query Tasks($filter: JobFilter!, $mine: Boolean!, $order: TaskOrder!, $after: String) {
        tasks(filter: $filter, mine: $mine, order: $order, first: 25, after: $after) {
          totalCount(upTo: 1001)
          pageInfo {
            hasNextPage
            endCursor
          }
          nodes {
            id
            name
            user
            state
            stale
            submitted
            updated
            size
            unsubmitted
            neverRun
            unrecorded
            lastRetry {
              ...Counts
            }
            mainCause {
              meaning
              held
              code
              jobs
            }
            estimate {
              at
              grounds
            }
          }
        }
      }
    `,
    [COUNTS],
  );

  const own = live(OWN, () => ({}));
  const hasOwn = $derived(own.data?.own.pageInfo.hasNextPage ?? false);
  const seesOthers = $derived(own.data?.others.pageInfo.hasNextPage ?? false);
  const user = $derived(route.params.getAll("user").join(", "));
  const whose = $derived(route.choice("whose", user || (!hasOwn && seesOthers) ? ["all", "mine"] : ["mine", "all"]));
  const order = $derived(route.choice("order", ["submitted", "updated", "name"]));
  const after = $derived(route.params.get("after"));
  const selection = selectJobs("all");
  const filter = $derived(selection.current.filter);
  const result = live(TASKS, () =>
    filter && (own.data || own.error) ? { filter, mine: whose === "mine", order, after } : null,
  );
</script>

<Heading title={user ? `Tasks of ${user}` : whose === "mine" ? "My tasks" : "Tasks"}>
  {#if hasOwn && seesOthers}
    <Choice label="Whose" name="whose" options={{ mine: "Mine", all: "All I may see" }} chosen={whose} />
  {/if}
  <PeriodPicker usual="all" ranges={["24h", "7d", "30d", "all"]} />
</Heading>
<div class="row apart filters">
  <Filters selection={selection.current} />
  <Choice
    label="Order"
    name="order"
    options={{ submitted: "Newest", updated: "Last changed", name: "Name" }}
    chosen={order}
  />
</div>

<Loaded {result} height={400}>
  {#snippet children({ tasks })}
    {#if tasks.nodes.length > 0}
      <ul class="surface" aria-label="Tasks">
        {#each tasks.nodes as task (task.id)}
          {const cause = $derived(task.mainCause)}
          <li>
            <div>
              <a class="name" href={pageOf("tasks", task.id)}><Name name={task.name} /></a>
              <div class="fine">
                {counted(task.size, "job")}{whose === "all" ? ` · ${task.user}` : ""} · submitted {when(task.submitted)}
              </div>
            </div>
            <Progress {task} />
            <div>
              <StateTag state={task.state} stale={task.stale} />
              <span class="quiet" title={task.estimate?.grounds}>
                {#if task.estimate}· done in about {roughly(Math.max(90, seconds(task.estimate.at) - clock.now))}
                {:else if task.updated && ["succeeded", "failed", "cancelled", "unknown"].includes(task.state)}· {roughly(
                    clock.now - seconds(task.updated),
                  )} ago{/if}
              </span>
              {#if cause}
                <div class="cause">
                  {count(cause.jobs)}
                  {cause.held ? "held" : "failed"}: {cause.meaning}{cause.code !== null && !cause.held
                    ? ` (${cause.code})`
                    : ""}
                </div>
              {/if}
            </div>
          </li>
        {/each}
      </ul>
      <div class="row apart">
        <span class="fine">
          {tasks.totalCount > MAX_COUNTED ? `Over ${counted(MAX_COUNTED, "task")}` : counted(tasks.totalCount, "task")}
        </span>
        <span class="row">
          {#if after}<a class="button" href={changed({ after: null })}>First page</a>{/if}
          {#if tasks.pageInfo.hasNextPage}<a
              class="button"
              href={changed({ after: tasks.pageInfo.endCursor })}
              onclick={() => scrollTo(0, 0)}
            >
              Next page
            </a>{/if}
        </span>
      </div>
    {:else if hasOwn || seesOthers}
      <p class="surface">No task matches. <a href={link("/tasks")}>Clear the filters</a>.</p>
    {:else}
      <div class="surface stack tight">
        <h2>No tasks yet</h2>
        <p>A task shows here within seconds of being submitted, once its scheduler reports to this gateway.</p>
        <p class="quiet">
          If you have submitted some, <code>gridscope whoami</code> shows the account that you are signed in as. An
          admin adds a scheduler with
          <code>gridscope invite</code>, or loads its files with <code>gridscope import</code>.
        </p>
      </div>
    {/if}
  {/snippet}
</Loaded>

<style>
  .filters {
    align-items: start;
  }
  ul {
    padding: 2px 16px;
  }
  li {
    display: grid;
    grid-template-columns: minmax(0, 1.15fr) minmax(0, 1fr) minmax(0, 1.15fr);
    gap: 8px 28px;
    align-items: center;
    padding: 11px 0;
  }
  li + li {
    border-top: 1px solid var(--line);
  }
  .name {
    font-weight: 570;
  }
  .cause {
    color: var(--bad);
    font-size: 0.9rem;
  }
  @media (max-width: 760px) {
    li {
      grid-template-columns: minmax(0, 1fr);
    }
  }
</style>
