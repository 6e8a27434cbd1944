<!-- A dialog that sets a new budget, or changes the amount and the period of `budget`. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import Field from "../../parts/Field.svelte";
  import { FieldError } from "../../parts/Form.svelte";
  import FormDialog from "../../parts/FormDialog.svelte";
  import { clock, dayOf, dayStart, iso, monthStart } from "../../view/time.svelte";
  import { UNITS, editableOrigins, type Budget } from "./budget";

  const { budget, onchange }: { budget?: Budget; onchange: () => void } = $props();
  const SET = graphql(`
    mutation SetBudget($budget: NewBudget!) {
      setBudget(budget: $budget) {
        project
      }
    }
  `);
  const origins = $derived(editableOrigins());

  /** Returns the start of `day`, or the stored time if that is on the same day. */
  function timeOf(day: string, stored: string | null | undefined): string {
    return stored && dayOf(stored) === day ? stored : dayStart(day);
  }

  async function save(form: FormData): Promise<void> {
    const text = (name: string): string => String(form.get(name) ?? "").trim();
    if (text("until") && text("until") <= text("since"))
      throw new FieldError("until", "a budget must end after its first day");
    await ask(SET, {
      budget: {
        project: budget?.project ?? text("project"),
        origin: budget?.origin ?? (text("origin") || null),
        unit: budget?.unit ?? (text("unit") as Budget["unit"]),
        amount: Number(text("amount")),
        since: timeOf(text("since"), budget?.since),
        until: text("until") ? timeOf(text("until"), budget?.until) : null,
      },
    });
    onchange();
  }
</script>

<FormDialog
  title={budget ? `Change the budget of ${budget.project}` : "Set a budget"}
  shortTitle={budget && "Change"}
  {save}
>
  <div class="fields">
    {#if !budget}
      <Field label="Project or group" name="project" maxlength={200} required ifMissing="Enter the project's name." />
      <label class="field">
        Origin<select name="origin">
          {#if origins.length > 1}<option value="">By its jobs</option>{/if}
          {#each origins as origin (origin)}<option>{origin}</option>{/each}
        </select>
      </label>
    {/if}
    <Field
      label="Amount"
      name="amount"
      type="number"
      min="0"
      step="any"
      required
      ifMissing="Enter how much the project may use."
      value={budget?.amount}
    />
    <label class="field">
      Unit<select name="unit" disabled={budget !== undefined}>
        {#each Object.entries(UNITS) as [unit, name] (unit)}
          <option value={unit} selected={unit === budget?.unit}>{name}</option>
        {/each}
      </select>
    </label>
    <Field
      label="From"
      name="since"
      type="date"
      required
      ifMissing="Enter the first day."
      value={dayOf(budget?.since ?? iso(monthStart(0)))}
    />
    <Field label="Until (optional)" name="until" type="date" value={budget?.until ? dayOf(budget.until) : ""} />
  </div>
  <p class="fine">
    The day in “Until” is not included, and days are in {clock.zone}. This replaces the project's budgets in the same
    unit whose periods overlap with it. A budget stops no job.
  </p>
</FormDialog>

<style>
  .fields {
    display: grid;
    gap: 10px;
    grid-template-columns: repeat(2, minmax(0, 1fr));
    align-items: start;
  }
</style>
