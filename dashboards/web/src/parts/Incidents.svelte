<!-- A list of incidents. If `onchange` is given, users who may edit an incident get the controls to do so. -->
<script lang="ts">
  import { ask } from "../api/client.svelte";
  import type { Incident } from "../api/fragments";
  import { graphql } from "../api/graphql";
  import { pageOf, type Params } from "../view/route.svelte";
  import { HOUR, seconds, when } from "../view/time.svelte";
  import ActionButton from "./ActionButton.svelte";
  import ConfirmButton from "./ConfirmButton.svelte";
  import FormDialog from "./FormDialog.svelte";

  const { incidents, lead, onchange }: { incidents: Incident[]; lead?: string; onchange?: () => void } = $props();
  const ANNOTATE = graphql(`
    mutation Annotate($id: String!, $text: String!) {
      annotateIncident(id: $id, text: $text) {
        id
      }
    }
  `);
  const REMOVE_NOTE = graphql(`
    mutation RemoveIncidentNote($id: String!, $note: String!) {
      removeIncidentNote(id: $id, note: $note) {
        id
      }
    }
  `);
  const SILENCE = graphql(`
    mutation Silence($id: String!, $silenced: Boolean!) {
      silenceIncident(id: $id, silenced: $silenced) {
        id
      }
    }
  `);
  const FIRST = 5;
  let showsAll = $state(false);

  /** Returns a closed incident's period with a margin, which shows the site before and after the incident. */
  function around(since: string, until: string): Params {
    return { since: seconds(since) - HOUR, until: seconds(until) + HOUR };
  }
</script>

{#if incidents.length > 0}
  <ul class="stack tight" aria-label="Incidents">
    {#each showsAll ? incidents : incidents.slice(0, FIRST) as { id, kind, place, title, evidence, since, until, silenced, notes, editable } (id)}
      <li class={["note row apart prose", { bad: !until && !silenced }]}>
        <div>
          <strong>
            {lead ?? ""}
            {#if kind === "site" || kind === "node"}<a href={pageOf("sites", place, until ? around(since, until) : {})}>
                {title}
              </a>{:else}{title}{/if}.
          </strong>
          {until ? "Closed. At the last check:" : ""}
          {evidence}
          <span class="quiet">
            {until ? `${when(since)} to ${when(until)}` : `Since ${when(since)}`}{silenced ? ", silenced" : ""}
          </span>
          {#each notes as note, index (`${note.id} ${index}`)}
            <div>
              <span class="quiet">Note of {when(note.at)}:</span>
              {note.text}
              {#if editable && onchange}
                <ConfirmButton
                  title="Remove the note"
                  confirm={() => ask(REMOVE_NOTE, { id, note: note.id }).then(onchange)}
                >
                  <p>This removes the note “{note.text}” for everyone. It cannot be undone.</p>
                </ConfirmButton>
              {/if}
            </div>
          {/each}
        </div>
        {#if editable && onchange}
          <div class="row tools">
            <FormDialog
              title="Add a note"
              save={(form) => ask(ANNOTATE, { id, text: String(form.get("text")) }).then(onchange)}
            >
              <label class="field">Text<textarea name="text" required maxlength="1000" rows="3"></textarea></label>
              <p class="fine">Everyone who can sign in sees the note.</p>
            </FormDialog>
            {#if !until}<ActionButton act={() => ask(SILENCE, { id, silenced: !silenced }).then(onchange)}>
                {silenced ? "Unsilence" : "Silence"}
              </ActionButton>{/if}
          </div>
        {/if}
      </li>
    {/each}
  </ul>
  {#if incidents.length > FIRST && !showsAll}<div>
      <button class="small" onclick={() => (showsAll = true)}>Show all {incidents.length} incidents</button>
    </div>{/if}
{/if}

<style>
  li {
    padding: 5px 12px;
  }
  li > div:first-child {
    flex: 1 1 22rem;
    min-width: 0;
    overflow-wrap: anywhere;
  }
  strong {
    font-weight: 600;
  }
  .tools > :global(button) {
    min-height: 26px;
    padding: 1px 9px;
    font-size: 0.9rem;
  }
</style>
