<script lang="ts">
  import { gateway } from "../api/client.svelte";
  import { changed, go } from "../view/route.svelte";
  import { clock, fromWallClock, period, seconds, wallClock, when, type Range } from "../view/time.svelte";
  import Choice from "./Choice.svelte";

  const { usual, ranges }: { usual: Range; ranges: Range[] } = $props();
  const WORDS: Record<Range, string> = {
    "1h": "Hour",
    "6h": "6 h",
    "24h": "24 h",
    "7d": "7 days",
    "30d": "30 days",
    "90d": "90 days",
    "1y": "Year",
    all: "All",
  };
  const id = $props.id();
  const { range, since, until } = $derived(period(usual));
  const reached = (time: string | null | undefined): string | null =>
    time && (since === null || since < seconds(time)) ? when(time) : null;
  const [jobs, usage] = $derived([
    reached(gateway.freshness?.expiredBefore),
    reached(gateway.freshness?.usageExpiredBefore),
  ]);

  function apply(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const [since, until] = ["since", "until"].map((name) => fromWallClock(String(form.get(name))));
    event.currentTarget.hidePopover();
    go(changed({ range: null, since, until }));
  }
</script>

<Choice
  label="Period"
  name="range"
  options={Object.fromEntries(ranges.map((each) => [each, WORDS[each]]))}
  chosen={range}
  also={{ since: null, until: null }}
/>
<button popovertarget={id}>
  {range ? "Dates…" : `${since === null ? "Start" : when(since)} to ${until === null ? "now" : when(until)}`}
</button>
{#if jobs}<span class="fine">
    Jobs before {jobs} have expired, {usage ? `and their hours before ${usage}` : "but for their hours"}.
  </span>{/if}
<form {id} popover="auto" class="surface" onsubmit={apply}>
  <div class="stack">
    <label class="field">
      From<input name="since" type="datetime-local" value={since === null ? "" : wallClock(since).slice(0, 16)} />
    </label>
    <label class="field">
      To, or empty for now<input
        name="until"
        type="datetime-local"
        value={until === null ? "" : wallClock(until).slice(0, 16)}
      />
    </label>
    <div class="row apart"><span class="fine">{clock.zone}</span><button class="primary">Show</button></div>
  </div>
</form>

<style>
  form {
    color: inherit;
    box-shadow: 0 8px 30px #0004;
  }
  form::backdrop {
    background: #0003;
  }
</style>
