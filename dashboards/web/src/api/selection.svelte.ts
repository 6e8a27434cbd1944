// Completes the URL's job filter with the parts that only a diagnosis can resolve: a cause, and the tags of rules.

import { causeKeys } from "../view/causes";
import { jobFilter } from "../view/filter";
import { count, sentence } from "../view/format";
import { route } from "../view/route.svelte";
import type { Range } from "../view/time.svelte";
import { ask } from "./client.svelte";
import { graphql, type JobFilter } from "./graphql";
import { liveCall } from "./live.svelte";

/** The number of jobs that a cause can name. It also keeps a request well below the gateway's size limit. */
const MAX_JOBS = 10_000;

const CAUSES = graphql(`
  query JobsOfCauses($task: String!, $first: Int!) {
    task(name: $task) {
      why {
        causes {
          kind
          code
          subcode
          signal
          errorTemplate
          meaning
          blame
          site
          host
          jobs
          examples(first: $first) {
            workId
          }
        }
      }
    }
  }
`);
export const RULE_TAGS = graphql(`
  query RuleTags {
    rulebook {
      rules {
        tag
      }
    }
  }
`);
const TAGGED = graphql(`
  query JobsWithTags($filter: JobFilter!, $rules: [String!]!, $withTags: JobFilter!) {
    findings(filter: $filter, rule: $rules, first: 0) {
      attempts
      examined
      flaggedWorkIds
    }
    attempts(filter: $withTags, first: 5000) {
      totalCount
      nodes {
        jobId
      }
    }
  }
`);

interface Resolved {
  /** The fields that replace those of the URL's filter. */
  changes: JobFilter;
  /** Sentences about jobs that may be missing. */
  warnings: string[];
  /** The meaning of the selected cause. */
  cause?: string;
}

function tooMany(found: number, listed: number): string[] {
  return found > listed ? [`Only ${count(listed)} of the ${count(found)} matching jobs are included.`] : [];
}

async function resolveCause(task: string | undefined, key: string, signal: AbortSignal): Promise<Resolved> {
  const causes = (task ? (await ask(CAUSES, { task, first: MAX_JOBS }, signal)).task?.why.causes : null) ?? [];
  const cause = causes[causeKeys(causes).indexOf(key)];
  if (!cause) return { changes: { workId: [] }, warnings: ["The task no longer has this cause. Remove the filter."] };
  return {
    changes: { workId: cause.examples.map(({ workId }) => workId) },
    warnings: tooMany(cause.jobs, cause.examples.length),
    cause: sentence(cause.meaning).replaceAll("`", ""),
  };
}

/** Selects the jobs that a rule or a person has given one of the filter's tags. */
async function resolveTags(withTags: JobFilter, signal: AbortSignal): Promise<Resolved> {
  const known = (await ask(RULE_TAGS, {}, signal)).rulebook.rules.map(({ tag }) => tag.toLowerCase());
  const rules = withTags.tag?.filter((tag) => known.includes(tag.toLowerCase())) ?? [];
  if (rules.length === 0) return { changes: {}, warnings: [] };

  const { findings, attempts } = await ask(TAGGED, { filter: { ...withTags, tag: null }, rules, withTags }, signal);
  const ids = [...new Set([...attempts.nodes.map(({ jobId }) => jobId), ...findings.flaggedWorkIds])];
  const warnings = [...tooMany(attempts.totalCount, attempts.nodes.length), ...tooMany(ids.length, MAX_JOBS)];
  if (findings.examined < findings.attempts)
    warnings.push(
      `The rules checked ${count(findings.examined)} of ${count(findings.attempts)} attempts: those that are running, and the largest. To check all, choose a shorter period or add a filter.`,
    );
  return { changes: { tag: null, workId: ids.slice(0, MAX_JOBS) }, warnings };
}

async function resolve(request: { filter: JobFilter; cause: string | null }, signal: AbortSignal): Promise<Resolved> {
  const { filter, cause } = request;
  const byCause = cause === null ? null : await resolveCause(filter.taskId?.[0], cause, signal);
  const byTags = filter.tag ? await resolveTags({ ...filter, ...byCause?.changes }, signal) : null;
  return {
    changes: { ...byCause?.changes, ...byTags?.changes },
    warnings: [...(byCause?.warnings ?? []), ...(byTags?.warnings ?? [])],
    cause: byCause?.cause,
  };
}

export interface Selection extends Omit<Resolved, "changes"> {
  /** Null until the filter has been resolved. */
  filter: JobFilter | null;
  error: string | null;
}

/** Follows the jobs that the URL selects. `usual` is the page's default period. */
export function selectJobs(usual: Range): { readonly current: Selection } {
  const filter = $derived(jobFilter(usual));
  const cause = $derived(route.params.get("cause"));
  const needsDiagnosis = $derived(cause !== null || filter.tag !== undefined);
  const result = liveCall(resolve, () => (needsDiagnosis ? { filter, cause } : null), 60);
  const current = $derived.by((): Selection => {
    if (!needsDiagnosis) return { filter, warnings: [], error: null };
    if (!result.data || result.isOutdated) return { filter: null, warnings: [], error: result.error };
    return { ...result.data, filter: { ...filter, ...result.data.changes }, error: null };
  });
  return {
    get current() {
      return current;
    },
  };
}
