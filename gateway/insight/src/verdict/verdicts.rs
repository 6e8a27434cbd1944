//! The results of classifying a task's failures.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gridscope_schema::attempt::Attempt;
use gridscope_schema::catalogue::Blame;

use crate::finding::FindingKey;

/// How firm a verdict is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confidence {
    /// The scheduler, the job's wrapper or the program's own error says what the cause is.
    Recorded,
    /// Both controls agree: other users' jobs in the same place, and the task's own jobs elsewhere.
    Clear,
    /// One of the two controls is missing or small.
    Likely,
    /// There is too little evidence, and the blame is unknown.
    Thin,
}

/// The site, or the single host at a site, to which some failures are confined.
#[derive(Clone, Debug)]
pub struct Location {
    pub site: String,
    pub host: Option<String>,
}

/// Who is to blame for some failures or holds, and why.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub blame: Blame,
    pub confidence: Confidence,
    pub evidence: String,
    /// The location to which the failures are confined. The location is not necessarily to blame.
    pub location: Option<Location>,
    /// Whether jobs have succeeded at the location since the failures.
    pub has_recovered: bool,
    /// The blame that the exit code or the error suggests by itself.
    pub(crate) suggested_blame: Blame,
}

impl Verdict {
    /// Creates a verdict without a location. An unknown blame always gets thin confidence.
    pub(super) fn new(blame: Blame, confidence: Confidence, evidence: String) -> Verdict {
        let confidence = if blame == Blame::Unknown { Confidence::Thin } else { confidence };
        Verdict { blame, confidence, evidence, location: None, has_recovered: false, suggested_blame: Blame::Unknown }
    }

    /// Creates a verdict that blames nobody.
    pub(super) fn inconclusive(evidence: String) -> Verdict {
        Verdict::new(Blame::Unknown, Confidence::Thin, evidence)
    }
}

/// Where an attempt ran. A name is empty if it is unknown.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub site: String,
    pub host: String,
}

/// Identifies an attempt within its task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AttemptKey {
    /// The job's index among the task's jobs that have a case.
    pub job: usize,
    pub retry: u32,
}

/// All verdicts on one task, and the attempts that each verdict applies to.
#[derive(Default)]
pub struct TaskVerdicts {
    pub(crate) all: Vec<Verdict>,
    pub(crate) places_with_successes: BTreeSet<Place>,
    /// The index of each job, by work id.
    pub(super) job_indexes: HashMap<String, usize>,
    /// The index in `all` of each case's verdict.
    pub(super) verdict_indexes: BTreeMap<FindingKey, HashMap<AttemptKey, usize>>,
}

impl TaskVerdicts {
    /// Returns the index in `all` of the verdict on one finding of an attempt.
    pub(crate) fn index_of(&self, attempt: &Attempt, finding: &FindingKey) -> Option<usize> {
        let by_attempt = self.verdict_indexes.get(finding)?;
        let job = *self.job_indexes.get(attempt.work_id())?;
        by_attempt.get(&AttemptKey { job, retry: attempt.retry }).copied()
    }
}
