<!-- A site's failures by node, by code and by user. -->
<script lang="ts">
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Card from "../../parts/Card.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Table from "../../parts/Table.svelte";
  import type { Column } from "../../parts/column";
  import { failuresLink, within } from "../../view/filter";
  import { count, counted, exit, percent, sentence } from "../../view/format";
  import { failures } from "../../view/states";
  import { iso } from "../../view/time.svelte";

  interface Props {
    ended: { site: string; endedSince: number; endedUntil: number };
    /** Set if the user may not see all of the site's jobs. */
    caveat?: string;
    /** The number of everyone's failed attempts. */
    failed: number;
  }
  const { ended, caveat, failed }: Props = $props();
  const GROUPS = graphql(`
    query SiteFailures($all: JobFilter!, $failed: JobFilter!) {
      hosts: groups(by: [host], filter: $all, retries: all) {
        key {
          host
        }
        states {
          failed
          retrying
          succeeded
        }
      }
      users: groups(by: [user, origin], filter: $all, retries: all) {
        key {
          user
          origin
        }
        states {
          failed
          retrying
          succeeded
        }
      }
      codes: groups(by: [exitCode, signal], filter: $failed, retries: all) {
        key {
          exitCode
          signal
        }
        count
        meaning
      }
    }
  `);
  const result = live(
    GROUPS,
    () => {
      const all = {
        site: [ended.site],
        endedSince: iso(ended.endedSince),
        endedUntil: iso(ended.endedUntil),
        probe: false,
      };
      return { all, failed: { ...all, state: ["failed" as const, "retrying" as const] } };
    },
    15,
  );

  interface Group {
    key: Record<string, string | null>;
    states: { failed: number; retrying: number; succeeded: number };
  }
  const rate = ({ states }: Group): number => failures(states) / (failures(states) + states.succeeded);
  const worstFirst = <G extends Group>(groups: G[]): G[] =>
    groups.filter(({ states }) => failures(states) > 0).toSorted((a, b) => failures(b.states) - failures(a.states));
  const NONE = "No attempt failed in this period.";
</script>

{#snippet share(group: Group)}<span
    class={{ pill: rate(group) > 0.5, bad: rate(group) > 0.5 && failures(group.states) >= 5 }}
  >
    {percent(rate(group))}
  </span>{/snippet}

<Loaded {result} height={250}>
  {#snippet children({ hosts, users, codes })}
    {const numbers: Column<Group>[] = $derived([
      {
        label: "Failed",
        value: ({ states }) => failures(states),
        format: count,
        href: ({ key }) => failuresLink(within(ended, key)),
      },
      { label: "Share", value: rate, format: percent, cell: share },
    ])}
    {const visible = $derived(codes.reduce((sum, code) => sum + code.count, 0))}
    {const note = $derived(caveat && `${caveat}: ${count(visible)} of ${counted(failed, "failure")}`)}
    {#if caveat && visible === 0 && failed > 0}
      <Card title="Failures by node, code and user">
        <p class="quiet">You may not see these failed attempts. The site's admins and support staff can see them.</p>
      </Card>
    {:else}
      <div class="columns narrow">
        <Card title="Failures by node" {note}>
          <Table
            title="Failures by node"
            name="hosts"
            first={5}
            empty={NONE}
            rows={worstFirst<Group>(hosts)}
            columns={[{ label: "Node", value: ({ key }) => key.host ?? "unknown" }, ...numbers]}
          />
        </Card>
        <Card title="Failures by code" {note}>
          <Table
            title="Failures by code"
            name="codes"
            first={4}
            empty={NONE}
            rows={codes}
            columns={[
              { label: "Code", value: ({ key }) => exit(key) },
              { label: "Meaning", value: ({ meaning }) => meaning && sentence(meaning) },
              {
                label: "Failed",
                value: (code) => code.count,
                format: count,
                href: ({ key }) => failuresLink(within(ended, key)),
              },
            ]}
          />
        </Card>
        <Card title="Failures by user" {note}>
          <Table
            title="Failures by user"
            name="users"
            first={5}
            empty={NONE}
            rows={worstFirst<Group>(users)}
            columns={[{ label: "User", value: ({ key }) => key.user }, ...numbers]}
          />
        </Card>
      </div>
    {/if}
  {/snippet}
</Loaded>
