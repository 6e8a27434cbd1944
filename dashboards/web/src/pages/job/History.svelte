<!-- A job's attempts and holds. `explained` has the scheduler's reasons that the page already shows. -->
<script lang="ts">
  import Card from "../../parts/Card.svelte";
  import Logs from "../../parts/Logs.svelte";
  import StateTag from "../../parts/StateTag.svelte";
  import Table from "../../parts/Table.svelte";
  import { CODE, LASTED, SINCE } from "../../parts/hold-columns";
  import { attemptsLink } from "../../view/filter";
  import { bytes, duration, exit, percent, sentence } from "../../view/format";
  import { changed, pageOf } from "../../view/route.svelte";
  import { when } from "../../view/time.svelte";
  import type { Attempt } from "./queries";

  type Hold = Attempt["holds"][number];

  const { attempts, explained }: { attempts: Attempt[]; explained: (string | null)[] } = $props();
  const holds = $derived(attempts.flatMap(({ holds }) => holds));
  const hasOtherReasons = $derived(holds.length > 1 || holds.some(({ reason }) => !explained.includes(reason)));
  const hasLogLinks = $derived(attempts.some(({ logs }) => logs.some(({ url }) => url)));
</script>

{#snippet state(attempt: Attempt)}
  <StateTag state={attempt.state} stale={attempt.stale} />
  {#if attempt.estimated}<span class="pill" title="This attempt is inferred from the scheduler's counters.">
      estimated
    </span>{/if}
  {#if attempt.implausible}<span class="pill" title="A date or a value is impossible, so totals leave it out.">
      impossible values
    </span>{/if}
{/snippet}
{#snippet logs(attempt: Attempt)}<Logs logs={attempt.logs.filter(({ url }) => url)} />{/snippet}

<Card title="Attempts">
  <Table
    title="Attempts"
    name="attempts"
    rows={attempts}
    empty=""
    first={20}
    columns={[
      {
        label: "Retry",
        value: (row) => row.retry,
        href: ({ retry }) =>
          attempts.length > 1 ? changed({ retry, since: null, until: null, hosts: null }) : undefined,
      },
      { label: "State", value: (row) => row.state, cell: state },
      {
        label: "Exit code",
        value: (row) => (row.signal !== null && row.exitCode === null ? exit(row) : row.exitCode),
        text: exit,
      },
      { label: "Site", value: (row) => row.site, href: ({ site }) => (site ? pageOf("sites", site) : undefined) },
      {
        label: "Machine",
        value: (row) => row.host,
        href: ({ host, site }) => (host ? attemptsLink({ host, site }) : undefined),
      },
      { label: "Started", value: (row) => row.started, text: (row) => when(row.started) },
      { label: "Waited", value: (row) => row.waitSeconds, format: duration, exportAs: "Waited, seconds" },
      { label: "Wall time", value: (row) => row.wallSeconds, format: duration, exportAs: "Wall time, seconds" },
      { label: "CPU efficiency", value: (row) => row.cpuEfficiency, format: percent },
      { label: "Peak memory", value: (row) => row.memoryBytes, format: bytes, exportAs: "Peak memory, bytes" },
      ...(hasLogLinks ? [{ label: "Logs", value: (row: Attempt) => row.logs[0]?.location, cell: logs }] : []),
    ]}
  />
</Card>
{#if holds.length > 0}
  <Card title="Holds">
    <Table
      title="Holds"
      name="holds"
      rows={holds}
      empty=""
      columns={[
        SINCE,
        LASTED,
        CODE,
        ...(hasOtherReasons
          ? [
              { label: "Meaning", value: (hold: Hold) => sentence(hold.meaning) },
              { label: "The scheduler says", value: (hold: Hold) => hold.reason },
            ]
          : []),
      ]}
    />
  </Card>
{/if}
