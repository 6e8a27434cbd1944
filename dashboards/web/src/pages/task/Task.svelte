<script lang="ts">
  import { CAUSE, COUNTS, INCIDENT, MOMENT } from "../../api/fragments";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import StatesOverTime from "../../charts/StatesOverTime.svelte";
  import Card from "../../parts/Card.svelte";
  import Causes from "../../parts/Causes.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Facts from "../../parts/Facts.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Incidents from "../../parts/Incidents.svelte";
  import JobTable from "../../parts/JobTable.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Logs from "../../parts/Logs.svelte";
  import Progress from "../../parts/Progress.svelte";
  import StateTag from "../../parts/StateTag.svelte";
  import { counted, roughly } from "../../view/format";
  import { link, pageOf, route } from "../../view/route.svelte";
  import { clock, iso, seconds, when } from "../../view/time.svelte";
  import BySite from "./BySite.svelte";
  import Parts from "./Parts.svelte";
  import Retries from "./Retries.svelte";

  const { name }: { name: string } = $props();
  const TASK = graphql(
    `
      query Task($name: String!) {
        task(name: $name) {
          id
          name
          user
          origin
          schedulers
          state
          stale
          submitted
          updated
          size
          unsubmitted
          neverRun
          unrecorded
          note
          partial
          workflow
          software
          dataset
          lastRetry {
            ...Counts
          }
          allRetries {
            ...Counts
          }
          estimate {
            at
            grounds
          }
          logs {
            kind
            location
            url
          }
        }
      }
    `,
    [COUNTS],
  );
  const WHY = graphql(
    `
      query TaskWhy($name: String!) {
        task(name: $name) {
          why {
            causes {
              ...CauseParts
            }
            incidents {
              ...IncidentParts
            }
          }
        }
      }
    `,
    [CAUSE, INCIDENT],
  );
  const TIMELINE = graphql(
    `
      query TaskTimeline($id: String!, $since: Time!, $until: Time!) {
        timeline(filter: { taskId: [$id] }, since: $since, until: $until) {
          ...MomentParts
        }
      }
    `,
    [MOMENT],
  );

  const result = live(TASK, () => ({ name }), 5);
  const why = live(WHY, () => ({ name }), 15);
  const task = $derived(result.data?.task);
  const isOver = $derived(["succeeded", "failed", "cancelled", "unknown"].includes(task?.state ?? ""));
  const timeline = live(TIMELINE, () => {
    if (!task?.submitted || !task.updated) return null;
    const [since, updated] = [seconds(task.submitted), seconds(task.updated)];
    const until = isOver || task.stale ? updated + 1 + (updated - since) / 20 : clock.minute + 120;
    return { id: task.id, since: task.submitted, until: iso(Math.max(until, since + 1)) };
  });
  const retries = $derived(route.choice("retries", ["last", "all"]));
</script>

<Heading title={task?.name ?? "Task"}>
  {#snippet above()}<a href={link("/tasks")}>Tasks</a>{/snippet}
  {#if task}<StateTag state={task.state} stale={task.stale} /><a
      class="button"
      href={link("/report", { task: task.id, range: "all" })}
    >
      Report
    </a>{/if}
</Heading>

<Loaded {result} height={300}>
  {#snippet children({ task })}
    {#if !task}
      <p class="surface">No task that you may see has the name “{name}”. Search for a part of its name above.</p>
    {:else}
      <div class="surface stack tight">
        <Progress {task} />
        {#if task.partial}<p class="note">
            Only the jobs with this id are shown. <a href={pageOf("tasks", task.id.split("~")[0] ?? "")}>
              Show the whole task
            </a>
          </p>{/if}
        {#if task.note}<p class="note">{task.note}</p>{/if}
      </div>

      {#if why.data?.task?.why.causes.length !== 0}
        <Card title="Why">
          <Loaded result={why} height={90}>
            {#snippet children(answer)}
              <Causes causes={answer.task?.why.causes ?? []} task={task.id} />
              <Incidents incidents={answer.task?.why.incidents ?? []} lead="It is not just you:" />
            {/snippet}
          </Loaded>
        </Card>
      {/if}

      <div class="surface stack">
        <Facts
          facts={[
            ["User", task.user, link("/tasks", { user: task.user })],
            ["Size", counted(task.size, "job")],
            ["Submitted", when(task.submitted)],
            ["Finished", isOver ? when(task.updated) : null],
            [
              "Estimated finish",
              task.estimate &&
                `${when(task.estimate.at)}, in about ${roughly(Math.max(90, seconds(task.estimate.at) - clock.now))}`,
            ],
            ["Workflow", task.workflow],
            ["Software", task.software],
            ["Dataset", task.dataset],
            ["Scheduler", task.schedulers.join(", ") || task.origin],
          ]}
        />
        {#if task.estimate}<p class="fine">
            The estimate holds if the task keeps its slots: {task.estimate.grounds}.
          </p>{/if}
        {#if task.logs.length > 0}<p class="fine"><Logs logs={task.logs} /></p>{/if}
      </div>

      <Parts id={task.id} />

      <div class="states">
        <Card title="States"><Retries {task} /></Card>
        <Card title="States over time">
          <Loaded result={timeline} height={250}>
            {#snippet children({ timeline: moments })}
              <StatesOverTime
                title="States over time"
                {moments}
                placed={{ task: task.id }}
                parts={[
                  "succeeded",
                  "failed",
                  "cancelled",
                  "unknown",
                  "retrying",
                  "held",
                  "running",
                  "pending",
                  "staleRunning",
                  "staleQueued",
                ]}
              />
            {/snippet}
          </Loaded>
        </Card>
      </div>
      <BySite id={task.id} />
      <Card title="Jobs">
        {#snippet tools()}<Choice
            label="Retries"
            name="retries"
            options={{ last: "Last retry", all: "All retries" }}
            chosen={retries}
          />{/snippet}
        <JobTable
          title="Jobs"
          filter={{ taskId: [task.id] }}
          all={retries === "all"}
          names={[
            "job",
            "retry",
            "state",
            "exit",
            "submitted",
            "started",
            "ended",
            "wall",
            "efficiency",
            "memory",
            "site",
            "logs",
          ]}
          usualOrder="job"
          empty="None of its jobs has been submitted yet."
        />
      </Card>
    {/if}
  {/snippet}
</Loaded>

<style>
  .states {
    display: grid;
    gap: 16px;
    grid-template-columns: minmax(0, 340px) minmax(0, 1fr);
  }
  @media (max-width: 760px) {
    .states {
      grid-template-columns: minmax(0, 1fr);
    }
  }
</style>
