<!-- A task's submissions, workflow steps and dependencies. Renders nothing for a task that has none of them. -->
<script lang="ts">
  import { COUNTS, type Counts } from "../../api/fragments";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import StateTag from "../../parts/StateTag.svelte";
  import { count } from "../../view/format";
  import { pageOf } from "../../view/route.svelte";
  import { when } from "../../view/time.svelte";

  const { id }: { id: string } = $props();
  const PARTS = graphql(
    `
      query TaskParts($id: String!) {
        task(name: $id) {
          submissions {
            totalCount
            nodes {
              name
              submitted
              lastRetry {
                ...Counts
              }
            }
          }
          steps {
            nodes {
              name
              lastRetry {
                ...Counts
              }
            }
          }
          dependencies {
            taskId
            schedulerId
            task
            state
            prerequisite
          }
        }
      }
    `,
    [COUNTS],
  );
  const result = live(PARTS, () => ({ id }), 15);
  const task = $derived(result.data?.task);

  const STATES = ["succeeded", "failed", "cancelled", "held", "running", "pending", "retrying", "unknown"] as const;

  function outcome(jobs: Counts): string {
    const present = STATES.filter((state) => jobs[state] > 0);
    return present.map((state) => `${count(jobs[state])} ${state}`).join(", ");
  }
</script>

{#if result.error !== null}<p class="note warn">The task's submissions and steps could not be loaded.</p>{/if}
{#if task && task.submissions.totalCount > 1}
  <Card title="Submissions">
    <ul class="stack tight">
      {#each task.submissions.nodes as { name, submitted, lastRetry } (name)}
        <li>
          <a href={pageOf("tasks", `${id}~${name}`)}>{name}</a>: {outcome(lastRetry)}
          <span class="quiet">{when(submitted)}</span>
        </li>
      {/each}
    </ul>
    {#if task.submissions.totalCount > task.submissions.nodes.length}<p class="fine">
        These are the latest {task.submissions.nodes.length} of {count(task.submissions.totalCount)}.
      </p>{/if}
  </Card>
{/if}
{#if task && task.steps.nodes.length > 0}
  <Card title="Steps">
    <ul class="stack tight">
      {#each task.steps.nodes as { name, lastRetry } (name)}<li><b>{name}</b>: {outcome(lastRetry)}</li>{/each}
    </ul>
  </Card>
{/if}
{#if task && task.dependencies.length > 0}
  <Card title="Dependencies">
    <ul class="stack tight">
      {#each task.dependencies as related (related.schedulerId)}
        <li>
          Runs {related.prerequisite ? "after" : "before"}
          <a href={pageOf("tasks", related.taskId)}>{related.task} ({related.schedulerId})</a>
          <StateTag state={related.state} stale={false} />
        </li>
      {/each}
    </ul>
  </Card>
{/if}

<style>
  a {
    text-decoration: underline;
    text-underline-offset: 2px;
  }
  li {
    overflow-wrap: anywhere;
  }
</style>
