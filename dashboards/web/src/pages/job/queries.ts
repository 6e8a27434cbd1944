// The queries of the job page.

import { CAUSE, INCIDENT } from "../../api/fragments";
import { graphql, type ResultOf } from "../../api/graphql";
import { REPORT } from "../../report/content";

export const QUEUE = graphql(`
  fragment QueueParts on Queue {
    at
    places {
      partition
      jobsAhead
      waitingJobs
    }
    priority
    factors {
      name
      value
    }
    fairShare
    usersAhead
    limit {
      description
    }
    summary
  }
`);
export const JOB = graphql(`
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
export const WHY = graphql(
  `
    query JobWhy($id: String!, $retry: Int) {
      job(id: $id) {
        attempts {
          queue {
            ...QueueParts
          }
        }
        why(retry: $retry) {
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
export const JOB_REPORT = graphql(
  `
    query JobReport($id: String!, $choice: ReportChoice!) {
      jobReport(id: $id, choice: $choice) {
        ...ReportParts
      }
    }
  `,
  [REPORT],
);
export const FILE = graphql(`
  query JobFile($id: String!, $choice: ReportChoice!, $isPdf: Boolean!) {
    jobReport(id: $id, choice: $choice) {
      pdf @include(if: $isPdf)
      csv @skip(if: $isPdf)
    }
  }
`);
export type Attempt = NonNullable<ResultOf<typeof JOB>["job"]>["attempts"][number];
