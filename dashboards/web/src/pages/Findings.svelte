<script lang="ts">
  import { TASK_FINDINGS } from "../api/fragments";
  import { graphql } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import { session } from "../api/session.svelte";
  import Card from "../parts/Card.svelte";
  import Filters from "../parts/Filters.svelte";
  import Heading from "../parts/Heading.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import PeriodPicker from "../parts/PeriodPicker.svelte";
  import Table from "../parts/Table.svelte";
  import TaskFindings from "../parts/TaskFindings.svelte";
  import Tile from "../parts/Tile.svelte";
  import { jobFilter } from "../view/filter";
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
  const result = live(FINDINGS, () => ({ filter: jobFilter("24h"), rule: rule ? [rule] : null, first }), 120);
</script>

<Heading title="Findings">
  <PeriodPicker usual="24h" ranges={["24h", "7d", "30d", "all"]} />
  <a class="button" href={link("/anomalies")}>Diagnose a file</a>
</Heading>
<div><Filters /></div>
{#if rule}<p>Only the rule {rule}. <a href={changed({ rule: null })}>Show all</a></p>{/if}
<Loaded {result} height={400}>
  {#snippet children({ findings })}
    {#if findings.attempts === 0}
      <p class="surface">Nothing that you may see ran in this period. Take a longer one, or remove a filter.</p>
    {:else}
      <div class="tiles">
        <Tile label="Core-hours wasted" value={amount(findings.wastedCoreHours)}>
          {percent(findings.wastedCoreHours / (findings.coreHours || 1))} of what these attempts took
        </Tile>
        <Tile label="GPU-hours wasted" value={amount(findings.wastedGpuHours)}>where GPUs are measured</Tile>
        <Tile label="Attempts looked at" value={count(findings.examined)}>
          {findings.examined < findings.attempts
            ? `the running and the largest of ${count(findings.attempts)}`
            : session.seesAll()
              ? "all that ran"
              : "all that you may see"}
        </Tile>
      </div>
      <Card
        title="Tasks, the most wasteful first"
        note="Findings overlap, so of each attempt only the largest counts in a total."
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
            <li>No rule flags any of them. The table below says which rules could not judge.</li>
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
      <Card title="Rules" note="Attempts, by what each rule says of them. A rule that lacks a reading passes no one.">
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
            { label: "Mostly because", value: (row) => row.reason ?? "" },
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
