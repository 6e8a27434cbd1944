<!-- A dialog that removes all budgets of the project that `budget` belongs to. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import ConfirmButton from "../../parts/ConfirmButton.svelte";
  import type { Budget } from "./budget";

  const { budget, onchange }: { budget: Budget; onchange: () => void } = $props();
  const REMOVE = graphql(`
    mutation RemoveBudgets($project: String!, $origin: String) {
      removeBudgets(project: $project, origin: $origin)
    }
  `);

  async function confirm(): Promise<void> {
    await ask(REMOVE, { project: budget.project, origin: budget.origin });
    onchange();
  }
</script>

<ConfirmButton title="Remove the budgets of {budget.project}" {confirm}>
  <p>This removes all of the project's budgets at {budget.origin}, in every unit and period. Its usage stays.</p>
</ConfirmButton>
