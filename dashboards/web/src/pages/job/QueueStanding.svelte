<!-- Where a pending job stands in its scheduler's queue. -->
<script lang="ts">
  import type { ResultOf } from "../../api/graphql";
  import Card from "../../parts/Card.svelte";
  import Facts, { type Fact } from "../../parts/Facts.svelte";
  import { count } from "../../view/format";
  import { when } from "../../view/time.svelte";
  import type { QUEUE } from "./queries";

  const { queue, expectedStart }: { queue: ResultOf<typeof QUEUE>; expectedStart: string | null } = $props();

  const places = $derived(
    queue.places.map(({ partition, jobsAhead, waitingJobs }): Fact => [
      `Place in ${partition ?? "the pool"}`,
      `${count(jobsAhead + 1)} of ${count(waitingJobs)}`,
    ]),
  );
  const priority = $derived.by((): Fact[] => {
    const isHtcondor = queue.usersAhead !== null;
    if (isHtcondor) {
      return [
        ["User's priority (lower is better)", queue.priority?.toFixed(2)],
        ["Users ahead", count(queue.usersAhead)],
      ];
    }
    return [
      ["Priority (higher is better)", queue.priority === null ? null : count(queue.priority)],
      ["Priority factors", queue.factors.map(({ name, value }) => `${name} ${count(value)}`).join(" · ")],
      ["Fair share, from 0 to 1", queue.fairShare?.toFixed(2)],
    ];
  });
</script>

<Card title="In the queue" note="As of {when(queue.at)}. A job can start before others that are ahead of it.">
  {#if queue.limit}<p class="note warn">{queue.limit.description}</p>{/if}
  <Facts facts={[...places, ["Expected start", expectedStart && when(expectedStart)], ...priority]} />
</Card>
