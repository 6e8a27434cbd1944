//! The last step of the classification: the failures that no host or site is to blame for.
//!
//! These failures have a cause that the scheduler recorded, or are the task's own fault, or stay unexplained.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_runtime::format::{count, counted};
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;

use super::cases::{Case, CaseGroup, PlaceIndex};
use super::classifier::{BACKGROUND_FAILURE_FRACTION, Classifier, all_attempts, format_own_rate, format_rate};
use super::verdicts::{Confidence, Location, Verdict};
use super::windows::{TimeWindow, enclose, widen};
use crate::rate::{BAD_FRACTION, FailureRate};

/// The p-value below which a difference between two rates counts as real.
const P_VALUE: f64 = 1e-3;
/// The typical number of attempts that a job makes before it fails for good.
const ATTEMPTS_PER_FAILED_JOB: f64 = 3.0;

/// How other users' jobs fared at the sites and in the hours of the task's failures.
#[derive(Default)]
struct OtherUsers {
    attempts: FailureRate,
    /// The same attempts, with only failures that have the task's signature counted as failures.
    attempts_with_signature: FailureRate,
    /// The failure rate after each user has been scaled down to a few attempts.
    capped_rate: FailureRate,
    /// The highest number of users, at any one site, whose tasks fail everywhere with the task's signature.
    users_failing_everywhere: usize,
    /// The highest number of users in any one site's control group.
    users: usize,
    /// Whether some site's control group is bad, with several users who fail in the same way.
    has_outage: bool,
}

impl OtherUsers {
    /// Returns a sentence with a leading space, or an empty string if other users ran nothing there.
    fn describe(&self) -> String {
        if self.attempts.ended <= 0.0 {
            return String::new();
        }
        let rate = format_rate(self.attempts);
        let failed_with_signature = self.attempts_with_signature.failed;
        let fail_in_other_ways =
            self.attempts.fraction() > BACKGROUND_FAILURE_FRACTION && failed_with_signature < self.attempts.failed;
        if !fail_in_other_ways {
            return format!(" Of other users' attempts there in those hours, {rate} failed.");
        }
        let with_signature = if failed_with_signature > 0.0 {
            format!("only {}", count(failed_with_signature as u64))
        } else {
            "none".into()
        };
        format!(" Of other users' attempts there in those hours, {rate} failed, but {with_signature} in this way.")
    }

    /// Whether the signature is so common among other users' tasks that a shared service may be down.
    fn fail_everywhere_too(&self) -> bool {
        self.users_failing_everywhere >= 2 && self.users_failing_everywhere > self.users
    }

    /// Whether other users' failures cast doubt on blaming the task.
    fn cast_doubt(&self) -> bool {
        let with_signature = self.attempts_with_signature;
        self.has_outage || (with_signature.failed >= 3.0 && with_signature.fraction() >= BAD_FRACTION)
    }
}

impl<'a> Classifier<'a> {
    /// Gives a verdict to every case that is still open.
    pub fn classify_remaining(&mut self, group: &mut CaseGroup, verdicts: &mut Vec<Verdict>) {
        if !group.needs_controls() || (group.is_recorded && group.points_to_task()) {
            let verdict = self.recorded_verdict(group);
            group.assign(verdicts, verdict, |_| true);
            return;
        }
        self.classify_task_specific_sites(group, verdicts);
        if group.is_blamed_by_error {
            let attempts = self.attempt_rate(group, &all_attempts);
            let evidence =
                format!("{} had this error{}.", format_own_rate(attempts), self.describe_places(group, attempts));
            group.assign(verdicts, Verdict::new(group.catalogue_blame, Confidence::Recorded, evidence), |_| true);
            return;
        }
        if !group.points_to_place() && !self.job_rate(group, &all_attempts).is_bad() {
            self.blame_repeatedly_failing_jobs(group, verdicts);
        }
        let verdict = self.overall_verdict(group);
        group.assign(verdicts, verdict, |_| true);
    }

