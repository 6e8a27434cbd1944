<!-- Recommended resource requests and rule findings for a task. Renders nothing if there are none. -->
<script lang="ts">
  import { TASK_FINDINGS } from "../../api/fragments";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import Lines from "../../parts/Lines.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import TaskFindings from "../../parts/TaskFindings.svelte";
  import { count, counted } from "../../view/format";

  const { id }: { id: string } = $props();
  const ADVICE = graphql(
    `
      query TaskAdvice($id: String!) {
        task(name: $id) {
          advice {
            resource
            text
            grounds
            saving
            line
          }
        }
        findings(filter: { taskId: [$id] }, first: 1, most: 5000) {
          attempts
          examined
          tasks {
            ...TaskFindingsParts
          }
        }
      }
    `,
    [TASK_FINDINGS],
  );
  const result = live(ADVICE, () => ({ id }), 60);
  const advice = $derived(result.data?.task?.advice ?? []);
</script>

{#if result.error !== null || advice.length > 0 || result.data?.findings.tasks[0]}
  <Card title="What to change">
    <Loaded {result}>
      {#snippet children({ findings })}
        {#each advice as { resource, text, grounds, saving, line } (resource)}
          <div class="stack tight">
            <p><strong>{text}</strong> {grounds} {saving ?? ""}</p>
            {#if line}<Lines lines={[line]} />{/if}
          </div>
        {/each}
        {#each findings.tasks as task (task.taskId)}<TaskFindings {task} />{/each}
        {#if findings.examined < findings.attempts}<p class="fine">
            The rules have looked at the largest {count(findings.examined)} of its {counted(
              findings.attempts,
              "attempt",
            )}.
          </p>{/if}
      {/snippet}
    </Loaded>
  </Card>
{/if}

<style>
  strong {
    font-weight: 600;
  }
</style>
