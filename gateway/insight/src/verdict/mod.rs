//! Whose fault a task's failures and holds are. An exit code suggests, and controls decide: other people's jobs in the
//! same place and hours, and the task's own jobs elsewhere. `docs/diagnosis.md` has the method.

mod controls;
mod places;
mod spread;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use gridscope_runtime::format::count;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::{Cause, Role};
use gridscope_schema::{UnixSeconds, catalogue};

pub use self::controls::{ControlGroup, Controls, SiteStatistics, Tally, Window};
pub(crate) use self::controls::{MIN_NODE_FAILURES, NODE_CHANCE};
use crate::rate::Rate;
use crate::sizing::Shortages;
use crate::{CauseKey, Finding, Kind, finding};

/// Attempts are counted in slots of this many seconds, by when they ended.
pub const SLOT_SECONDS: i64 = 1800;
/// A window grows by these many slots on each side, until there is enough in it to judge by.
const REACHES: [i64; 5] = [0, 1, 2, 6, 24];
pub const FARTHEST_SECONDS: i64 = (REACHES[4] + 1) * SLOT_SECONDS;

/// Any grid loses up to about this share of its jobs to nobody's fault.
const USUAL_LOSS: f64 = 0.06;

pub fn slot(at: UnixSeconds) -> i64 {
    at.div_euclid(SLOT_SECONDS)
}

/// How a failure looks, as far as two people's can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Signature {
    /// A code and a signal.
    Exit(Option<i64>, Option<i64>),
    /// A code and a subcode.
    Hold(Option<i64>, Option<i64>),
}

impl Signature {
    /// Whether a place can have caused it, as against the job's request or a person. `blame` is that of a failed attempt.
    pub fn may_be_local(self, blame: Option<Blame>) -> bool {
        let blame = match self {
            Signature::Exit(..) => blame,
            // What a policy held a job for is only in its words.
            Signature::Hold(None | Some(3 | 21 | 26 | 34), _) => return false,
            Signature::Hold(code, subcode) => {
                let entry = catalogue::stop(&Cause { code, subcode: subcode.unwrap_or(0), ..Cause::default() });
                if !entry.is_fault() {
                    return false;
                }
                Some(entry.blame)
            }
        };
        !matches!(blame, Some(Blame::Request | Blame::Scheduler))
    }

