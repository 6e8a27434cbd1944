<script lang="ts">
  import { HEALTH, INCIDENT, NOTICE } from "../api/fragments";
  import { graphql, type ResultOf } from "../api/graphql";
  import { live } from "../api/live.svelte";
  import { session } from "../api/session.svelte";
  import Card from "../parts/Card.svelte";
  import Heading from "../parts/Heading.svelte";
  import Incidents from "../parts/Incidents.svelte";
  import Loaded from "../parts/Loaded.svelte";
  import Table from "../parts/Table.svelte";
  import { UNKNOWN, count, counted, sentence } from "../view/format";
  import { pageOf } from "../view/route.svelte";
  import { DAY, HOUR, clock, iso, midnight, seconds } from "../view/time.svelte";
  import Legend from "./board/Legend.svelte";
  import Strip from "./board/Strip.svelte";
  import { OUTCOMES, bandOf, marksOf, successRate, totalOf } from "./board/strips";
  import Freshness from "./site/Freshness.svelte";
  import Notices from "./site/Notices.svelte";
  import PostNotice from "./site/PostNotice.svelte";
  import { VERDICTS } from "./site/verdicts";

  const BOARD = graphql(
    `
      query Board(
        $dayAgo: Time!
        $firstHour: Time!
        $hourEnd: Time!
        $firstDay: Time!
        $dayEnd: Time!
        $zone: String!
      ) {
        board {
          name
          editable
          running
          asOf
          staleOrigins
          capacity {
            total {
              cpus
            }
            claimed {
              cpus
            }
          }
          links {
            label
            url
          }
          health(since: $dayAgo) {
            ...HealthParts
          }
          hours: outcomes(since: $firstHour, until: $hourEnd, interval: hour) {
            ...OutcomesParts
          }
          days: outcomes(since: $firstDay, until: $dayEnd, interval: day, timeZone: $zone) {
            ...OutcomesParts
          }
        }
        notices(since: $firstDay) {
          ...NoticeParts
        }
        incidents(since: $firstDay) {
          ...IncidentParts
        }
      }
    `,
    [HEALTH, OUTCOMES, NOTICE, INCIDENT],
  );
  type Site = ResultOf<typeof BOARD>["board"][number];
  const STRIPS = { hours: "last 48 hours", days: "last 30 days" };

  const hourEnd = $derived((Math.floor(clock.minute / HOUR) + 1) * HOUR);
  const result = live(
    BOARD,
    () => ({
      dayAgo: iso(clock.minute - DAY),
      firstHour: iso(hourEnd - 48 * HOUR),
      hourEnd: iso(hourEnd),
      firstDay: iso(midnight(29)),
      dayEnd: iso(midnight(-1)),
      zone: clock.zone,
    }),
    30,
  );
  const onchange = (): void => void result.round++;
  const isAdmin = $derived(session.has("admin") && session.me?.mayWrite === true);
  const currentNotices = $derived(
    result.data?.notices.filter(({ until }) => until === null || seconds(until) > clock.now) ?? [],
  );
  const isDown = ({ name }: Site): boolean =>
    currentNotices.some(
      (notice) => notice.kind === "downtime" && (notice.site ?? name) === name && seconds(notice.since) <= clock.now,
    );
  const hadIncident = ({ name }: Site): boolean => result.data?.incidents.some(({ place }) => place === name) ?? false;
  const urgency = (site: Site): number =>
    ({ bad: 8, degraded: 4, good: 0, unknown: 0 })[site.health.verdict] +
    2 * Number(site.staleOrigins.length > 0) +
    Number(hadIncident(site));

  /** Explains a good verdict that stands beside a low success rate. */
  function whyHealthy({ health, hours }: Site): string {
    if (health.verdict !== "good") return "";
    if (bandOf(health)?.pill !== "good") return "jobs at fault";
    return bandOf(totalOf(hours))?.pill === "good" ? "" : "failed earlier";
  }

  function headline(board: Site[]): string {
    const namesOf = (verdict: Site["health"]["verdict"]): string[] =>
      board.filter(({ health }) => health.verdict === verdict).map(({ name }) => name);
    if (namesOf("bad").length > 0) return `Failing in the last 24 hours: ${namesOf("bad").join(", ")}`;
    const [healthy, unknown] = [namesOf("good").length, namesOf("unknown").length];
    if (unknown === board.length) return "Too little data in the last 24 hours to assess any site";
    const rest = unknown > 0 ? `, and ${count(unknown)} not known` : "";
    return `Healthy in the last 24 hours: ${count(healthy)} of ${counted(board.length, "site")}${rest}`;
  }