    /// Returns the window from the first to the last open case at each site, including the unknown site.
    fn open_windows_by_site(&self, group: &CaseGroup) -> BTreeMap<&'a str, TimeWindow> {
        let mut windows = BTreeMap::new();
        for case in group.open_cases() {
            let case_window = case.bucket()..=case.bucket();
            let window = windows.entry(self.site_of(case.place)).or_insert(case_window.clone());
            *window = enclose(window, &case_window);
        }
        windows
    }

    /// Returns the sites that have open cases. The unknown site is included, with an empty name.
    fn open_sites(&self, group: &CaseGroup) -> Vec<&'a str> {
        self.open_windows_by_site(group).into_keys().collect()
    }

    fn job_rate_at(&self, group: &CaseGroup, site: &str) -> FailureRate {
        self.job_rate(group, &|place, _| self.site_of(place) == site)
    }

    /// Sums the control groups of the selected sites, around the times of the open cases.
    fn other_users(&mut self, group: &CaseGroup, is_selected: impl Fn(&str) -> bool) -> OtherUsers {
        let mut others = OtherUsers::default();
        for (site, window) in self.open_windows_by_site(group) {
            if !is_selected(site) {
                continue;
            }
            let window = widen(&window, 2);
            let at_site = &self.site_statistics(site, &window, None).control_group;
            others.attempts += at_site.attempts;
            others.capped_rate += at_site.capped_rate;
            others.users = others.users.max(at_site.users);
            let failing_everywhere = at_site.excluded_users_by_signature.get(&group.signature).copied().unwrap_or(0);
            others.users_failing_everywhere = others.users_failing_everywhere.max(failing_everywhere);
            let share_a_signature = at_site.failing_users_by_signature.values().any(|users| *users >= 2);
            others.has_outage |= at_site.is_bad() && share_a_signature;

            let with_signature = &self.site_statistics(site, &window, Some(group.signature)).control_group;
            others.attempts_with_signature += with_signature.attempts;
        }
        others
    }

    /// Returns the verdict for a cause that needs no statistics. It takes the catalogue's blame.
    fn recorded_verdict(&self, group: &CaseGroup) -> Verdict {
        let attempts = self.attempt_rate(group, &all_attempts);
        let mut evidence = format!("{} {}", format_own_rate(attempts), group.signature.verb_phrase(attempts.failed));
        evidence += if group.is_recorded { ", by the scheduler's own record." } else { "." };
        if group.exceeded_resource == Some(Resource::Time)
            && let [site] = self.open_sites(group)[..]
            && !site.is_empty()
        {
            let elsewhere = self.job_rate(group, &|place, _| self.site_of(place) != site);
            if self.job_rate_at(group, site).p_value_against(elsewhere) < P_VALUE {
                evidence += &format!(" All were at {site}, whose machines may be slower than the others.");
            }
        }
        Verdict::new(group.catalogue_blame, Confidence::Recorded, evidence)
    }

    /// Gives a verdict for each site where the task fails far more than elsewhere, although no outage is proven.
    fn classify_task_specific_sites(&mut self, group: &mut CaseGroup, verdicts: &mut Vec<Verdict>) {
        let mut bad_sites = self.open_sites(group);
        bad_sites.retain(|site| !site.is_empty() && self.job_rate_at(group, site).is_bad());
        let baseline = self.job_rate(group, &|place, _| !bad_sites.contains(&self.site_of(place)));
        let stands_out = |site: &&str| {
            let here = self.job_rate_at(group, site);
            here.fraction() > 4.0 * baseline.fraction() && here.p_value_against(baseline) < P_VALUE / 10.0
        };
        let outlier_sites: Vec<&str> = bad_sites.iter().copied().filter(stands_out).collect();

        for site in outlier_sites {
            let others = self.other_users(group, |other_site| other_site == site);
            let here = self.attempt_rate(group, &|place, _| self.site_of(place) == site);
            let elsewhere = self.attempt_rate(group, &|place, _| !bad_sites.contains(&self.site_of(place)));
            let conclusion = if others.capped_rate.is_good() {
                "The problem is therefore specific to this task at this site. Check its software, the site's copy of its input, and its memory use there."
            } else if others.capped_rate.is_bad() {
                "The site may be at fault, as other users' jobs failed there too."
            } else {
                "Other users' jobs there do not show whether the site is at fault, or only this task fails there."
            };
            let evidence = format!(
                "{} at {site} {}, against {} elsewhere.{} {conclusion}",
                format_own_rate(here),
                group.signature.verb_phrase(here.failed),
                format_rate(elsewhere),
                others.describe()
            );
            let location = Some(Location { site: site.into(), host: None });
            let verdict = Verdict { location, ..Verdict::inconclusive(evidence) };
            group.assign(verdicts, verdict, |case| self.site_of(case.place) == site);
        }
    }

    /// Blames the task if the same few jobs fail wherever they run, while its other jobs succeed.
    fn blame_repeatedly_failing_jobs(&self, group: &mut CaseGroup, verdicts: &mut Vec<Verdict>) {
        let retries = Retries::of(group);
        let job_rate = self.job_rate(group, &all_attempts);
        let first_tries = FailureRate { failed: retries.failed_jobs as f64, ended: job_rate.ended };
        if retries.repeating_jobs.is_empty() || retries.rate.p_value_against(first_tries) >= P_VALUE * 5.0 {
            return;
        }
        let sites: BTreeSet<&str> = retries.repeating_places.iter().map(|place| self.site_of(*place)).collect();
        let job_count = retries.repeating_jobs.len();
        let evidence = format!(
            "The same {} {} {} times, on {} at {}, while {} of the task succeeded.",
            counted(job_count as u64, "job"),
            group.signature.verb_phrase(job_count as f64),
            count(retries.repeating_cases as u64),
            counted(retries.repeating_places.len() as u64, "machine"),
            counted(sites.len() as u64, "site"),
            counted(job_rate.succeeded() as u64, "other job"),
        );
        let confidence = if sites.len() > 1 { Confidence::Clear } else { Confidence::Likely };
        let verdict = Verdict::new(group.task_blame(), confidence, evidence);
        // If hardly any retry gets past the failure, the verdict also covers jobs that have not been retried yet.
        let retries_rarely_help = retries.rate.fraction() >= 0.8;
        group.assign(verdicts, verdict, |case| {
            retries.repeating_jobs.contains(&case.attempt.job) || (retries_rarely_help && case.is_current)
        });
    }

    /// Returns one verdict for all open cases, by comparing the task's overall failure rate with other users' rate.
    fn overall_verdict(&mut self, group: &CaseGroup) -> Verdict {
        let rate = self.overall_job_rate(group);
        let others = self.other_users(group, |_| true);
        let sites = self.open_sites(group);
        let known_sites: Vec<&str> = sites.iter().copied().filter(|site| !site.is_empty()).collect();

        let attempts = self.attempt_rate(group, &all_attempts);
        let evidence = format!(
            "{} {}{}.{}",
            format_own_rate(attempts),
            group.signature.verb_phrase(attempts.failed),
            self.describe_places(group, attempts),
            others.describe()
        );

        if others.fail_everywhere_too() && group.catalogue_blame != Blame::Code {
            let users = counted(others.users_failing_everywhere as u64, "other user");
            let reason =
                format!(" The tasks of {users} fail in the same way at every site, so a shared service may be down.");
            return Verdict::inconclusive(evidence + &reason);
        }

        let others_do_well = others.capped_rate.is_good();
        let points_to_place = group.points_to_place();
        let fails_at = |site: &str| self.job_rate_at(group, site).fraction() > rate.fraction() / 2.0;
        let is_widespread = rate.is_bad() && known_sites.iter().filter(|site| fails_at(site)).count() >= 2;
        if is_widespread && (!points_to_place || others_do_well) {
            let confidence = if others_do_well && !points_to_place { Confidence::Clear } else { Confidence::Likely };
            return Verdict::new(group.task_blame(), confidence, evidence);
        }

        let is_worse_than_others =
            exceeds_other_users(group, rate, &others, sites.len()) || (rate.is_bad() && others_do_well);
        if !points_to_place && is_worse_than_others {
            return Verdict::new(group.task_blame(), Confidence::Likely, evidence);
        }

        // An exit code that points to the program is believed, unless the failures are so rare that they can be chance.
        let is_spread_out = rate.failed >= 5.0 && rate.lower_bound() > BACKGROUND_FAILURE_FRACTION;
        let is_plain_crash = group.catalogue_blame == Blame::Code
            && (rate.fraction() >= 0.5 || is_spread_out || self.history.similar_jobs > 0)
            && !others.cast_doubt()
            && group.cases.iter().any(|case| case.is_current);
        if is_plain_crash {
            let reason = if rate.ended < 3.0 && others.attempts.ended < 3.0 {
                " There are few jobs to compare with, so the blame is based on the exit code."
            } else {
                " No machine or site stands out, and the exit code points to the program."
            };
            return Verdict::new(group.task_blame(), Confidence::Likely, evidence + reason);
        }

        let reason = if rate.is_good() {
            " The failures are too scattered to point to one cause."
        } else {
            " These are too few failures to find a cause."
        };
        Verdict::inconclusive(evidence + reason + catalogue_hint(group.catalogue_blame))
    }

    /// Returns a clause that says where the open cases happened, such as ", at 3 sites" or ", all at A, on 10 machines".
    fn describe_places(&self, group: &CaseGroup, attempts: FailureRate) -> String {
        let mut sites = self.open_sites(group);
        sites.retain(|site| !site.is_empty());
        let places = group.open_cases().map(|case| case.place);
        let hosts: BTreeSet<PlaceIndex> = places.filter(|place| !self.history.places[*place].host.is_empty()).collect();
        let mut clause = describe_sites(&sites, attempts.failed);
        if sites.len() <= 1 && hosts.len() > 1 {
            clause += &format!(", on {}", counted(hosts.len() as u64, "machine"));
        }
        clause
    }

    /// Returns the rate of the open cases among all of the task's jobs, including jobs that failed in other ways.
    ///
    /// Without those jobs, a few failures of one kind would look like the rule in a task where nothing succeeds.
    fn overall_job_rate(&self, group: &CaseGroup) -> FailureRate {
        let mut rate = self.job_rate(group, &all_attempts);
        let other_failures = (self.history.failures.total(&all_attempts) - group.cases.len() as f64).max(0.0);
        rate.ended += other_failures / ATTEMPTS_PER_FAILED_JOB;
        rate
    }
}

