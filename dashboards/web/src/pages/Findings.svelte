<script lang="ts">
  import { TASK_FINDINGS } from "../api/fragments";
  import { graphql } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import { selectJobs } from "../api/selection.svelte";
  import { session } from "../api/session.svelte";
  import Card from "../parts/Card.svelte";
  import Filters from "../parts/Filters.svelte";
  import Heading from "../parts/Heading.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import PeriodPicker from "../parts/PeriodPicker.svelte";
  import Table from "../parts/Table.svelte";
  import TaskFindings from "../parts/TaskFindings.svelte";
  import Tile from "../parts/Tile.svelte";
  import { amount, count, counted, percent, sentence } from "../view/format";
  import { changed, link, pageOf, route } from "../view/route.svelte";
  import { waste } from "../view/waste";

  const FINDINGS = graphql(
    `
      query Findings($filter: JobFilter!, $rule: [String!], $first: Int!) {
        findings(filter: $filter, rule: $rule, first: $first) {
          attempts
          examined
          coreHours
          wastedCoreHours
          wastedGpuHours
          taskCount
          tasks {
            ...TaskFindingsParts
          }
          rules {
            rule
            tag
            flagged
            passed
            exempt
            notJudged
            reason
          }
        }
      }
    `,
    [TASK_FINDINGS],
  );
  const MAX_TASKS = 200;
  const rule = $derived(route.params.get("rule"));
  const first = $derived(route.params.has("more") ? MAX_TASKS : 10);
  const selection = selectJobs("24h");
  const filter = $derived(selection.current.filter);
  const result = live(FINDINGS, () => filter && { filter, rule: rule ? [rule] : null, first }, 120);
</script>

<Heading title="Findings">
  <PeriodPicker usual="24h" ranges={["24h", "7d", "30d", "all"]} />
  <a class="button" href={link("/anomalies")}>Diagnose a file</a>
</Heading>
<Filters selection={selection.current} />
{#if rule}<p>Only the rule {rule} is shown. <a href={changed({ rule: null })}>Show all rules</a></p>{/if}
<Loaded {result} height={400}>
  {#snippet children({ findings })}
    {#if findings.attempts === 0}
      <p class="surface">No job that you may see ran in this period. Choose a longer period, or remove a filter.</p>
    {:else}
      <div class="tiles">
        <Tile label="Core-hours wasted" value={amount(findings.wastedCoreHours)}>
          {percent(findings.wastedCoreHours / (findings.coreHours || 1))} of the core-hours checked
        </Tile>
        <Tile label="GPU-hours wasted" value={amount(findings.wastedGpuHours)}>where GPUs are measured</Tile>
        <Tile label="Attempts checked" value={count(findings.examined)}>
          {findings.examined < findings.attempts
            ? `of ${count(findings.attempts)}: the running and the largest`
            : session.seesAll()
              ? "all that ran"
              : "all that you may see"}
        </Tile>
      </div>
      <Card
        title="Tasks, the most wasteful first"
        note="An attempt can have several findings. Totals count only its largest."
      >
        <ol class="stack" aria-label="Tasks">
          {#each findings.tasks as task (task.taskId)}
            <li class="stack tight">
              <p class="row apart">
                <span>
                  <a href={pageOf("tasks", task.taskId)}><strong>{task.task}</strong></a>
                  <span class="quiet">of {task.user}</span>
                </span><strong>{waste(task)}</strong>
              </p>
              <TaskFindings {task} />
            </li>
          {:else}
            <li>No rule flags any task. The table below shows which rules lacked data.</li>
          {/each}
        </ol>
        {#if findings.taskCount > findings.tasks.length}
          <p class="fine">
            {counted(findings.taskCount, "task")} have findings. {#if first < MAX_TASKS}<a href={changed({ more: 1 })}>
                Show more
              </a>{/if}
          </p>
        {/if}
      </Card>
      <Card
        title="Rules"
        note="The number of attempts with each result. An attempt is not judged if the rule lacks the data that it needs."
      >
        <Table
          title="Rules"
          name="rules"
          rows={findings.rules}
          empty=""
          first={30}
          columns={[
            {
              label: "Rule",
              value: (row) => sentence(row.tag),
              href: (row) => (row.flagged > 0 ? changed({ rule: row.rule }) : undefined),
            },
            { label: "Flagged", value: (row) => row.flagged, format: count },
            { label: "Passed", value: (row) => row.passed, format: count },
            { label: "Exempt", value: (row) => row.exempt, format: count },
            { label: "Not judged", value: (row) => row.notJudged, format: count },
            { label: "Main reason not judged", value: (row) => row.reason ?? "" },
          ]}
        />
      </Card>
    {/if}
  {/snippet}
</Loaded>

<style>
  ol {
    margin: 0;
    padding: 0;
    list-style: none;
  }
  li + li {
    padding-top: 12px;
    border-top: 1px solid var(--line);
  }
  strong {
    font-weight: 600;
    overflow-wrap: anywhere;
  }
</style>
