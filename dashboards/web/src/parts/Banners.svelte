<!-- Banners that warn when the data is simulated, stale or incomplete, or is shown as another account. -->
<script lang="ts">
  import { gateway } from "../api/client.svelte";
  import { session } from "../api/session.svelte";
  import { counted, roughly } from "../view/format";
  import { link, ownLink, viewedAccount } from "../view/route.svelte";
  import { clock, seconds, when } from "../view/time.svelte";

  const stale = $derived(gateway.freshness?.sources.filter((source) => source.stale) ?? []);
  const silent = $derived(
    stale
      .filter(({ live }) => live)
      .map(({ origin, asOf }) => (asOf ? `${origin} for ${roughly(clock.now - seconds(asOf))}` : `${origin} yet`)),
  );
  const recorded = $derived(stale.filter(({ live }) => !live));
</script>

<aside aria-label="About the data">
  {#if session.ways?.simulation}
    <div class="demo">
      <strong>Simulated data.</strong> <span class="roomy">None of these jobs, sites or people are real.</span>
      {#if session.me}
        <button class="small" popovertarget="stories">Things to find…</button>
        <ul id="stories" popover="auto" class="surface">
          {#each session.ways.simulation.guide ?? [] as { title, page } (page)}
            <li>
              <a href={ownLink(page)} onclick={(event) => event.currentTarget.closest("ul")?.hidePopover()}>{title}</a>
            </li>
          {/each}
        </ul>
      {/if}
    </div>
  {/if}
  <div role="status">
    {#if viewedAccount}<p>
        <strong>This is what {viewedAccount.user} at {viewedAccount.origin} sees</strong> as a plain user of that
        account. <a href={link("/users", { as: null, at: null })}>Back to your own view</a>
      </p>{/if}
    {#if gateway.awaySince !== null}<p class="bad">
        <strong>The gateway has not responded since {when(gateway.awaySince)}.</strong> What you see may be out of date.
      </p>{/if}
    {#if gateway.freshness?.complete === false}<p>
        <strong>Older jobs are still being loaded,</strong> so totals may be too low.
      </p>{/if}
    {#if gateway.freshness?.damagedRecords}<p>
        <strong>{counted(gateway.freshness.damagedRecords, "stored record")} cannot be read,</strong> so jobs may be
        missing. An admin clears them with <code>gridscope check</code>.
      </p>{/if}
    {#if silent.length > 0}
      <p>
        <strong>Stale:</strong> no data from {silent.slice(0, 3).join(", ")}{silent.length > 3
          ? ` and ${counted(silent.length - 3, "other")}`
          : ""}. <span class="roomy">The states of unfinished jobs there may be out of date.</span>
      </p>
    {/if}
    {#if recorded.length > 0}
      <p>
        <strong>Stale:</strong>
        the data for {recorded.length === 1 ? recorded[0]?.origin : counted(recorded.length, "scheduler")} comes from imported
        files, and ends at {when(
          recorded
            .map(({ asOf }) => asOf ?? "")
            .sort()
            .at(-1) || null,
        )}.
      </p>
    {/if}
  </div>
</aside>

<style>
  aside,
  [role="status"] {
    display: flex;
    flex-wrap: wrap;
    font-size: 0.9rem;
  }
  [role="status"] {
    flex: 1 1 auto;
  }
  [role="status"]:not(:has(p)) {
    flex: 0;
  }
  .demo,
  p {
    flex: 1 1 auto;
    padding: 3px 20px;
    align-content: center;
    min-height: 32px;
    background: var(--warn-tint);
  }
  .demo {
    background: var(--info-tint);
  }
  .bad {
    background: var(--bad-tint);
  }
  strong {
    font-weight: 600;
  }
  .demo > button {
    color: var(--link);
    font-size: inherit;
  }
  ul {
    color: inherit;
    padding: 8px;
    box-shadow: 0 8px 30px #0004;
    font-size: 1rem;
  }
  ul::backdrop {
    background: #0003;
  }
  ul a {
    display: block;
    padding: 7px 12px;
  }
</style>