/// What happened when the jobs with open cases were retried.
#[derive(Default)]
struct Retries {
    failed_jobs: usize,
    /// The outcomes of the retries. Failing on a new host is a failure, and getting past the last case is a success.
    rate: FailureRate,
    /// The jobs that failed on several hosts, and either are still failed or failed at least three times.
    repeating_jobs: BTreeSet<usize>,
    /// The places where the repeating jobs failed.
    repeating_places: BTreeSet<PlaceIndex>,
    /// The number of open cases that the repeating jobs have.
    repeating_cases: usize,
}

impl Retries {
    fn of(group: &CaseGroup) -> Retries {
        let mut retries = Retries::default();
        let open_cases: Vec<&Case> = group.open_cases().collect();
        for job_cases in open_cases.chunk_by(|a, b| a.attempt.job == b.attempt.job) {
            let places: BTreeSet<PlaceIndex> = job_cases.iter().map(|case| case.place).collect();
            let last_case = job_cases[job_cases.len() - 1];
            retries.failed_jobs += 1;
            retries.rate += FailureRate::all_failed(places.len() as f64 - 1.0);
            if !last_case.is_current {
                retries.rate += FailureRate::all_succeeded(1.0);
            }
            if places.len() >= 2 && (last_case.is_current || job_cases.len() >= 3) {
                retries.repeating_jobs.insert(last_case.attempt.job);
                retries.repeating_places.extend(places);
                retries.repeating_cases += job_cases.len();
            }
        }
        retries
    }
}

