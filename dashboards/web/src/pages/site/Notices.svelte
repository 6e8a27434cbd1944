<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import type { Notice } from "../../api/fragments";
  import { graphql } from "../../api/graphql";
  import ConfirmButton from "../../parts/ConfirmButton.svelte";
  import { pageOf } from "../../view/route.svelte";
  import { clock, seconds, when } from "../../view/time.svelte";

  interface Props {
    notices: Notice[];
    mayRemove: (notice: Notice) => boolean;
    onchange: () => void;
  }
  const { notices, mayRemove, onchange }: Props = $props();
  const REMOVE = graphql(`
    mutation RemoveNotice($id: String!) {
      removeNotice(id: $id)
    }
  `);

  function kind({ kind, since, until }: Notice): string {
    if (kind === "announcement") return "Announcement";
    return seconds(since) > clock.now
      ? "Planned downtime"
      : until && seconds(until) < clock.now
        ? "Past downtime"
        : "Down now";
  }
</script>

{#if notices.length > 0}
  <ul class="stack tight" aria-label="Notices">
    {#each notices as notice (notice.id)}
      <li class={["note row apart prose", { warn: kind(notice) === "Down now" }]}>
        <span>
          <strong>{kind(notice)}</strong>{#if notice.site}&nbsp;at <a href={pageOf("sites", notice.site)}>
              {notice.site}
            </a>{/if}:
          {notice.text}
          <span class="quiet">
            {notice.until ? `${when(notice.since)} to ${when(notice.until)}` : `From ${when(notice.since)}`}
          </span>
        </span>
        {#if mayRemove(notice)}
          <ConfirmButton title="Remove the notice" confirm={() => ask(REMOVE, { id: notice.id }).then(onchange)}>
            <p>This removes the notice “{notice.text}” for everyone. It cannot be undone.</p>
          </ConfirmButton>
        {/if}
      </li>
    {/each}
  </ul>
{/if}

<style>
  li {
    flex-wrap: nowrap;
    padding: 5px 12px;
  }
  strong {
    font-weight: 600;
  }
  li > :global(button) {
    flex: none;
  }
</style>
