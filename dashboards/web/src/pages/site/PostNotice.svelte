<!-- A form that posts a notice. Without `site`, the notice applies to all sites. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import Field from "../../parts/Field.svelte";
  import { FieldError } from "../../parts/Form.svelte";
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
    const [since = null, until = null] = ["since", "until"].map((name) => fromWallClock(String(form.get(name))));
    if (until !== null && until <= (since ?? clock.now))
      throw new FieldError("until", "the end must be after the start");
    await ask(POST, {
      notice: {
        site,
        kind: form.get("kind") === "downtime" ? "downtime" : "announcement",
        text: String(form.get("text")),
        since: iso(since),
        until: iso(until),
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
  <div class="row" style:align-items="start">
    <Field label="From, or empty for now" name="since" type="datetime-local" />
    <Field label="Until, or empty for no end" name="until" type="datetime-local" />
  </div>
  <p class="fine">Times are in {clock.zone}. Everyone who can sign in sees the notice.</p>
</FormDialog>
