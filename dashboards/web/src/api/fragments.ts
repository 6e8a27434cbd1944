import { graphql, type ResultOf } from "./graphql";

export const COUNTS = graphql(`
  fragment Counts on StateCounts {
    total
    pending
    running
    held
    transferring
    succeeded
    failed
    cancelled
    unknown
    evicted
    retrying
    probesCutOff
  }
`);
export type Counts = ResultOf<typeof COUNTS>;

export const CAUSE = graphql(`
  fragment CauseParts on Cause {
    kind
    blame
    confidence
    evidence
    site
    fault
    meaning
    error
    errorLocation
    errorVariation
    errorExcerpt
    errorTemplate
    wastedCoreHours
    wastedGpuHours
    details
    advice
    code
    subcode
    signal
    reason
    host
    attempts
    jobs
    currentJobs
    latest
    sites {
      site
      attempts
    }
    remedies {
      text
      lines
      readyToRun
    }
    examples(first: 200) {
      job
    }
    logs {
      kind
      location
      url
    }
    matching {
      slots
      clauses {
        text
        slots
      }
    }
  }
`);
export type Cause = ResultOf<typeof CAUSE>;

export const INCIDENT = graphql(`
  fragment IncidentParts on Incident {
    id
    kind
    place
    title
    evidence
    since
    until
    silenced
    editable
    notes {
      id
      at
      text
    }
  }
`);
export type Incident = ResultOf<typeof INCIDENT>;

export const TASK_FINDINGS = graphql(`
  fragment TaskFindingsParts on TaskFindings {
    task
    taskId
    user
    attempts
    wastedCoreHours
    wastedGpuHours
    findings {
      rule
      tag
      fault
      attempts
      wastedCoreHours
      wastedGpuHours
      job
      jobId
      retry
      message
      advice
    }
  }
`);
export type TaskFindings = ResultOf<typeof TASK_FINDINGS>;

export const MOMENT = graphql(`
  fragment MomentParts on Moment {
    at
    running
    pending
    held
    retrying
    staleRunning
    staleQueued
    succeeded
    failed
    cancelled
    unknown
  }
`);
export type Moment = ResultOf<typeof MOMENT>;

export const HEALTH = graphql(`
  fragment HealthParts on Health {
    verdict
    grounds
    succeeded
    failed
    successRate
    cpuEfficiency
  }
`);
export type Health = ResultOf<typeof HEALTH>;

export const NOTICE = graphql(`
  fragment NoticeParts on Notice {
    id
    site
    kind
    text
    since
    until
  }
`);
export type Notice = ResultOf<typeof NOTICE>;

export const USAGE = graphql(`
  fragment UsageParts on UsageRow {
    coreSeconds
    gpuSeconds
    wastedCoreSeconds
    wastedShare
    idleCoreSeconds
    cpuEfficiency
  }
`);
