<!-- The options of a period report, which apply to the page, the PDF and the CSV alike. They are kept in the URL. -->
<script lang="ts" module>
  import { ALL_GROUPINGS, MAX_GROUPINGS, groupingsIn, type Grouping } from "../view/groupings";
  import { changed, go, route } from "../view/route.svelte";

  /** Returns the fields that divide each month's usage, and whether the report names people. */
  export function periodOptions(): { by: Grouping[]; names: boolean } {
    const names = route.params.get("names") !== "none";
    const chosen: Grouping[] = route.params.has("monthly") ? groupingsIn("monthly") : ["site", "vo"];
    return { by: allowed(chosen, names).slice(0, MAX_GROUPINGS), names };
  }

  function allowed(groupings: Grouping[], withNames: boolean): Grouping[] {
    return groupings.filter((grouping) => withNames || grouping !== "user");
  }
</script>

<script lang="ts">
  import GroupingPicker from "../parts/GroupingPicker.svelte";

  const { by, names } = $derived(periodOptions());
</script>

<div class="row apart">
  <GroupingPicker
    label="Monthly table and CSV by"
    options={allowed(ALL_GROUPINGS, names)}
    chosen={by}
    max={MAX_GROUPINGS}
    href={(groupings) => changed({ monthly: groupings.length > 0 ? groupings : "none" })}
  />
  <label class="tick">
    <input type="checkbox" checked={!names} onchange={() => go(changed({ names: names ? "none" : null }))} />
    Leave out people's names
  </label>
</div>
