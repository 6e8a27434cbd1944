<script lang="ts">
  import { HEALTH, INCIDENT, MOMENT, NOTICE } from "../../api/fragments";
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import { session } from "../../api/session.svelte";
  import StatesOverTime from "../../charts/StatesOverTime.svelte";
  import type { Span } from "../../charts/series";
  import Card from "../../parts/Card.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Incidents from "../../parts/Incidents.svelte";
  import JobTable from "../../parts/JobTable.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import PeriodPicker from "../../parts/PeriodPicker.svelte";
  import Tile from "../../parts/Tile.svelte";
  import { attemptsLink, failuresLink, jobsLink } from "../../view/filter";
  import { count, percent, sentence } from "../../view/format";
  import { link } from "../../view/route.svelte";
  import { clock, iso, periodParams, periodWithStart, seconds, when } from "../../view/time.svelte";
  import Agents from "./Agents.svelte";
  import Capacity from "./Capacity.svelte";
  import EditEmissionFactors from "./EditEmissionFactors.svelte";
  import EditSite from "./EditSite.svelte";
  import EditThresholds from "./EditThresholds.svelte";
  import Failures from "./Failures.svelte";
  import Freshness from "./Freshness.svelte";
  import Notices from "./Notices.svelte";
  import PostNotice from "./PostNotice.svelte";
  import Wait from "./Wait.svelte";
  import { noJobs } from "./scope";
  import { VERDICTS } from "./verdicts";

  const { name }: { name: string } = $props();
  const SITE = graphql(
    `
      query Site($name: String!, $since: Time!, $until: Time!) {
        board(site: $name) {
          name
          running
          asOf
          staleOrigins
          queueOrigins
          editable
          capacity {
            at
            machines
            total {
              cpus
              gpus
            }
            claimed {
              cpus
              gpus
            }
          }
          links {
            label
            url
          }
          health(since: $since, until: $until) {
            ...HealthParts
          }
          timeline(since: $since, until: $until) {
            ...MomentParts
          }
        }
        incidents(place: $name, since: $since) {
          ...IncidentParts
        }
        notices(since: $since) {
          ...NoticeParts
        }
      }
    `,
    [HEALTH, INCIDENT, MOMENT, NOTICE],
  );

  const period = $derived(periodWithStart("24h"));
  // An open-ended period extends two minutes past now, so that polling the same query picks up new data.
  const [since, until] = $derived([period.since, period.until ?? clock.minute + 120]);
  const result = live(SITE, () => ({ name, since: iso(since), until: iso(until) }), 15);
  const site = $derived(result.data?.board[0]);
  const ended = $derived({ site: name, endedSince: since, endedUntil: until });
  const knownUntil = $derived(site?.running === null ? site.asOf : null);
  const hasBegun = (event: { since: string }): boolean => period.until === null || seconds(event.since) < period.until;
  const onchange = (): void => void result.round++;
  const seesAll = $derived(session.seesAll(name));
  const caveat = $derived(seesAll ? undefined : "Only the jobs that you may see");
  /** The tiles count everyone's jobs, so they link to a list only for users who may see all of those jobs. */
  const ifSeesAll = (href: string): string | undefined => (seesAll ? href : undefined);
</script>

