<script lang="ts">
  import { ask, messageOf } from "../api/client.svelte";
  import { graphql, type VariablesOf } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import ActionButton from "../parts/ActionButton.svelte";
  import ConfirmButton from "../parts/ConfirmButton.svelte";
  import Field from "../parts/Field.svelte";
  import Form, { FieldError } from "../parts/Form.svelte";
  import Heading from "../parts/Heading.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import Problem from "../parts/Problem.svelte";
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
          pendingAddress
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
    ["finished", "One of my tasks has finished"],
    ["failing", "One of my tasks is failing early"],
    ["held", "Some of my jobs are held"],
    ["incident", "An incident has opened or closed"],
    ["budget", "One of my projects has used 80 % of its budget, or all of it"],
    ["digest", "Once a week: a summary of what my jobs wasted"],
  ] as const;

  const result = live(MINE, () => ({}), 600);
  const own = $derived(result.data?.notifications.subscriptions.find((subscription) => subscription.own));
  const unconfirmed = $derived(own?.confirmed ? own.pendingAddress : own?.address);
  // These are derived, so that a poll with the same response does not reset what is being typed.
  const shownAddress = $derived(unconfirmed ?? own?.address ?? "");
  const shownSites = $derived(own?.sites.join(", ") ?? "");
  let isSaved = $state(false);

  async function subscribe(wanted: VariablesOf<typeof SUBSCRIBE>["wanted"]): Promise<void> {
    await ask(SUBSCRIBE, { wanted });
    result.round++;
  }

  async function save(form: FormData): Promise<void> {
    isSaved = false;
    const events = EVENTS.map(([name]) => name).filter((name) => form.has(name));
    if (events.length === 0) throw new Error("tick at least one event");
    const sites = String(form.get("sites"))
      .split(/[\s,]+/)
      .filter(Boolean);
    try {
      await subscribe({ address: String(form.get("address")), events, sites });
    } catch (error) {
      const problem = messageOf(error);
      throw /address|code/.test(problem) ? new FieldError("address", problem) : error;
    }
    isSaved = true;
  }

  async function confirm(form: FormData): Promise<void> {
    try {
      await ask(CONFIRM, { code: String(form.get("code")) });
    } catch (error) {
      throw new FieldError("code", messageOf(error));
    }
    result.round++;
  }

  async function unsubscribe(): Promise<void> {
    await ask(UNSUBSCRIBE, {});
    isSaved = false;
    result.round++;
  }
</script>

<Heading title="Notifications" />
<Loaded {result} height={200}>
  {#snippet children({ notifications })}
    {#if !notifications.mail}
      <p class="surface">
        This gateway does not send mail. An admin can turn mail on with <code>[notify.mail]</code> in its settings.
      </p>
    {:else}
      <div class="stack narrow">
        <Problem problem={own?.problem} />
        {#if own?.confirmed}
          <p class="note" role="status">
            Mail goes to {own.address}. The subscription lasts until {when(own.expires)}.
          </p>
        {/if}
        {#if unconfirmed}
          <div class="surface">
            <Form action="Confirm" save={confirm}>
              <Field
                label="The code that was sent to {unconfirmed}"
                name="code"
                autocomplete="one-time-code"
                required
                ifMissing="Enter the code from the mail."
              />
              {#snippet buttons()}
                {#if own?.confirmed}
                  {const { address, events, sites } = $derived(own)}
                  <ActionButton act={() => subscribe({ address, events, sites })}>Keep {address}</ActionButton>
                {/if}
              {/snippet}
            </Form>
          </div>
        {/if}
        <div class="surface">
          <Form action={own ? "Save" : "Subscribe"} {save}>
            <Field
              label="Mail address"
              name="address"
              type="email"
              value={shownAddress}
              required
              ifMissing="Enter your mail address."
            />
            {#each EVENTS as [name, words] (name)}<label class="tick">
                <input type="checkbox" {name} checked={own?.events.includes(name) ?? true} />{words}
              </label>{/each}
            <Field
              label="Sites for incidents. Leave empty for the sites where I have jobs"
              name="sites"
              value={shownSites}
            />
            {#snippet buttons()}{#if isSaved}<span class="quiet" role="status">Saved.</span>{/if}{/snippet}
          </Form>
        </div>
        {#if own}
          <div>
            <ConfirmButton title="Unsubscribe" action="Unsubscribe" confirm={unsubscribe}>
              <p>No more mail will be sent to {own.address}.</p>
            </ConfirmButton>
          </div>
        {/if}
      </div>
    {/if}
  {/snippet}
</Loaded>

<style>
  .narrow {
    max-width: 560px;
  }
</style>
