<script lang="ts">
  import { ask } from "../../api/client.svelte";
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
  import Controls from "../../report/Controls.svelte";
  import Downloads from "../../report/Downloads.svelte";
  import Failed from "../../report/Failed.svelte";
  import type { Report } from "../../report/content";
  import Lead from "../../report/Lead.svelte";
  import Sections from "../../report/Sections.svelte";
  import { choice, type Form } from "../../report/content";
  import { bytes, count, counted, duration } from "../../view/format";
  import { link, pageOf } from "../../view/route.svelte";
  import { when } from "../../view/time.svelte";
  import History from "./History.svelte";
  import JobAnomalies from "./JobAnomalies.svelte";
  import QueueStanding from "./QueueStanding.svelte";
  import Remarks from "./Remarks.svelte";
  import { FILE, JOB, JOB_REPORT, WHY, type Attempt } from "./queries";

  const { id }: { id: string } = $props();

  const result = live(JOB, () => ({ id }), 5);
  const attempts = $derived(result.data?.job?.attempts ?? []);
  const last = $derived(attempts.at(-1));
  /** The attempt that the URL names. Without one, the page is about the whole job. */
  const chosen = $derived(attempts.find(({ retry }) => retry === choice().retry));
  const shown = $derived(chosen ?? last);
  const isEarlier = $derived(shown !== last);
  const explained = live(WHY, () => ({ id, retry: choice().retry }), 15);
  const why = $derived(explained.data?.job?.why);
  const queue = $derived(isEarlier ? null : explained.data?.job?.attempts.at(-1)?.queue);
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
  const reportedAttempt = $derived(chosen ?? attempts.findLast(({ started }) => started));
  const MAX_OFFERED_RETRIES = 6;
  const offered = $derived(
    attempts.filter((attempt, index) => attempt === chosen || index >= attempts.length - MAX_OFFERED_RETRIES),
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

<Heading title={shown ? `Job ${shown.job}${chosen && attempts.length > 1 ? `, retry ${chosen.retry}` : ""}` : "Job"}>
  {#snippet above()}{#if last}<a href={pageOf("tasks", last.taskId)}>Task {last.task}</a>{/if}{/snippet}
  {#if last && shown}
    <StateTag state={shown.state} stale={shown.stale} />
    <a class="button" href={link("/compare", { job: last.jobId })}>Compare</a>
    <Downloads title="job {last.job}" {fetch} />
  {/if}
</Heading>
<Loaded {result} height={300}>
  {#snippet children({ job })}
    {#if !job || !last || !shown}
      <p class="surface">No job that you may see has the id “{id}”. Search for its task above.</p>
    {:else}
      {const files = $derived(shown.logs.filter(({ url }) => !url))}
      {#if attempts.length > 1}
        <div class="row">
          <Choice
            label="Attempt"
            name="retry"
            options={new Map([
              ["", "Whole job"],
              ...offered.map(({ retry }) => [String(retry), `Retry ${retry}`] as const),
            ])}
            chosen={String(chosen?.retry ?? "")}
            also={{ since: null, until: null, hosts: null }}
          />
          {#if isEarlier}<span class="quiet">
              The last attempt is retry {last.retry}: <StateTag state={last.state} />
            </span>{/if}
        </div>
      {/if}
      {#if why?.causes.length !== 0}
        <Card title="Why">
          <Loaded result={explained} height={60}>
            <Causes {causes} /><Incidents incidents={why?.incidents ?? []} lead="It is not just you:" />
          </Loaded>
        </Card>
      {/if}
      {#if queue}<QueueStanding {queue} expectedStart={last.expectedStart} />{/if}
      {#if reportedAttempt?.started}
        <Loaded result={reported} height={100}>
          {#if report}<Lead report={withoutCauses(report)} withFacts={false} />{/if}
        </Loaded>
        {#if reported.error}<Failed />{/if}
      {/if}
      <div class="surface stack">
        <Facts
          facts={[
            ["Name", shown.name],
            ["User", shown.user, link("/tasks", { user: shown.user })],
            ["Scheduler id", shown.schedulerId],
            ["Scheduler", shown.scheduler],
            ["Project", shown.project],
            ["Partition", shown.partition],
            ["QOS", shown.qos],
            ["Application", shown.application],
            ["Program", shown.program],
            ["Folder", shown.workingFolder],
            ["Request", request(shown)],
            ["Billing units", shown.billing === null ? null : count(shown.billing)],
            ["Expected start", shown.expectedStart && !queue ? when(shown.expectedStart) : null],
            ...shown.attributes.map(({ name, value }): [string, string] => [`${name} =`, value]),
          ]}
        />
        {#if files.length > 0}<p class="fine"><Logs logs={files} /></p>{/if}
        <Remarks job={last.jobId} />
      </div>
      {#if job.attempts.some(({ submitted, started }) => submitted ?? started)}<Card title="Timeline">
          <Lifeline attempts={job.attempts} />
        </Card>{/if}
      <History attempts={job.attempts} explained={causes.map(({ reason }) => reason)} />
      {#if report}
        <Loaded result={reported}>
          <Sections {report}>{#snippet controls()}<Controls {report} isJob />{/snippet}</Sections>
        </Loaded>
        {#if reportedAttempt?.started && report.metrics.length > 0}
          <JobAnomalies id={last.jobId} place={attempts.indexOf(reportedAttempt)} />{/if}
      {/if}
    {/if}
  {/snippet}
</Loaded>