</script>

{#snippet health(site: Site)}
  {const { label, symbol, pill } = $derived(VERDICTS[site.health.verdict])}
  <span class="pill {pill}" title="{sentence(site.health.grounds)}.">{symbol} {label}</span>
  <div class="fine">{whyHealthy(site)}</div>
{/snippet}
{#snippet strip(site: Site, name: keyof typeof STRIPS)}
  <Strip
    site={site.name}
    label={STRIPS[name]}
    cells={site[name]}
    marks={marksOf(site.name, result.data?.incidents ?? [], result.data?.notices ?? [])}
    knownUntil={site.running === null ? site.asOf : null}
  />
{/snippet}
{#snippet hours(site: Site)}{@render strip(site, "hours")}{/snippet}
{#snippet days(site: Site)}{@render strip(site, "days")}{/snippet}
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
  {#snippet children({ board, incidents })}
    {const closed = $derived(incidents.filter(({ until }) => until !== null))}
    <Incidents incidents={incidents.filter(({ until }) => until === null)} {onchange} />
    <Notices
      notices={currentNotices}
      {onchange}
      mayRemove={(notice) => isAdmin || board.some((site) => site.editable && site.name === notice.site)}
    />
    <div class="board surface stack tight">
      {#if board.length > 0}
        <h2>{headline(board)}</h2>
        <Legend />
      {/if}
      <Table
        title="Status board"
        name="board"
        first={200}
        rows={board.toSorted((a, b) => urgency(b) - urgency(a))}
        empty="No site has run a job yet. An admin adds a scheduler with “gridscope invite”."
        columns={[
          { label: "Site", value: (site) => site.name, href: (site) => pageOf("sites", site.name) },
          { label: "Health, 24 h", value: (site) => VERDICTS[site.health.verdict].label, cell: health },
          {
            label: "Last 48 hours, by hour",
            value: (site) => successRate(totalOf(site.hours)),
            cell: hours,
            exportAs: "Success rate, last 48 hours",
          },
          {
            label: "Last 30 days, by day",
            value: (site) => successRate(totalOf(site.days)),
            cell: days,
            exportAs: "Success rate, last 30 days",
          },
          { label: "Running", value: (site) => site.running, format: count },
          {
            label: "Cores claimed",
            value: ({ capacity, running }) => (running === null ? null : capacity?.claimed.cpus),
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
        The strips count every failure, and end with the current hour or day. Click a cell to open that time. “Health”
        counts only the failures that point to the site. If a healthy site's success rate is low, it is marked “jobs at
        fault”: the failing tasks fail elsewhere too, or are one person's.
      </p>
    </div>
    {#if closed.length > 0}
      <Card title="Closed incidents" note="In the last 30 days"><Incidents incidents={closed} {onchange} /></Card>
    {/if}
  {/snippet}
</Loaded>

<style>
  .links {
    display: flex;
    gap: 10px;
  }
  .board :global(td) {
    padding-block: 2px;
  }
  .board :global(th:nth-child(3)) {
    width: 34%;
  }
  .board :global(th:nth-child(4)) {
    width: 18%;
  }
  /* On a phone, each site's strips stand below its name, at the full width. */
  @media (max-width: 700px) {
    .board :global(tr) {
      display: flex;
      flex-wrap: wrap;
      align-items: center;
      gap: 0 10px;
      padding-block: 6px;
      border-bottom: 1px solid var(--line);
    }
    .board :global(tr > *) {
      padding: 0;
      border: 0;
    }
    .board :global(tr > :is(:nth-child(3), :nth-child(4))) {
      order: 1;
      width: 100%;
    }
    .board :global(tr > :is(:nth-child(5), :nth-child(6), :nth-child(8))) {
      display: none;
    }
  }
</style>
