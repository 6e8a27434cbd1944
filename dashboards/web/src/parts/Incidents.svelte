<!-- A list of incidents. If `onchange` is given, users who may edit an incident get the controls to do so. -->
<script lang="ts">
  import { ask, messageOf } from "../api/client.svelte";
  import type { Incident } from "../api/fragments";
  import { graphql } from "../api/graphql";
  import { pageOf } from "../view/route.svelte";
  import { when } from "../view/time.svelte";
  import FormDialog from "./FormDialog.svelte";

  const { incidents, lead, onchange }: { incidents: Incident[]; lead?: string; onchange?: () => void } = $props();
  const ANNOTATE = graphql(`
    mutation Annotate($id: String!, $text: String!) {
      annotateIncident(id: $id, text: $text) {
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
  let problem = $state<string | null>(null);
  let showsAll = $state(false);
  const fail = (error: unknown): string => (problem = messageOf(error));
</script>

{#if incidents.length > 0}
  <ul class="stack tight" aria-label="Incidents">
    {#each showsAll ? incidents : incidents.slice(0, FIRST) as { id, kind, place, title, evidence, since, until, silenced, notes, editable } (id)}
      <li class={["note row apart prose", { bad: !until && !silenced }]}>
        <div>
          <strong>
            {lead ?? ""}
            {#if kind === "site" || kind === "node"}<a href={pageOf("sites", place)}>{title}</a>{:else}{title}{/if}.
          </strong>
          {evidence}
          <span class="quiet">
            {until ? `${when(since)} to ${when(until)}` : `Since ${when(since)}`}{silenced ? ", silenced" : ""}
          </span>
          {#each notes as note, index (index)}<p>
              <span class="quiet">Note of {when(note.at)}:</span>
              {note.text}
            </p>{/each}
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
            {#if !until}<button onclick={() => ask(SILENCE, { id, silenced: !silenced }).then(onchange, fail)}>
                {silenced ? "Unsilence" : "Silence"}
              </button>{/if}
          </div>
        {/if}
      </li>
    {/each}
  </ul>
  {#if incidents.length > FIRST && !showsAll}<div>
      <button class="small" onclick={() => (showsAll = true)}>Show all {incidents.length} incidents</button>
    </div>{/if}
{/if}
{#if problem}<p class="note bad" role="alert">{problem}</p>{/if}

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
