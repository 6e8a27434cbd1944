<script lang="ts">
  import { ask } from "../../api/client.svelte";
  import { CAUSE, INCIDENT } from "../../api/fragments";
  import { graphql, type ResultOf } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Lifeline from "../../charts/Lifeline.svelte";
  import Card from "../../parts/Card.svelte";
  import Causes from "../../parts/Causes.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Facts from "../../parts/Facts.svelte";
  import Heading from "../../parts/Heading.svelte";
  import Incidents from "../../parts/Incidents.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import Logs from "../../parts/Logs.svelte";
  import StateTag from "../../parts/StateTag.svelte";
  import Table from "../../parts/Table.svelte";
  import Controls from "../../report/Controls.svelte";
  import Downloads from "../../report/Downloads.svelte";
  import Failed from "../../report/Failed.svelte";
  import type { Report } from "../../report/content";
  import Lead from "../../report/Lead.svelte";
  import Sections from "../../report/Sections.svelte";
  import { REPORT, choice, type Form } from "../../report/content";
  import { attemptsLink } from "../../view/filter";
  import { bytes, count, counted, duration, exit, percent, sentence } from "../../view/format";
  import { link, pageOf, route } from "../../view/route.svelte";
  import { seconds, when } from "../../view/time.svelte";
  import JobAnomalies from "./JobAnomalies.svelte";
  import QueueStanding, { QUEUE } from "./QueueStanding.svelte";
  import Remarks from "./Remarks.svelte";

  const { id }: { id: string } = $props();
  const JOB = graphql(`
    query Job($id: String!) {
      job(id: $id) {
        attempts {
          task
          taskId
          job
          jobId
          expectedStart
          schedulerId
          scheduler
          name
          user
          project
          partition
          qos
          billing
          application
          program
          workingFolder
          retry
          last
          state
          stale
          estimated
          implausible
          exitCode
          alternativeExitCode
          signal
          site
          host
          submitted
          queued
          started
          ended
          waitSeconds
          wallSeconds
          cpuEfficiency
          memoryBytes
          cpus
          gpus
          nodes
          requestedMemoryBytes
          requestedWallSeconds
          holds {
            code
            subcode
            meaning
            reason
            host
            since
            until
            around
            active
          }
          logs {
            kind
            location
            url
          }
          attributes {
            name
            value
          }
        }
      }
    }
  `);
  const WHY = graphql(
    `
      query JobWhy($id: String!) {
        job(id: $id) {
          attempts {
            queue {
              ...QueueParts
            }
          }
          why {
            causes {
              ...CauseParts
            }
            incidents {
              ...IncidentParts
            }
          }
        }
      }
    `,
    [CAUSE, INCIDENT, QUEUE],
  );
  const JOB_REPORT = graphql(
    `
      query JobReport($id: String!, $choice: ReportChoice!) {
        jobReport(id: $id, choice: $choice) {
          ...ReportParts
        }
      }
    `,
    [REPORT],
  );
  const FILE = graphql(`
    query JobFile($id: String!, $choice: ReportChoice!, $isPdf: Boolean!) {
      jobReport(id: $id, choice: $choice) {
        pdf @include(if: $isPdf)
        csv @skip(if: $isPdf)
      }
    }
  `);
  type Attempt = NonNullable<ResultOf<typeof JOB>["job"]>["attempts"][number];

  const result = live(JOB, () => ({ id }), 5);
  const last = $derived(result.data?.job?.attempts.at(-1));
  const explained = live(WHY, () => ({ id }), 15);
  const why = $derived(explained.data?.job?.why);
  const queue = $derived(explained.data?.job?.attempts.at(-1)?.queue);
  /** The causes without their sentences about the queue, which has its own card. */
  const causes = $derived(
    (why?.causes ?? []).map((cause) => ({
      ...cause,
      details: cause.details.filter((text) => !queue?.summary.includes(text)),
    })),
  );
  const reported = live(
    JOB_REPORT,
    () => ({ id, choice: choice() }),
    (data) => (data?.jobReport?.live === false ? 120 : 15),
  );
  const report = $derived(reported.data?.jobReport);
  const runs = $derived(
    (result.data?.job?.attempts ?? [])
      .filter(({ started }) => started)
      .map(({ retry }) => String(retry))
      .slice(-12),
  );
  const fetch = async (form: Form) =>
    (await ask(FILE, { id, choice: choice(form), isPdf: form === "pdf" })).jobReport?.[form];

  /** Leaves only the charts in the report's diagnosis, as the card "Why" has its text. */
  function withoutCauses(whole: Report): Report {
    const sections = whole.sections.flatMap((section) => {
      if (section.title !== "At a glance") return [section];
      return section.charts.length > 0 ? [{ ...section, observations: [] }] : [];
    });
    return { ...whole, sections };
  }

  function request({ cpus, gpus, nodes, requestedMemoryBytes: memory, requestedWallSeconds: time }: Attempt): string {
    const parts = [
      cpus && counted(cpus, "core"),
      gpus && counted(gpus, "GPU"),
      (nodes ?? 1) > 1 && `${nodes} nodes`,
      memory && bytes(memory),
      time && duration(time),
    ];
    return parts.filter(Boolean).join(", ");
  }
