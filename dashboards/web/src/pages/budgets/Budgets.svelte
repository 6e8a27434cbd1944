<!-- The budgets that the user may see. Shows nothing if there are none and the user may set none. -->
<script lang="ts">
  import { live } from "../../api/live.svelte";
  import { session } from "../../api/session.svelte";
  import Bar from "../../charts/Bar.svelte";
  import Card from "../../parts/Card.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import type { Column } from "../../parts/column";
  import { UNKNOWN, amount, percent } from "../../view/format";
  import { colour } from "../../view/states";
  import { clock, dayOf, seconds } from "../../view/time.svelte";
  import RemoveBudgets from "./RemoveBudgets.svelte";
  import SetBudget from "./SetBudget.svelte";
  import { BUDGETS, UNITS, editableOrigins, type Budget } from "./budget";

  const { projects }: { projects?: string[] | null } = $props();
  /** The share of a budget at which the gateway notifies the project. */
  const WARNING_SHARE = 0.8;
  const UNBILLED: Column<Budget> = {
    label: "Core-hours without billing",
    value: (budget) => (budget.unit === "billingHours" ? budget.unbilledCoreHours : null),
    format: amount,
  };

  const usedShare = (budget: Budget): number => budget.used / budget.amount;
  const result = live(BUDGETS, () => ({ projects }), 60);
  const budgets = $derived(result.data?.budgets.toSorted((a, b) => usedShare(b) - usedShare(a)) ?? []);
  const maySet = $derived(editableOrigins().length > 0);
  const onchange = (): void => void result.round++;

  function forecast({ left, runsOut, since, usedPerDay }: Budget): string {
    if (left <= 0) return "used up";
    if (runsOut !== null) return dayOf(runsOut);
    if (seconds(since) > clock.now) return "not started";
    return usedPerDay === null ? UNKNOWN : "not at this rate";
  }

  function level(budget: Budget): readonly [string, string, string] | undefined {
    if (budget.left <= 0) return ["bad", "!!", "used up"];
    return usedShare(budget) >= WARNING_SHARE ? ["warn", "!", "nearly used up"] : undefined;
  }
</script>

{#snippet bar(budget: Budget)}
  <Bar
    whole={Math.max(budget.amount, budget.used)}
    parts={[
      { label: "used", value: budget.used, colour: colour(budget.left > 0 ? "running" : "failed") },
      { label: "left", value: budget.left, colour: colour("other") },
    ]}
  />
{/snippet}
{#snippet actions(budget: Budget)}
  <!-- If the rows move, an open dialog must close instead of passing to another budget. -->
  {#key JSON.stringify([budget.origin, budget.project, budget.unit, budget.since])}
    {#if session.mayEdit(budget.origin)}<SetBudget {budget} {onchange} /><RemoveBudgets {budget} {onchange} />{/if}
  {/key}
{/snippet}

{#if budgets.length > 0 || maySet || result.error !== null}
  <Card
    title="Budgets"
    note="Everyone's jobs in each budget's own period. The forecast uses the rate of the last 14 days."
  >
    {#snippet tools()}{#if maySet}<SetBudget {onchange} />{/if}{/snippet}
    <Loaded {result} height={20}>
      <Table
        title="Budgets"
        name="budgets"
        rows={budgets}
        first={5}
        empty={projects ? "No budget is set for this choice of projects." : "No project that you may see has a budget."}
        columns={[
          { label: "Project", value: (budget) => budget.project },
          { label: "Share used", value: usedShare, format: percent, level },
          { label: "Runs out", value: forecast },
          { label: "Used and left", value: usedShare, cell: bar, exportAs: null, isNarrow: true },
          { label: "Used", value: (budget) => budget.used, format: amount },
          { label: "Left", value: (budget) => budget.left, format: amount },
          { label: "Budget", value: (budget) => budget.amount, format: amount },
          { label: "Unit", value: (budget) => UNITS[budget.unit] },
          ...(budgets.some((budget) => budget.unbilledCoreHours > 0) ? [UNBILLED] : []),
          { label: "From", value: (budget) => dayOf(budget.since) },
          { label: "Until", value: (budget) => budget.until && dayOf(budget.until) },
          { label: "Origin", value: (budget) => budget.origin },
          ...(maySet ? [{ label: "Edit", value: () => null, cell: actions, exportAs: null, isNarrow: true }] : []),
        ]}
      />
    </Loaded>
  </Card>
{/if}
