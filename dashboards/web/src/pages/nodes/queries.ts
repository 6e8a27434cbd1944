import { graphql, type ResultOf } from "../../api/graphql";
import { REPORT, choice, type Form, type ReportChoice } from "../../report/content";
import { period, type Range } from "../../view/time.svelte";

export const CLUSTER = graphql(`
  query Cluster($site: String, $metric: String) {
    cluster(site: $site, metric: $metric) {
      site
      sites
      origins
      metrics {
        name
        title
        unit
      }
      nodes {
        name
        state
        takesJobs
        reason
        switch
        cpus
        claimedCpus
        claimedGpus
        value
        jobs
        hasOthers
        gpus {
          index
          value
          job
          inUse
        }
      }
      jobs {
        jobId
        schedulerId
        name
        user
        project
        cpus
        gpus
        host
        started
        endsBy
      }
    }
  }
`);
export type Cluster = NonNullable<ResultOf<typeof CLUSTER>["cluster"]>;

export const NODE_REPORT = graphql(
  `
    query NodeReport($site: String, $node: String, $choice: ReportChoice!) {
      nodeReport(site: $site, node: $node, choice: $choice) {
        ...ReportParts
      }
    }
  `,
  [REPORT],
);

export function choiceWithin(usual: Range, form?: Form): ReportChoice {
  const { since, until } = period(usual);
  return { ...choice(form), since, until };
}