</script>

{#snippet state(attempt: Attempt)}
  <StateTag state={attempt.state} stale={attempt.stale} />
  {#if attempt.estimated}<span class="pill" title="Only the scheduler's counters show this attempt.">
      estimated
    </span>{/if}
  {#if attempt.implausible}<span class="pill" title="A date or a figure cannot be right, and is left out of totals.">
      impossible values
    </span>{/if}
{/snippet}
{#snippet logs(attempt: Attempt)}<Logs logs={attempt.logs.filter(({ url }) => url)} />{/snippet}

<Heading title={last ? `Job ${last.job}` : "Job"}>
  {#snippet above()}{#if last}<a href={pageOf("tasks", last.taskId)}>{last.task}</a>{/if}{/snippet}
  {#if last}
    <StateTag state={last.state} stale={last.stale} />
    {#if runs.length > 1}
      <Choice
        label="The report's attempt"
        name="retry"
        options={Object.fromEntries(runs.map((retry) => [retry, `Retry ${retry}`]))}
        chosen={route.params.get("retry") ?? runs.at(-1) ?? null}
        also={{ since: null, until: null, hosts: null }}
      />
    {/if}
    <a class="button" href={link("/compare", { job: last.jobId })}>Compare</a>
    <Downloads title="job {last.job}" {fetch} />
  {/if}
</Heading>
<Loaded {result} height={300}>
  {#snippet children({ job })}
    {#if !job || !last}
      <p class="surface">No job that you may see has the id “{id}”. Search for its task above.</p>
    {:else}
      {const holds = $derived(job.attempts.flatMap(({ holds }) => holds))}
      {const files = $derived(last.logs.filter(({ url }) => !url))}
      <div class="surface stack">
        <Facts
          facts={[
            ["Name", last.name],
            ["User", last.user, link("/tasks", { user: last.user })],
            ["Scheduler id", last.schedulerId],
            ["Scheduler", last.scheduler],
            ["Project", last.project],
            ["Partition", last.partition],
            ["QOS", last.qos],
            ["Application", last.application],
            ["Program", last.program],
            ["Folder", last.workingFolder],
            ["Request", request(last)],
            ["Billing units", last.billing === null ? null : count(last.billing)],
            ["Expected start", last.expectedStart && !queue ? when(last.expectedStart) : null],
            ...last.attributes.map(({ name, value }): [string, string] => [`${name} =`, value]),
          ]}
        />
        {#if files.length > 0}<p class="fine"><Logs logs={files} /></p>{/if}
        <Remarks job={last.jobId} />
      </div>
      {#if why?.causes.length !== 0}
        <Card title="Why">
          <Loaded result={explained} height={60}>
            <Incidents incidents={why?.incidents ?? []} lead="It is not just you:" /><Causes {causes} />
          </Loaded>
        </Card>
      {/if}
      {#if queue}<QueueStanding {queue} expectedStart={last.expectedStart} />{/if}
      {#if runs.length > 0}
        <Loaded result={reported} height={100}>
          {#if report}<Lead report={withoutCauses(report)} withFacts={false} />{/if}
        </Loaded>
        {#if reported.error}<Failed />{/if}
      {/if}
      {#if job.attempts.some(({ submitted, started }) => submitted ?? started)}<Card title="Timeline">
          <Lifeline attempts={job.attempts} />
        </Card>{/if}
      <Card title="Attempts">
        <Table
          title="Attempts"
          name="attempts"
          rows={job.attempts}
          empty=""
          first={20}
          columns={[
            { label: "Retry", value: (row) => row.retry },
            { label: "State", value: (row) => row.state, cell: state },
            { label: "Exit code", value: (row) => row.exitCode, text: exit },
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
            ...(last.logs.length > files.length
              ? [{ label: "Logs", value: (row: Attempt) => row.logs[0]?.location, cell: logs }]
              : []),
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
              {
                label: "Since",
                value: (hold) => hold.around,
                text: (hold) => (hold.since ? when(hold.since) : `about ${when(hold.around)}`),
              },
              {
                label: "Lasted",
                value: ({ active, since, until }) =>
                  active ? "still held" : duration(since && until ? seconds(until) - seconds(since) : null),
              },
              { label: "Code", value: ({ code, subcode }) => (code === null ? null : `${code}/${subcode ?? 0}`) },
              { label: "Meaning", value: (hold) => sentence(hold.meaning) },
              { label: "The scheduler says", value: (hold) => hold.reason },
            ]}
          />
        </Card>
      {/if}
      {#if report}
        <Loaded result={reported}>
          <Sections {report}>{#snippet controls()}<Controls {report} isJob />{/snippet}</Sections>
        </Loaded>
        {const place = $derived(
          job.attempts.findIndex(({ retry }) => String(retry) === (route.params.get("retry") ?? runs.at(-1))),
        )}
        {#if place >= 0 && report.metrics.length > 0}<JobAnomalies id={last.jobId} {place} />{/if}
      {/if}
    {/if}
  {/snippet}
</Loaded>
