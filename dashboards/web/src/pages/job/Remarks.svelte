<!-- A job's tags, notes and share links. -->
<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import { session } from "../../api/session.svelte";
  import ConfirmButton from "../../parts/ConfirmButton.svelte";
  import Field from "../../parts/Field.svelte";
  import FormDialog from "../../parts/FormDialog.svelte";
  import { jobsLink } from "../../view/filter";
  import { DAY, clock, iso, when } from "../../view/time.svelte";

  const { job }: { job: string } = $props();
  const REMARKS = graphql(`
    query Remarks($job: String!) {
      job(id: $job) {
        remarks {
          id
          kind
          text
          shared
          author
          at
          removable
        }
        shareLinks {
          id
          author
          expires
        }
      }
    }
  `);
  const ADD = graphql(`
    mutation AddRemark($job: String!, $remark: NewRemark!) {
      addRemark(job: $job, remark: $remark) {
        id
      }
    }
  `);
  const REMOVE = graphql(`
    mutation RemoveRemark($job: String!, $id: String!) {
      removeRemark(job: $job, id: $id)
    }
  `);
  const SHARE = graphql(`
    mutation ShareJob($job: String!, $expires: Time!) {
      shareJob(job: $job, expires: $expires) {
        id
        path
      }
    }
  `);
  const REVOKE = graphql(`
    mutation RevokeLink($id: String!) {
      revokeShareLink(id: $id)
    }
  `);

  const result = live(REMARKS, () => ({ job }), 30);
  const { remarks, shareLinks } = $derived(result.data?.job ?? { remarks: [], shareLinks: [] });
  let made = $state<{ id: string; path: string } | null>(null);

  async function add(kind: "tag" | "note", form: FormData): Promise<void> {
    await ask(ADD, { job, remark: { kind, text: String(form.get("text")), shared: form.has("shared") } });
    result.round++;
  }

  async function share(form: FormData): Promise<void> {
    made = (await ask(SHARE, { job, expires: iso(clock.now + Number(form.get("days")) * DAY) })).shareJob;
    result.round++;
  }

  async function remove(id: string): Promise<void> {
    await ask(REMOVE, { job, id });
    result.round++;
  }

  async function revoke(id: string): Promise<void> {
    await ask(REVOKE, { id });
    result.round++;
  }
</script>

{#snippet audience()}<label class="tick">
    <input type="checkbox" name="shared" /> Show it to everyone who can see the job
  </label>{/snippet}

<div class="stack tight" role="group" aria-label="Tags, notes and links">
  <div class="row">
    {#each remarks.filter(({ kind }) => kind === "tag") as { id, text, shared, author, removable } (id)}
      <span class="pill" title="By {author}">
        <a href={jobsLink({ tag: text })}>{text}</a>{shared ? "" : " (private)"}
        {#if removable}<ConfirmButton title="Remove the tag {text}" shortTitle="×" confirm={() => remove(id)}>
            <p>The tag will be removed from this job.</p>
          </ConfirmButton>{/if}
      </span>
    {/each}
    {#if session.me?.mayWrite}
      <FormDialog title="Add a tag" save={(form) => add("tag", form)}>
        <Field label="Tag" name="text" required maxlength={60} ifMissing="Enter a tag." />
        {@render audience()}
      </FormDialog>
      <FormDialog title="Add a note" save={(form) => add("note", form)}>
        <label class="field">Note<textarea name="text" required maxlength="2000" rows="4"></textarea></label>
        {@render audience()}
      </FormDialog>
      <FormDialog title="Share" action="Make the link" save={share}>
        <p>
          Anyone with the link can see this job's report, but not its script, tags or notes. The link stops working
          early if the certificate or token that you signed in with expires or is revoked.
        </p>
        <Field
          label="Days until it expires"
          name="days"
          type="number"
          min="1"
          max="90"
          value="7"
          required
          ifMissing="Enter a number of days, from 1 to 90."
        />
      </FormDialog>
    {/if}
  </div>
  {#each remarks.filter(({ kind }) => kind === "note") as { id, text, shared, author, at, removable } (id)}
    <div class="note">
      <p class="words">{text}</p>
      <span class="fine">{author}, {when(at)}{shared ? "" : ", private"}</span>
      {#if removable}<ConfirmButton title="Remove the note" confirm={() => remove(id)}>
          <p class="note words">{text}</p>
          <p>A removed note cannot be restored.</p>
        </ConfirmButton>{/if}
    </div>
  {/each}
  {#each shareLinks as { id, author, expires } (id)}
    <div class="row fine">
      Shared by {author} until {when(expires)}
      {#if session.me?.mayWrite}<ConfirmButton title="Revoke the link" action="Revoke" confirm={() => revoke(id)}>
          <p>The link will stop working for everyone who has it.</p>
        </ConfirmButton>{/if}
    </div>
    {#if made?.id === id}
      <label class="field">
        Copy the link now: it is not shown again<input
          readonly
          value={location.origin + made.path}
          onfocus={(event) => event.currentTarget.select()}
        />
      </label>
    {/if}
  {/each}
</div>

<style>
  .words {
    white-space: pre-line;
  }
  .pill {
    white-space: normal;
    overflow-wrap: anywhere;
  }
</style>