    /// As in "3 attempts ...".
    fn words(self) -> String {
        match self {
            Signature::Exit(_, Some(signal)) => format!("died of signal {signal}"),
            Signature::Exit(Some(code), _) if code != 0 => format!("failed with {code}"),
            Signature::Hold(Some(code), subcode) => format!("were held with {code}/{}", subcode.unwrap_or(0)),
            Signature::Hold(..) => "were held in this way".into(),
            Signature::Exit(..) => "ended in this way".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confidence {
    Recorded,
    Clear,
    Likely,
    Thin,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub blame: Blame,
    pub confidence: Confidence,
    pub evidence: String,
    /// The site, and the machine there, to which it is confined. They may be blameless.
    pub place: Option<(String, Option<String>)>,
    /// Jobs have succeeded there since.
    pub is_over: bool,
}

impl Verdict {
    fn new(blame: Blame, confidence: Confidence, evidence: String) -> Verdict {
        let confidence = if blame == Blame::Unknown { Confidence::Thin } else { confidence };
        Verdict { blame, confidence, evidence, place: None, is_over: false }
    }
}

/// A site and a machine. Either is empty where it is unknown.
type Place = (String, String);

#[derive(Clone)]
struct Case {
    job: usize,
    retry: u32,
    place: usize,
    at: UnixSeconds,
    is_last: bool,
    /// A job that is retried fails again for the same reason, so only its first failure in a place counts in a rate.
    is_first_at_site: bool,
    is_first_on_host: bool,
    verdict: Option<usize>,
}

/// The cases with one signature.
#[derive(Clone)]
struct Group {
    signature: Signature,
    /// By the catalogue.
    suggested: Blame,
    /// It is the scheduler's own account, and no exit code.
    is_recorded: bool,
    resource: Option<Resource>,
    cases: Vec<Case>,
}

/// Takes all of a task's attempts that came to grief, and counts of those that succeeded.
#[derive(Clone, Default)]
pub struct TaskFailures {
    jobs: HashMap<String, usize>,
    numbers: HashMap<Place, usize>,
    places: Vec<Place>,
    groups: BTreeMap<CauseKey, Group>,
    /// By place, then by slot.
    successes: BTreeMap<usize, BTreeMap<i64, f64>>,
    /// Likewise, each attempt that has a case and did not succeed.
    troubles: BTreeMap<usize, BTreeMap<i64, f64>>,
    pub shortages: Shortages,
}

#[derive(Default)]
pub struct Verdicts {
    jobs: HashMap<String, usize>,
    cases: BTreeMap<CauseKey, HashMap<(usize, u32), usize>>,
    pub(crate) all: Vec<Verdict>,
    /// Where the task's jobs have succeeded: sites, and machines.
    pub(crate) usable: BTreeSet<Place>,
}

impl Verdicts {
    pub(crate) fn of(&self, attempt: &Attempt, key: &CauseKey) -> Option<usize> {
        self.cases.get(key)?.get(&(*self.jobs.get(&attempt.job_id)?, attempt.retry)).copied()
    }
}

/// What the controls are wanted for.
#[derive(Default)]
pub struct Wanted {
    pub failures: u64,
    pub first: UnixSeconds,
    pub last: UnixSeconds,
    /// With the failures on each.
    pub hosts: BTreeMap<String, u64>,
}

impl Wanted {
    /// The slots that are enough to judge by at a busy site.
    pub fn near(&self) -> Window {
        slot(self.first) - REACHES[2]..=slot(self.last) + REACHES[2]
    }
}

impl Group {
    fn is_policy(&self) -> bool {
        matches!(self.suggested, Blame::Request | Blame::Scheduler)
            || (self.is_recorded && self.suggested == Blame::Node)
    }

    fn open(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().filter(|case| case.verdict.is_none())
    }

    /// Gives the verdict to the open cases that `picks`, if there are any.
    fn close(&mut self, verdicts: &mut Vec<Verdict>, verdict: Verdict, picks: impl Fn(&Case) -> bool) {
        let open = self.cases.iter_mut().filter(|case| case.verdict.is_none() && picks(case));
        if open.map(|case| case.verdict = Some(verdicts.len())).count() > 0 {
            verdicts.push(verdict);
        }
    }
}

fn is_judged(attempt: &Attempt, finding: &Finding) -> bool {
    let has_ended_badly = matches!(finding.kind, Kind::Failure | Kind::Removal) && attempt.state.is_wasted();
    finding.is_fault && (finding.kind == Kind::Hold || has_ended_badly)
}

/// Whether Slurm says so of the job or of one of its steps, whatever the exit code is.
fn has_lost_node(attempt: &Attempt) -> bool {
    let of_steps = attempt.accounts.steps.iter().map(|step| &step.state);
    of_steps.chain([&attempt.keyword]).any(|state| state.as_deref() == Some("NODE_FAIL"))
}

impl TaskFailures {
    fn place(&mut self, site: Option<&str>, host: Option<&str>) -> usize {
        let place: Place = (site.unwrap_or_default().into(), host.unwrap_or_default().into());
        *self.numbers.entry(place).or_insert_with_key(|place| {
            self.places.push(place.clone());
            self.places.len() - 1
        })
    }

    pub fn add_successes(&mut self, site: Option<&str>, host: Option<&str>, at: UnixSeconds, count: u64) {
        let place = self.place(site, host);
        *self.successes.entry(place).or_default().entry(slot(at)).or_default() += count as f64;
    }

    pub fn add(&mut self, attempt: &Attempt) {
        if matches!(attempt.description.role, Role::Manager | Role::Probe) {
            return;
        }
        let mut is_counted = !attempt.state.is_wasted();
        for finding in finding::of_attempt(attempt) {
            self.shortages.add(attempt, &finding);
            if !is_judged(attempt, &finding) {
                continue;
            }
            let is_placed = finding.host.is_some() || finding.kind == Kind::Failure;
            let place = self.place(attempt.site.as_deref().filter(|_| is_placed), finding.host.as_deref());
            let (next, at) = (self.jobs.len(), finding.at.unwrap_or(attempt.updated));
            let job = *self.jobs.entry(attempt.job_id.clone()).or_insert(next);
            let group = self.groups.entry(finding.key()).or_insert_with(|| Group {
                signature: match finding.kind {
                    Kind::Hold => Signature::Hold(finding.code, finding.subcode),
                    _ => Signature::Exit(finding.code, finding.signal),
                },
                suggested: finding.blame,
                is_recorded: finding.kind != Kind::Failure
                    || finding.code.or(finding.signal).is_none()
                    || has_lost_node(attempt),
                resource: finding.resource,
                cases: Vec::new(),
            });
            if group.cases.last().is_some_and(|case| (case.job, case.retry) == (job, attempt.retry)) {
                continue;
            }
            let (retry, is_last) = (attempt.retry, finding.is_current);
            let (is_first_at_site, is_first_on_host) = (false, false);
            group.cases.push(Case {
                job,
                retry,
                place,
                at,
                is_last,
                is_first_at_site,
                is_first_on_host,
                verdict: None,
            });
            if !std::mem::replace(&mut is_counted, true) {
                *self.troubles.entry(place).or_default().entry(slot(at)).or_default() += 1.0;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// By site. An unknown one is left out.
    pub fn wanted(&self) -> BTreeMap<String, Wanted> {
        let mut sites: BTreeMap<String, Wanted> = BTreeMap::new();
        for case in self.groups.values().filter(|group| !group.is_policy()).flat_map(|group| &group.cases) {
            let (site, host) = &self.places[case.place];
            let it = sites.entry(site.clone()).or_insert(Wanted { first: case.at, last: case.at, ..Wanted::default() });
            (it.failures, it.first, it.last) = (it.failures + 1, it.first.min(case.at), it.last.max(case.at));
            *it.hosts.entry(host.clone()).or_default() += 1;
        }
        sites.remove("");
        sites
    }

    pub fn judge(mut self, controls: &Controls) -> Verdicts {
        let (mut groups, mut all) = (std::mem::take(&mut self.groups), Vec::new());
        let mut court = Classifier { own: &self, controls, scenes: HashMap::new() };
        for group in groups.values_mut() {
            group.cases.sort_by_key(|case| (case.job, case.retry));
            let (mut sites, mut hosts) = (HashSet::new(), HashSet::new());
            for case in &mut group.cases {
                case.is_first_at_site = sites.insert((case.job, &self.places[case.place].0));
                case.is_first_on_host = hosts.insert((case.job, case.place));
            }
            if !group.is_policy() {
                court.blame_nodes(group, &mut all);
                court.blame_sites(group, &mut all);
            }
            court.judge_the_rest(group, &mut all);
            court.note_missing_controls(group, &mut all);
        }
        let numbered =
            |group: Group| group.cases.iter().filter_map(|it| Some(((it.job, it.retry), it.verdict?))).collect();
        Verdicts {
            cases: groups.into_iter().map(|(key, group)| (key, numbered(group))).collect(),
            usable: self.successes.keys().map(|place| self.places[*place].clone()).collect(),
            jobs: self.jobs,
            all,
        }
    }
}

struct Classifier<'a> {
    own: &'a TaskFailures,
    controls: &'a Controls,
    scenes: HashMap<(&'a str, Window, Option<Signature>), SiteStatistics>,
}

/// Picks places by their numbers, and slots.
type Where<'a> = &'a dyn Fn(usize, i64) -> bool;

fn total(counts: &BTreeMap<usize, BTreeMap<i64, f64>>, picks: Where) -> f64 {
    let of_place = |(place, slots): (&usize, &BTreeMap<i64, f64>)| {
        slots.iter().filter(|(slot, _)| picks(*place, **slot)).map(|(_, count)| count).sum::<f64>()
    };
    counts.iter().map(of_place).sum()
}

/// `3 of 40`
fn out_of(rate: Rate) -> String {
    format!("{} of {}", count(rate.failed as u64), count(rate.ended as u64))
}

/// `3 of your 40 attempts`
fn yours(rate: Rate) -> String {
    match (rate.failed as u64, rate.ended as u64) {
        (1, 1) => "Your 1 attempt".into(),
        (failed, ended) if failed == ended => format!("All {} of your attempts", count(ended)),
        (failed, ended) => format!("{} of your {} attempts", count(failed), count(ended)),
    }
}

impl<'a> Classifier<'a> {
    fn site_of(&self, place: usize) -> &'a str {
        &self.own.places[place].0
    }

    fn scene(&mut self, site: &'a str, window: &Window, signature: Option<Signature>) -> &SiteStatistics {
        self.scenes
            .entry((site, window.clone(), signature))
            .or_insert_with(|| self.controls.scene(site, window, signature))
    }

    /// For tests: the open cases against the successes, with each job once at each site.
    fn rate(&self, group: &Group, picks: Where) -> Rate {
        let failed = group.open().filter(|it| it.is_first_at_site && picks(it.place, slot(it.at))).count() as f64;
        Rate { failed, ended: failed + total(&self.own.successes, picks) }
    }

    /// For sentences: the open cases against all attempts that ended, as the task's own pages count them.
    fn attempts(&self, group: &Group, picks: Where) -> Rate {
        let failed = group.open().filter(|it| picks(it.place, slot(it.at))).count() as f64;
        Rate { failed, ended: failed.max(total(&self.own.successes, picks) + total(&self.own.troubles, picks)) }
    }

    /// Says so in each verdict on a case for which other people's jobs could not be fetched.
    fn note_missing_controls(&self, group: &Group, verdicts: &mut [Verdict]) {
        let lacks_controls =
            |case: &&Case| !group.is_policy() && self.controls.is_missing(self.site_of(case.place), case.at);
        for number in BTreeSet::from_iter(group.cases.iter().filter(lacks_controls).filter_map(|case| case.verdict)) {
            let verdict = &mut verdicts[number];
            if verdict.confidence == Confidence::Recorded {
                continue;
            }
            verdict.evidence += " Other users' jobs could not be fetched for all or some of these attempts, so a fault of a site or a machine may have been missed.";
            if verdict.confidence == Confidence::Clear {
                verdict.confidence = Confidence::Likely;
            }
        }
    }

    fn words(&self, group: &Group, rate: Rate) -> String {
        let words = group.signature.words();
        if rate.failed == 1.0 { words.replace("were ", "was ") } else { words }
    }
}

#[cfg(test)]
mod tests {
    use gridscope_schema::attempt::State;

    use super::*;

    #[test]
    fn a_verdict_says_when_its_controls_could_not_be_fetched() {
        let mut inquiry = TaskFailures::default();
        for job in 0..10 {
            inquiry.add(&Attempt {
                job_id: job.to_string(),
                is_last: true,
                state: State::Failed,
                exit_code: Some(139),
                site: Some("lab".into()),
                ended: Some(1000),
                ..Attempt::default()
            });
        }
        let admits_a_gap = |missing_before| {
            let mut controls = Controls::default();
            controls.missing_before.insert("lab".into(), missing_before);
            inquiry.clone().judge(&controls).all[0].evidence.contains("could not be fetched")
        };
        assert_eq!([admits_a_gap(i64::MAX), admits_a_gap(1001), admits_a_gap(1000)], [true, true, false]);
    }
}
