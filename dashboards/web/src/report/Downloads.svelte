<script lang="ts">
  import ActionButton from "../parts/ActionButton.svelte";
  import { saveReport, type Form } from "./content";

  interface Props {
    title: string;
    fetch: (form: Form) => Promise<string | undefined>;
    /** The text of the CSV button. */
    csv?: string;
  }
  const { title, fetch, csv = "CSV" }: Props = $props();

  async function save(form: Form): Promise<void> {
    const content = await fetch(form);
    if (content === undefined) throw new Error("the report is no longer available");
    saveReport(title, form, content);
  }
</script>

<ActionButton act={() => save("pdf")}>PDF</ActionButton>
<ActionButton act={() => save("csv")}>{csv}</ActionButton>
