//! A task's own attempts, in the form that the classifier works on.

use std::collections::{BTreeMap, HashMap, HashSet};

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;

use super::signature::FailureSignature;
use super::verdicts::{AttemptKey, Place, Verdict};
use super::windows::time_bucket;

/// An index into `TaskHistory::places`.
pub(super) type PlaceIndex = usize;

/// Selects attempts by their place and their time bucket.
pub(super) type AttemptFilter<'a> = &'a dyn Fn(PlaceIndex, i64) -> bool;

/// Numbers of attempts, by place and then by time bucket.
#[derive(Clone, Default)]
pub(super) struct PlaceCounts {
    pub by_place: BTreeMap<PlaceIndex, BTreeMap<i64, f64>>,
}

impl PlaceCounts {
    pub fn add(&mut self, place: PlaceIndex, at: UnixSeconds, count: f64) {
        *self.by_place.entry(place).or_default().entry(time_bucket(at)).or_default() += count;
    }

    pub fn total(&self, filter: AttemptFilter) -> f64 {
        let mut total = 0.0;
        for (&place, by_bucket) in &self.by_place {
            for (&bucket, count) in by_bucket {
                if filter(place, bucket) {
                    total += count;
                }
            }
        }
        total
    }
}

/// Where and when a task's attempts succeeded and failed.
#[derive(Clone, Default)]
pub(super) struct TaskHistory {
    pub places: Vec<Place>,
    place_indexes: HashMap<Place, PlaceIndex>,
    pub successes: PlaceCounts,
    /// The attempts that have a case and did not succeed. An attempt with several cases counts once.
    pub failures: PlaceCounts,
    /// The number of the owner's other jobs that count as the task's own, because the task is too small to judge by.
    pub similar_jobs: u64,
}

impl TaskHistory {
    /// Returns the index of a place, and adds the place if it is new.
    pub fn intern_place(&mut self, site: Option<&str>, host: Option<&str>) -> PlaceIndex {
        let place = Place { site: site.unwrap_or_default().into(), host: host.unwrap_or_default().into() };
        *self.place_indexes.entry(place).or_insert_with_key(|place| {
            self.places.push(place.clone());
            self.places.len() - 1
        })
    }
}

/// One failure or hold of one attempt.
#[derive(Clone)]
pub(super) struct Case {
    pub attempt: AttemptKey,
    pub place: PlaceIndex,
    pub at: UnixSeconds,
    /// Whether the job is still in the state that this case left it in.
    pub is_current: bool,
    /// Whether this is the job's first case in its group at this site.
    ///
    /// A job that is retried fails again for the same reason, so only its first failure counts in a rate.
    pub is_first_at_site: bool,
    /// Whether this is the job's first case in its group on this host.
    pub is_first_on_host: bool,
    /// The index of the case's verdict. A case without a verdict is *open*.
    pub verdict_index: Option<usize>,
}

impl Case {
    pub fn bucket(&self) -> i64 {
        time_bucket(self.at)
    }
}

/// The cases that have the same codes and meaning.
#[derive(Clone)]
pub(super) struct CaseGroup {
    pub signature: FailureSignature,
    /// The blame that the catalogues assign from the code or the error alone.
    pub catalogue_blame: Blame,
    /// Whether `catalogue_blame` follows from the text of the program's error.
    pub is_blamed_by_error: bool,
    pub error_template: Option<u32>,
    /// Whether the scheduler itself recorded the cause, as opposed to passing on the program's exit code.
    pub is_recorded: bool,
    pub exceeded_resource: Option<Resource>,
    pub cases: Vec<Case>,
}

impl CaseGroup {
    /// Whether the blame depends on the controls, which are other users' jobs and the task's jobs elsewhere. It does
    /// not for a limit, a policy or a recorded node failure.
    pub fn needs_controls(&self) -> bool {
        let is_limit_or_policy = matches!(self.catalogue_blame, Blame::Request | Blame::Scheduler);
        let is_recorded_node_failure = self.is_recorded && self.catalogue_blame == Blame::Node;
        !is_limit_or_policy && !is_recorded_node_failure
    }

    /// Whether the catalogue blames the task's program or input.
    pub fn points_to_task(&self) -> bool {
        matches!(self.catalogue_blame, Blame::Code | Blame::Input)
    }

    /// Whether the catalogue blames a site or a host.
    pub fn points_to_place(&self) -> bool {
        matches!(self.catalogue_blame, Blame::Site | Blame::Node)
    }

    /// Returns the blame to assign if the task itself turns out to be at fault.
    pub fn task_blame(&self) -> Blame {
        if self.catalogue_blame == Blame::Input { Blame::Input } else { Blame::Code }
    }

    /// Sorts the cases by job and retry, and marks each job's first case at each site and on each host.
    pub fn sort_and_mark_first_cases(&mut self, places: &[Place]) {
        self.cases.sort_by_key(|case| case.attempt);
        let mut jobs_at_sites = HashSet::new();
        let mut jobs_on_hosts = HashSet::new();
        for case in &mut self.cases {
            case.is_first_at_site = jobs_at_sites.insert((case.attempt.job, &places[case.place].site));
            case.is_first_on_host = jobs_on_hosts.insert((case.attempt.job, case.place));
        }
    }

    /// Returns the cases that have no verdict yet.
    pub fn open_cases(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().filter(|case| case.verdict_index.is_none())
    }

    /// Gives a verdict to the open cases that it `applies_to`. The verdict is stored only if there is such a case.
    pub fn assign(&mut self, verdicts: &mut Vec<Verdict>, verdict: Verdict, applies_to: impl Fn(&Case) -> bool) {
        let mut is_used = false;
        for case in &mut self.cases {
            if case.verdict_index.is_none() && applies_to(case) {
                case.verdict_index = Some(verdicts.len());
                is_used = true;
            }
        }
        if is_used {
            verdicts.push(Verdict { suggested_blame: self.catalogue_blame, ..verdict });
        }
    }

    /// Returns the index of the verdict on each attempt.
    pub fn verdict_indexes(&self) -> HashMap<AttemptKey, usize> {
        self.cases.iter().filter_map(|case| Some((case.attempt, case.verdict_index?))).collect()
    }
}