<Heading title={name}>
  {#snippet above()}<a href={link("/sites")}>Sites</a>{/snippet}
  <PeriodPicker usual="24h" ranges={["1h", "24h", "7d", "30d"]} shown={period} />
  <a class="button" href={link("/nodes", { site: name })}>Nodes</a>
  <a class="button" href={link("/findings", { site: name, ...periodParams(period) })}>Findings</a>
  <a class="button" href={link("/report", { site: name, ...periodParams(period) })}>Report</a>
</Heading>
<Loaded {result} height={400}>
  {#snippet children({ notices: all, incidents })}
    {#if !site}
      <p class="surface">
        No site has this name. <a href={link("/sites")}>See the sites</a>.
      </p>
    {:else}
      {const { health, capacity } = $derived(site)}
      {const verdict = $derived(VERDICTS[health.verdict])}
      {const notices = $derived(all.filter((notice) => (notice.site ?? name) === name))}
      {const shaded = $derived(
        notices
          .filter(({ kind }) => kind === "downtime")
          .map((notice) => ({
            label: "downtime",
            span: [seconds(notice.since), notice.until ? seconds(notice.until) : clock.now] as Span,
          })),
      )}
      <div class="surface row apart">
        <p class="row" role="status">
          <span class="pill verdict {verdict.pill}">{verdict.symbol} {verdict.label}</span>
          <span>{sentence(health.grounds)}.</span><Freshness {site} />
        </p>
        <div class="row">
          {#each site.links as { label, url }, index (index)}<a
              class="button"
              href={url}
              target="_blank"
              rel="noreferrer"
            >
              {label}
            </a>{/each}
          {#if site.editable}
            <PostNotice site={name} {onchange} />
            <EditSite site={name} {onchange} />
            <EditEmissionFactors site={name} />
            <EditThresholds site={name} />
          {/if}
        </div>
      </div>
      <Incidents incidents={incidents.filter(hasBegun)} {onchange} />
      <Notices
        {notices}
        {onchange}
        mayRemove={(notice) => site.editable && (notice.site !== null || session.has("admin"))}
      />
      <div class="tiles">
        <Tile
          label="Running now"
          value={count(site.running)}
          href={site.running === null
            ? undefined
            : ifSeesAll(jobsLink({ site: name, state: ["running", "transferring"] }))}
        />
        <Tile label="Cores claimed" value={count(site.running === null ? null : capacity?.claimed.cpus)}>
          {#if capacity}of {count(capacity.total.cpus)}, as of {when(capacity.at)}{:else}no slots are reported{/if}
        </Tile>
        <Tile
          label="Success rate"
          value={percent(health.successRate)}
          href={ifSeesAll(attemptsLink({ ...ended, state: "succeeded" }))}
        >
          {count(health.succeeded)} succeeded
        </Tile>
        <Tile label="Failed attempts" value={count(health.failed)} href={ifSeesAll(failuresLink(ended))} />
        <Tile
          label="CPU efficiency"
          value={percent(health.cpuEfficiency)}
          href={ifSeesAll(attemptsLink({ ...ended, sort: "cpuEfficiency" }))}
        />
      </div>
      <Failures {ended} {caveat} failed={health.failed} />
      <div class="columns">
        <Card title="Running">
          <StatesOverTime
            title="Running at {name}"
            moments={site.timeline}
            placed={{ site: name }}
            parts={["running", "staleRunning"]}
            {shaded}
            {knownUntil}
          />
        </Card>
        {#if site.queueOrigins.length > 0}
          <Card title="Pending and held, at {site.queueOrigins.join(', ')}">
            <StatesOverTime
              title="Pending and held for {name}"
              moments={site.timeline}
              placed={{ origin: site.queueOrigins }}
              parts={["pending", "held", "staleQueued"]}
              {knownUntil}
            />
          </Card>
        {/if}
      </div>
      <div class="columns">
        <Capacity site={name} {since} until={period.until ?? clock.minute} {shaded} />
        <Wait {ended} {caveat} />
      </div>
      {const isShared = $derived(site.queueOrigins.some((origin) => origin !== name))}
      <Card
        title="Queue"
        note={[
          isShared ? `The whole queue of ${site.queueOrigins.join(", ")}, whose jobs may run at other sites too` : "",
          caveat,
        ]
          .filter(Boolean)
          .join(". ")}
      >
        <JobTable
          title="Queue"
          mostRows={10}
          usualOrder="submitted"
          empty={site.queueOrigins.length > 0
            ? noJobs("waiting", site.queueOrigins)
            : "This site's queue is unknown, because no scheduler reports the site's slots."}
          filter={{ origin: site.queueOrigins, state: ["pending", "held"] }}
          names={["job", "state", "task", "user", "submitted", "cpus", "why"]}
        />
      </Card>
      <Agents origins={[name, ...site.queueOrigins, ...site.staleOrigins]} />
    {/if}
  {/snippet}
</Loaded>

<style>
  .verdict {
    font-size: 1rem;
    padding: 3px 12px;
  }
</style>
