<script lang="ts">
  import { INCIDENT, NOTICE } from "../api/fragments";
  import { graphql, type ResultOf } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import { session } from "../api/session.svelte";
  import Heading from "../parts/Heading.svelte";
  import Incidents from "../parts/Incidents.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import Table from "../parts/Table.svelte";
  import { UNKNOWN, count, counted } from "../view/format";
  import { pageOf } from "../view/route.svelte";
  import { clock, seconds } from "../view/time.svelte";
  import Freshness from "./site/Freshness.svelte";
  import HealthCell from "./site/HealthCell.svelte";
  import Notices from "./site/Notices.svelte";
  import PostNotice from "./site/PostNotice.svelte";
  import { PERIODS, STATUS, periodStarts, span, type PeriodName } from "./site/periods";

  const BOARD = graphql(
    `
      query Board($month: Time!, $week: Time!, $yesterday: Time!, $today: Time!) {
        board {
          editable
          ...Status
        }
        notices {
          ...NoticeParts
        }
        incidents {
          ...IncidentParts
        }
      }
    `,
    [STATUS, NOTICE, INCIDENT],
  );
  type Site = ResultOf<typeof BOARD>["board"][number];

  const result = live(BOARD, periodStarts, 30);
  const onchange = (): void => void result.round++;
  const isAdmin = $derived(session.has("admin") && session.me?.mayWrite === true);
  const isDown = ({ name }: Site): boolean =>
    result.data?.notices.some(
      (notice) => notice.kind === "downtime" && (notice.site ?? name) === name && seconds(notice.since) <= clock.now,
    ) ?? false;
  const urgency = (site: Site): number =>
    ({ bad: 4, degraded: 3, good: 0, unknown: 0 })[site.today.verdict] +
    (site.staleOrigins.length > 0 ? 2 : 0) +
    Number(site.yesterday.verdict === "bad");
</script>

{#snippet health(site: Site, name: PeriodName)}<HealthCell
    health={site[name]}
    href={pageOf("sites", site.name, span(name))}
  />{/snippet}
{#snippet today(site: Site)}{@render health(site, "today")}{/snippet}
{#snippet yesterday(site: Site)}{@render health(site, "yesterday")}{/snippet}
{#snippet week(site: Site)}{@render health(site, "week")}{/snippet}
{#snippet month(site: Site)}{@render health(site, "month")}{/snippet}
{#snippet freshness(site: Site)}<Freshness {site} />
  {#if isDown(site)}<span class="pill bad">downtime</span>{/if}{/snippet}
{#snippet links(site: Site)}
  <span class="links fine">
    {#each site.links as { label, url }, index (index)}<a href={url} target="_blank" rel="noreferrer">{label}</a>{/each}
  </span>
{/snippet}

<Heading title="Sites">
  {#if isAdmin}<PostNotice {onchange} />{/if}
</Heading>
<Loaded {result} height={500}>
  {#snippet children({ board, notices, incidents })}
    {const failing = $derived(board.filter((site) => site.today.verdict === "bad"))}
    <Incidents {incidents} {onchange} />
    <Notices
      {notices}
      {onchange}
      mayRemove={(notice) => isAdmin || board.some((site) => site.editable && site.name === notice.site)}
    />
    <div class="surface stack tight">
      {#if board.length > 0}
        <h2>
          {failing.length > 0
            ? `Failing today: ${failing.map(({ name }) => name).join(", ")}`
            : `${count(board.filter((site) => site.today.verdict === "good").length)} of ${counted(board.length, "site")} are known to be healthy today`}
        </h2>
      {/if}
      <Table
        title="Status board"
        name="board"
        first={200}
        rows={board.toSorted((a, b) => urgency(b) - urgency(a))}
        empty="No site has run a job yet. An admin adds a scheduler with “gridscope invite”."
        columns={[
          { label: "Site", value: (site) => site.name, href: (site) => pageOf("sites", site.name) },
          ...Object.entries({ today, yesterday, week, month }).map(([name, cell]) => ({
            label: PERIODS[name as PeriodName],
            exportAs: `Success rate, ${name}`,
            value: (site: Site) => site[name as PeriodName].successRate,
            cell,
          })),
          { label: "Running", value: (site) => site.running, format: count },
          {
            label: "Cores claimed",
            value: ({ capacity }) => capacity?.claimed.cpus,
            format: count,
            text: ({ capacity, running }) =>
              capacity && running !== null
                ? `${count(capacity.claimed.cpus)} of ${count(capacity.total.cpus)}`
                : UNKNOWN,
          },
          { label: "Data", value: (site) => site.asOf, cell: freshness },
          { label: "Links", value: (site) => site.links.map(({ url }) => url).join(" "), cell: links },
        ]}
      />
      <p class="fine">
        Each cell has the success rate of the attempts that ended then, and their CPU efficiency. The mark judges the
        site: ✓ good, ! degraded, ✕ bad, and ? for too few jobs or people to tell. It leaves out failures of a job's own
        making, and no single person's jobs can turn it red.
      </p>
    </div>
  {/snippet}
</Loaded>

<style>
  .links {
    display: flex;
    gap: 10px;
    white-space: nowrap;
  }
  .surface :global(td) {
    padding-block: 3px;
    white-space: nowrap;
  }
  .surface :global(td:has(> a > strong)) {
    padding-inline: 3px;
  }
</style>
