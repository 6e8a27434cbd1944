<script lang="ts">
  import { ask, messageOf } from "../api/client.svelte";
  import { graphql } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import Heading from "../parts/Heading.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import { sentence } from "../view/format";
  import { when } from "../view/time.svelte";

  const MINE = graphql(`
    query Notifications {
      notifications {
        mail
        subscriptions {
          own
          address
          events
          sites
          confirmed
          expires
          problem
        }
      }
    }
  `);
  const SUBSCRIBE = graphql(`
    mutation Subscribe($wanted: NewSubscription!) {
      subscribe(subscription: $wanted) {
        id
      }
    }
  `);
  const CONFIRM = graphql(`
    mutation Confirm($code: String!) {
      confirmSubscription(code: $code) {
        id
      }
    }
  `);
  const UNSUBSCRIBE = graphql(`
    mutation Unsubscribe {
      unsubscribe
    }
  `);
  const EVENTS = [
    ["finished", "A task of mine has finished"],
    ["failing", "A task of mine is failing early"],
    ["held", "Jobs of mine are held"],
    ["incident", "An incident has opened or closed"],
    ["budget", "A project of mine has used 80% of its budget, or all of it"],
    ["digest", "Once a week, what my jobs wasted"],
  ] as const;

  const result = live(MINE, () => ({}), 600);
  const own = $derived(result.data?.notifications.subscriptions.find((subscription) => subscription.own));
  let problem = $state<string | null>(null);

  function act(work: Promise<unknown>): void {
    work.then(
      () => ([problem] = [null, result.round++]),
      (error: unknown) => (problem = messageOf(error)),
    );
  }

  function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    if (form.has("code")) return act(ask(CONFIRM, { code: String(form.get("code")) }));
    const [events, sites] = [
      EVENTS.map(([name]) => name).filter((name) => form.has(name)),
      String(form.get("sites"))
        .split(/[\s,]+/)
        .filter(Boolean),
    ];
    act(ask(SUBSCRIBE, { wanted: { address: String(form.get("address")), events, sites } }));
  }
</script>

<Heading title="Notifications" />
<Loaded {result} height={200}>
  {#snippet children({ notifications })}
    {#if !notifications.mail}
      <p class="surface">
        This gateway sends no mail. Its admin can turn that on, under <code>[notify.mail]</code> in its settings.
      </p>
    {:else}
      {#if own?.problem}<p class="note bad">{sentence(own.problem)}.</p>{/if}
      {#if own?.confirmed}
        <p class="note" role="status">Mail goes to {own.address}, until {when(own.expires)}.</p>
      {:else if own}
        <form class="surface stack" onsubmit={submit}>
          <label class="field">
            The code that was sent to {own.address}<input name="code" required autocomplete="one-time-code" />
          </label>
          <div><button class="primary">Confirm</button></div>
        </form>
      {/if}
      <form class="surface stack" onsubmit={submit}>
        <label class="field">
          Mail address<input name="address" type="email" required value={own?.address ?? ""} />
        </label>
        {#each EVENTS as [name, words] (name)}<label class="tick">
            <input type="checkbox" {name} checked={own?.events.includes(name) ?? true} />{words}
          </label>{/each}
        <label class="field">
          Incidents at these sites, or empty for those where I have jobs<input
            name="sites"
            value={own?.sites.join(", ") ?? ""}
          />
        </label>
        <div class="row">
          <button class="primary">{own ? "Save" : "Subscribe"}</button>
          {#if own}<button type="button" onclick={() => act(ask(UNSUBSCRIBE, {}))}>Unsubscribe</button>{/if}
        </div>
      </form>
      {#if problem}<p class="note bad" role="alert">{sentence(problem)}.</p>{/if}
    {/if}
  {/snippet}
</Loaded>

<style>
  form {
    max-width: 560px;
  }
</style>
