<script lang="ts">
  import { graphql } from "../../api/graphql";
  import { live } from "../../api/live.svelte";
  import Chart from "../../charts/Chart.svelte";
  import type { Span } from "../../charts/series";
  import Card from "../../parts/Card.svelte";
  import Choice from "../../parts/Choice.svelte";
  import Loaded from "../../parts/Loaded.svelte";
  import { attemptsLink } from "../../view/filter";
  import { route } from "../../view/route.svelte";
  import { colour } from "../../view/states";
  import { clock, intervalFor, iso, seconds } from "../../view/time.svelte";

  const {
    site,
    since,
    until,
    shaded,
  }: { site: string; since: number; until: number; shaded: { span: Span; label: string }[] } = $props();
  const STEPS = graphql(`
    query SiteCapacity($site: String!, $since: Time!, $until: Time!, $interval: Interval!, $zone: String!) {
      steps: capacityOverTime(site: [$site], since: $since, until: $until, interval: $interval, timeZone: $zone) {
        start
        end
        cpus
        gpus
        claimedCpus
        claimedGpus
      }
    }
  `);
  const result = live(
    STEPS,
    () => ({ site, since: iso(since), until: iso(until), interval: intervalFor(until - since), zone: clock.zone }),
    60,
  );
  const hasGpus = $derived(result.data?.steps.some((step) => step.gpus > 0));
  const of = $derived(hasGpus ? route.choice("of", ["cpus", "gpus"]) : "cpus");
</script>

<Card title="Capacity against use" note="Means of the samples of the site's slots">
  {#snippet tools()}{#if hasGpus}<Choice
        label="Resource"
        name="of"
        options={{ cpus: "Cores", gpus: "GPUs" }}
        chosen={of}
      />{/if}{/snippet}
  <Loaded {result} height={230}>
    {#snippet children({ steps })}
      {const spans = $derived(steps.map(({ start, end }): Span => [seconds(start), seconds(end)]))}
      {#if steps.length === 0}
        <p class="quiet">
          No slots were reported in this period. With HTCondor, the site's agent needs READ access to the collector.
        </p>
      {:else}
        <Chart
          title="{of === 'cpus' ? 'Cores' : 'GPUs'} at {site}"
          {spans}
          {shaded}
          domain={[since, until]}
          height={195}
          limit={{ label: "capacity", values: steps.map((step) => step[of]) }}
          series={[
            {
              label: "claimed",
              colour: colour("running"),
              values: steps.map((step) => (of === "cpus" ? step.claimedCpus : step.claimedGpus)),
              href: (index) =>
                attemptsLink({
                  site,
                  since: spans[index]?.[0],
                  until: spans[index]?.[1],
                  gpus: of === "gpus" ? "1.." : null,
                }),
            },
          ]}
        />
      {/if}
    {/snippet}
  </Loaded>
</Card>
