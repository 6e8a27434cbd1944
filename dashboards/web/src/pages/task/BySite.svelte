<!-- A task's attempts by site: outcomes, exit codes and resource usage. -->
<script lang="ts">
  import { COUNTS } from "../../api/fragments";
  import { graphql, type ResultOf } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Bar from "../../charts/Bar.svelte";
  import Card from "../../parts/Card.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import { attemptsLink, failuresLink, within } from "../../view/filter";
  import { bytes, count, duration, exit, percent, sentence } from "../../view/format";
  import { pageOf } from "../../view/route.svelte";
  import { colour, failures } from "../../view/states";
  import Matrix from "./Matrix.svelte";
  import Spread from "./Spread.svelte";

  const { id }: { id: string } = $props();
  const GROUPS = graphql(
    `
      query TaskGroups($id: String!) {
        task(name: $id) {
          sites: groups(by: [site], retries: all) {
            key {
              site
            }
            states {
              ...Counts
            }
            cpuEfficiency
            memoryBytes {
              min
              median
              p95
              max
            }
            wallSeconds {
              min
              median
              p95
              max
            }
            requestedMemoryBytes {
              max
            }
            requestedWallSeconds {
              max
            }
          }
          codes: groups(by: [exitCode, signal], retries: all, filter: { state: [failed, retrying], probe: false }) {
            key {
              exitCode
              signal
            }
            count
            meaning
          }
          cells: groups(
            by: [site, exitCode, signal]
            retries: all
            filter: { state: [failed, retrying], probe: false }
          ) {
            key {
              site
              exitCode
              signal
            }
            count
          }
        }
      }
    `,
    [COUNTS],
  );
  type Site = NonNullable<ResultOf<typeof GROUPS>["task"]>["sites"][number];

  const result = live(GROUPS, () => ({ id }));
  const sites = $derived(
    result.data?.task?.sites.filter(
      ({ key, states }) => key.site !== null || states.succeeded + failures(states) + states.running > 0,
    ) ?? [],
  );
  const at = ({ key }: Site) => within({ task: id }, key);
  const most = (value: (site: Site) => number | null): number => Math.max(...sites.map((site) => value(site) ?? 0));
  const siteColumn = {
    label: "Site",
    value: ({ key }: Site) => key.site ?? "unknown",
    href: ({ key }: Site) => (key.site === null ? undefined : pageOf("sites", key.site)),
  };
</script>

{#snippet outcomes(site: Site)}
  {const { succeeded, running } = $derived(site.states)}
  <Bar
    whole={most(({ states }) => states.succeeded + failures(states) + states.running)}
    parts={[
      {
        label: "succeeded",
        value: succeeded,
        colour: colour("succeeded"),
        href: attemptsLink({ ...at(site), state: "succeeded" }),
      },
      { label: "failed", value: failures(site.states), colour: colour("failed"), href: failuresLink(at(site)) },
      {
        label: "running",
        value: running,
        colour: colour("running"),
        href: attemptsLink({ ...at(site), state: "running" }),
      },
    ]}
  />
{/snippet}
{#snippet memory(site: Site)}
  {const whole = $derived(most((each) => Math.max(each.memoryBytes.max ?? 0, each.requestedMemoryBytes.max ?? 0)))}
  <Spread
    of={site.memoryBytes}
    request={site.requestedMemoryBytes.max}
    {whole}
    format={bytes}
    href={attemptsLink({ ...at(site), sort: "-memoryBytes" })}
  />
{/snippet}
{#snippet wall(site: Site)}
  {const whole = $derived(most((each) => Math.max(each.wallSeconds.max ?? 0, each.requestedWallSeconds.max ?? 0)))}
  <Spread
    of={site.wallSeconds}
    request={site.requestedWallSeconds.max}
    {whole}
    format={duration}
    href={attemptsLink({ ...at(site), sort: "-wallSeconds" })}
  />
{/snippet}

<Loaded {result} height={300}>
  {#snippet children({ task })}
    {#if task && sites.length > 0}
      <div class="columns">
        <Card title="Attempts by site" note="All retries">
          <Table
            title="Attempts by site"
            name="sites"
            rows={sites}
            empty=""
            first={task.codes.length > 0 ? 13 : 8}
            columns={[
              siteColumn,
              { label: "Attempts", value: (site) => site.states.total, cell: outcomes, exportAs: null },
              {
                label: "Succeeded",
                value: (site) => site.states.succeeded,
                format: count,
                href: (site) => attemptsLink({ ...at(site), state: "succeeded" }),
              },
              {
                label: "Failed",
                value: (site) => failures(site.states),
                format: count,
                href: (site) => failuresLink(at(site)),
              },
              {
                label: "Running",
                value: (site) => site.states.running,
                format: count,
                href: (site) => attemptsLink({ ...at(site), state: "running" }),
              },
            ]}
          />
        </Card>
        {#if task.codes.length > 0}
          <div class="stack">
            <Card title="Failures by exit code" note="All retries">
              <Table
                title="Failures by exit code"
                name="codes"
                rows={task.codes}
                empty=""
                first={6}
                columns={[
                  { label: "Exit code", value: ({ key }) => exit(key) },
                  {
                    label: "Meaning",
                    value: ({ meaning }) =>
                      sentence(meaning ?? "the workflow rejected the result, or no code was recorded"),
                  },
                  {
                    label: "Attempts",
                    value: (code) => code.count,
                    format: count,
                    href: ({ key }) => failuresLink(within({ task: id }, key)),
                  },
                ]}
              />
            </Card>
            <Card title="Failures by site and exit code"><Matrix {id} codes={task.codes} cells={task.cells} /></Card>
          </div>
        {/if}
      </div>
      <Card
        title="Use against the request, by site"
        note="The dot is the median, the thick line reaches the 95th percentile, and the upright mark is the request."
      >
        <Table
          title="Use by site"
          name="use"
          rows={sites}
          empty=""
          first={8}
          columns={[
            siteColumn,
            {
              label: "Peak memory",
              value: (site) => site.memoryBytes.median,
              cell: memory,
              exportAs: "Median peak memory, bytes",
            },
            {
              label: "Wall time",
              value: (site) => site.wallSeconds.median,
              cell: wall,
              exportAs: "Median wall time, seconds",
            },
            {
              label: "CPU efficiency",
              value: (site) => site.cpuEfficiency,
              format: percent,
              href: (site) => attemptsLink({ ...at(site), sort: "cpuEfficiency" }),
            },
          ]}
        />
      </Card>
    {/if}
  {/snippet}
</Loaded>