/// Whether the task's `rate` is significantly above the background, and more than twice other users' rate.
fn exceeds_other_users(group: &CaseGroup, rate: FailureRate, others: &OtherUsers, site_count: usize) -> bool {
    // An outage can look like bad input, and at a single site it can look like anything. In those two situations all
    // of the other users' failures count. Otherwise only their failures with the task's signature count.
    let is_distinct_from_outage =
        group.catalogue_blame != Blame::Input && (site_count > 1 || others.capped_rate.fraction() < BAD_FRACTION);
    let baseline = if is_distinct_from_outage { others.attempts_with_signature } else { others.attempts };
    rate.failed >= 5.0
        && rate.lower_bound() > BACKGROUND_FAILURE_FRACTION
        && rate.fraction() > 2.0 * baseline.fraction()
        && rate.p_value_against(baseline) < P_VALUE
}

/// Returns a clause that says where the failures happened, such as ", at 3 sites".
fn describe_sites(sites: &[&str], failures: f64) -> String {
    match sites {
        [] => String::new(),
        [site] if failures == 1.0 => format!(", at {site}"),
        [site] => format!(", all at {site}"),
        _ => format!(", at {} sites", sites.len()),
    }
}

/// Returns a sentence, with a leading space, that says what the code alone suggests.
fn catalogue_hint(blame: Blame) -> &'static str {
    match blame {
        Blame::Code => " The code alone points to the program.",
        Blame::Input => " The code alone points to the input.",
        Blame::Site => " The code alone points to a site.",
        Blame::Node => " The code alone points to a machine.",
        _ => "",
    }
}
