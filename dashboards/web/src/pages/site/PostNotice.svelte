<!-- A form that posts a notice. Without `site`, the notice applies to all sites. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import FormDialog from "../../parts/FormDialog.svelte";
  import { clock, fromWallClock, iso } from "../../view/time.svelte";

  const { site, onchange }: { site?: string; onchange: () => void } = $props();
  const POST = graphql(`
    mutation PostNotice($notice: NewNotice!) {
      postNotice(notice: $notice) {
        id
      }
    }
  `);

  async function save(form: FormData): Promise<void> {
    const [since, until] = ["since", "until"].map((name) => iso(fromWallClock(String(form.get(name)))));
    await ask(POST, {
      notice: {
        site,
        kind: form.get("kind") === "downtime" ? "downtime" : "announcement",
        text: String(form.get("text")),
        since,
        until,
      },
    });
    onchange();
  }
</script>

<FormDialog title={site ? "Post a notice" : "Post a notice to all"} {save}>
  <label class="field">
    Kind<select name="kind">
      <option value="announcement">Announcement</option><option value="downtime">Downtime</option>
    </select>
  </label>
  <label class="field">Text<textarea name="text" required maxlength="1000" rows="3"></textarea></label>
  <div class="row">
    <label class="field">From, or empty for now<input name="since" type="datetime-local" /></label>
    <label class="field">Until, or empty for no end<input name="until" type="datetime-local" /></label>
  </div>
  <p class="fine">Times are in {clock.zone}. Everyone who can sign in sees the notice.</p>
</FormDialog>
