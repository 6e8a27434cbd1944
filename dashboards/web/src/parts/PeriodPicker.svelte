<!-- Chooses a page's period: one of `ranges`, or any dates. -->
<script lang="ts">
  import { gateway } from "../api/client.svelte";
  import { changed, go, type Params } from "../view/route.svelte";
  import { clock, fromWallClock, period, seconds, wallClock, when, type Period, type Range } from "../view/time.svelte";
  import Choice from "./Choice.svelte";
  import Field from "./Field.svelte";
  import Form, { FieldError } from "./Form.svelte";

  interface Props {
    usual: Range;
    ranges: Range[];
    /** The period that the page shows, if that can differ from the URL's. */
    shown?: Period;
    /** Other URL parameters to change along with the period. */
    also?: Params;
  }
  const { usual, ranges, shown, also }: Props = $props();
  const LABELS: Record<Range, string> = {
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
  let popover = $state<HTMLElement>();
  /** The period when the form was opened, or null while it is closed. The advancing clock must not overwrite the fields. */
  let opened = $state.raw<Pick<Period, "since" | "until"> | null>(null);
  const { range, since, until } = $derived(shown ?? period(usual));
  /** A link from another page can bring a range that this page does not offer. */
  const offered = $derived((Object.keys(LABELS) as Range[]).filter((each) => each === range || ranges.includes(each)));
  const reached = (time: string | null | undefined): string | null =>
    time && (since === null || since < seconds(time)) ? when(time) : null;
  const jobsExpired = $derived(reached(gateway.freshness?.expiredBefore));
  const usageExpired = $derived(reached(gateway.freshness?.usageExpiredBefore));
  const inputValue = (time: number | null): string => (time === null ? "" : wallClock(time).slice(0, 16));

  async function apply(form: FormData): Promise<void> {
    const [since = null, until = null] = ["since", "until"].map((name) => fromWallClock(String(form.get(name))));
    if (since !== null && until !== null && since >= until) throw new FieldError("until", "“To” must be after “From”");
    if (since !== null && since > clock.now) throw new FieldError("since", "“From” must not be in the future");
    popover?.hidePopover();
    go(changed({ ...also, range: null, since, until }));
  }
</script>

<Choice
  label="Period"
  name="range"
  options={Object.fromEntries(offered.map((each) => [each, LABELS[each]]))}
  chosen={range}
  also={{ ...also, since: null, until: null }}
/>
<button popovertarget={id}>
  {range ? "Dates…" : `${since === null ? "Start" : when(since)} to ${until === null ? "now" : when(until)}`}
</button>
{#if jobsExpired}<span class="fine">
    Jobs before {jobsExpired} have expired.
    {usageExpired ? `Their usage before ${usageExpired} has expired too.` : "Their usage still counts."}
  </span>{/if}
<div
  {id}
  popover="auto"
  class="surface"
  bind:this={popover}
  onbeforetoggle={(event) => (opened = event.newState === "open" ? { since, until } : null)}
>
  {#if opened}
    <Form action="Show" save={apply}>
      <Field label="From" name="since" type="datetime-local" value={inputValue(opened.since)} />
      <Field label="To, or empty for now" name="until" type="datetime-local" value={inputValue(opened.until)} />
      {#snippet buttons()}<span class="fine">Times are in {clock.zone}.</span>{/snippet}
    </Form>
  {/if}
</div>

<style>
  [popover] {
    color: inherit;
    box-shadow: 0 8px 30px #0004;
  }
  [popover]::backdrop {
    background: #0003;
  }
</style>
