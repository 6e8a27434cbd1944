<script lang="ts">
  import { graphql, type ResultOf } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import { selectJobs } from "../../api/selection.svelte";
  import Action from "../../parts/Action.svelte";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Filters from "../../parts/Filters.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import PeriodPicker from "../../parts/PeriodPicker.svelte";
  import Table from "../../parts/Table.svelte";
  import { integers, within } from "../../view/filter";
  import { count, counted, sentence } from "../../view/format";
  import { changed, pageOf, route } from "../../view/route.svelte";
  import { BLAME } from "../../view/states";
  import { when } from "../../view/time.svelte";
  import HoldList from "./HoldList.svelte";

  const GROUPS = graphql(`
    query HoldGroups($filter: JobFilter!, $cause: HoldFilter!) {
      causes: holdGroups(filter: $filter, cause: $cause) {
        key {
          code
          subcode
        }
        count
        active
        jobs
        latest
        meaning
        blame
        advice
        reason
        example {
          schedulerId
          jobId
        }
      }
      hosts: holdGroups(by: [host], filter: $filter, cause: $cause) {
        key {
          host
        }
        count
      }
    }
  `);
  type Group = ResultOf<typeof GROUPS>["causes"][number];

  const which = $derived(route.choice("which", ["all", "active", "over"]));
  const jobs = selectJobs("7d");
  const selection = $derived(
    jobs.current.filter && {
      filter: jobs.current.filter,
      cause: {
        code: integers("code"),
        subcode: integers("subcode"),
        meaning: route.params.has("meaning") ? route.params.getAll("meaning") : null,
        active: which === "all" ? null : which === "active",
      },
    },
  );
  const result = live(GROUPS, () => selection, 15);

  const narrowed = (key: Parameters<typeof within>[1]) => within({ unknown: route.params.getAll("unknown") }, key);

  /** Links to a group's holds. The meaning is needed only if other groups have the same codes. */
  function holdsOf({ key, meaning }: Group, groups: Group[]): string {
    const alike = groups.filter((other) => other.key.code === key.code && other.key.subcode === key.subcode);
    return changed({ ...narrowed(key), ...(alike.length > 1 ? { meaning } : {}) });
  }
</script>

<Heading title="Why jobs are held">
  <Choice
    label="Which holds"
    name="which"
    options={{ all: "All", active: "Still held", over: "Released or removed" }}
    chosen={which}
  />
  <PeriodPicker usual="7d" ranges={["24h", "7d", "30d", "all"]} />
</Heading>
<Filters selection={jobs.current} />
<Loaded {result} height={300}>
  {#snippet children({ causes, hosts })}
    {#if causes.length === 0}
      <p class="surface">
        No job that you may see was held in this period.
        <a href={changed({ range: "all", since: null, until: null })}>Look at all time</a>.
      </p>
    {:else}
      <ul class="columns" aria-label="Causes">
        {#each causes.toSorted((a, b) => b.active - a.active) as cause, index (index)}
          {const blame = $derived(cause.blame && BLAME[cause.blame])}
          <li class="surface stack tight">
            <div class="row">
              {#if cause.key.code !== null}
                <span class={["pill", { warn: cause.active > 0 }]}>
                  Code {cause.key.code}, subcode {cause.key.subcode ?? 0}
                </span>
              {/if}
              <h2>{sentence(cause.meaning ?? "the cause was not recorded")}</h2>
            </div>
            <p>
              <a href={holdsOf(cause, causes)}>{counted(cause.count, "hold")}</a>
              of {counted(cause.jobs, "job")},
              <strong>{cause.active > 0 ? count(cause.active) : "none"} still held</strong>. The latest began on {when(
                cause.latest,
              )}.
              {#if blame}Likely at fault: {blame}.{/if}
            </p>
            {#if cause.example}
              <p class="fine">
                <a href={pageOf("jobs", cause.example.jobId)}>Job {cause.example.schedulerId}</a>
                {cause.active > 0 ? "is" : "was"} held{cause.reason ? `: ${cause.reason}` : "."}
              </p>
            {/if}
            {#if cause.advice && cause.active > 0}<Action advice={cause.advice} />{/if}
          </li>
        {/each}
      </ul>
      <div class="lists">
        {#if selection}<HoldList {selection} />{/if}
        <Card title="By machine">
          <Table
            title="Holds by machine"
            name="hosts"
            rows={hosts}
            empty=""
            first={15}
            columns={[
              { label: "Machine", value: ({ key }) => key.host ?? "none" },
              { label: "Holds", value: (host) => host.count, format: count, href: ({ key }) => changed(narrowed(key)) },
            ]}
          />
        </Card>
      </div>
    {/if}
  {/snippet}
</Loaded>

<style>
  li {
    overflow-wrap: anywhere;
  }
  strong {
    font-weight: 600;
  }
  .lists {
    display: grid;
    gap: 16px;
    grid-template-columns: minmax(0, 3fr) minmax(0, 1fr);
  }
  @media (max-width: 1000px) {
    .lists {
      grid-template-columns: minmax(0, 1fr);
    }
  }
</style>
