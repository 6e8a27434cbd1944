// The jobs table's query.

import { ask } from "../api/client.svelte";
import { graphql, type JobFilter, type ResultOf, type SortKey } from "../api/graphql";

const PAGE = graphql(`
  fragment JobPage on AttemptPage {
    totalCount
    pageInfo {
      hasNextPage
      endCursor
    }
    nodes {
      task
      taskId
      job
      jobId
      schedulerId
      name
      user
      retry
      last
      state
      stale
      exitCode
      alternativeExitCode
      signal
      meaning
      waitsBecause
      expectedStart
      submitted
      started
      ended
      wallSeconds
      cpuEfficiency
      memoryBytes
      cpus
      gpus
      site
      host
      logs {
        kind
        url
      }
    }
  }
`);
const ROWS = graphql(
  `
    query JobRows(
      $filter: JobFilter!
      $all: Boolean!
      $sort: [AttemptSort!]!
      $first: Int!
      $skip: Int!
      $after: String
    ) {
      jobs(filter: $filter, sort: $sort, first: $first, skip: $skip, after: $after) @skip(if: $all) {
        ...JobPage
      }
      attempts(filter: $filter, sort: $sort, first: $first, skip: $skip, after: $after) @include(if: $all) {
        ...JobPage
      }
    }
  `,
  [PAGE],
);

type Page = ResultOf<typeof PAGE>;
export type JobRow = Page["nodes"][number];

export interface Question {
  filter: JobFilter;
  all: boolean;
  sort: { by: SortKey; descending: boolean }[];
}

export async function fetchRows(
  question: Question,
  window: { first: number; skip: number; after?: string | null },
  signal?: AbortSignal,
): Promise<Page> {
  const answer = await ask(ROWS, { ...question, ...window }, signal);
  const page = answer.jobs ?? answer.attempts;
  if (!page) throw new Error("the gateway's response has no list of jobs");
  return page;
}
