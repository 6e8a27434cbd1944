<!-- The status of these origins' agents, for their admins. -->
<script lang="ts">
  import { graphql, type ResultOf } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import Table from "../../parts/Table.svelte";
  import { count, duration } from "../../view/format";
  import { when } from "../../view/time.svelte";

  const { origins }: { origins: string[] } = $props();
  const AGENTS = graphql(`
    {
      agents {
        origin
        state
        host
        version
        lastHeard
        lagSeconds
        spoolRecords
        clockSkewSeconds
        problems
      }
    }
  `);
  const result = live(AGENTS, () => ({}));
  const rows = $derived(result.data?.agents.filter(({ origin }) => origins.includes(origin)) ?? []);
</script>

{#snippet state({ state }: ResultOf<typeof AGENTS>["agents"][number])}
  <span class="pill {{ ok: 'good', behind: 'warn', troubled: 'warn', silent: 'bad' }[state]}">{state}</span>
{/snippet}

{#if rows.length > 0}
  <Card title="Agents">
    <Table
      title="Agents"
      name="agents"
      {rows}
      empty=""
      columns={[
        { label: "Origin", value: (agent) => agent.origin },
        { label: "State", value: (agent) => agent.state, cell: state },
        { label: "Host", value: (agent) => agent.host },
        { label: "Version", value: (agent) => agent.version },
        { label: "Last report", value: (agent) => agent.lastHeard, text: (agent) => when(agent.lastHeard) },
        { label: "Lag", value: (agent) => agent.lagSeconds, format: duration, exportAs: "Lag, seconds" },
        { label: "Spooled", value: (agent) => agent.spoolRecords, format: count },
        { label: "Clock skew, s", value: (agent) => agent.clockSkewSeconds, format: count },
        {
          label: "Problems",
          value: (agent) =>
            agent.problems.join("; ") ||
            (agent.state === "silent" ? "Check that the agent is running, and read its log." : "none"),
        },
      ]}
    />
  </Card>
{/if}
