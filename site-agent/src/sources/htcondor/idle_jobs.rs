//! Keeps track of the idle jobs, and of their match verdicts.
//!
//! Jobs that agree in every attribute that matching uses form a class, and each class is matched only once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use classad::Ad;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Batch, IdRange, MatchClass, MatchVerdict, QueueAnalysis};

use super::facts::identity::JobNumber;
use super::projection::{Names, project, referenced_names};
use super::queue_order::QueueOrder;
use super::slots::Pool;
use super::{concurrency, matching};

/// The limit on the number of classes. A job that would need another class gets no verdict.
const MAX_CLASSES: usize = 5000;
/// The limit on the size of a class's attributes. A job with larger attributes gets no verdict.
const MAX_CLASS_BYTES: usize = 64 << 10;
/// The maximum encoded size of one scheduler's verdicts. They are sent as one record, which is limited to 4 MiB.
const MAX_ANALYSIS_BYTES: usize = 3 << 20;
/// How long [`IdleJobs::match_some`] works before the monitor reads its sources again.
const TIME_SLICE: Duration = Duration::from_millis(200);

/// The digest of a class's attributes.
type ClassKey = u64;

/// A group of idle jobs that agree in every attribute that matching uses.
struct JobClass {
    ad: Ad,
    /// The attributes that matching may look up, in the job or in a slot.
    names: Names,
    job_count: usize,
    /// The timestamp of the [`Pool`] that the class was last matched against. `None` if the class was never matched.
    matched_at: Option<UnixSeconds>,
    verdict: Option<MatchVerdict>,
}

impl JobClass {
    fn has_concurrency_limits(&self) -> bool {
        self.ad.contains(concurrency::JOB_ATTRIBUTE)
    }

    /// Returns whether the poll of the pool has kept every slot attribute and limit that this class may look up.
    fn can_match(&self, pool: &Pool) -> bool {
        let Some(kept_names) = &pool.kept_names else { return true };
        self.names.is_subset(kept_names) && (pool.limits.is_some() || !self.has_concurrency_limits())
    }
}

#[derive(Default)]
pub struct IdleJobs {
    /// The attributes that the slots' `Requirements` refer to.
    policy_names: Names,
    classes: HashMap<ClassKey, JobClass>,
    /// The class of each idle job, by scheduler.
    jobs: BTreeMap<String, BTreeMap<JobNumber, ClassKey>>,
    pub order: QueueOrder,
    /// Whether the analyses have changed since they were last taken.
    has_changed: bool,
    /// Whether a job has been left out because of [`MAX_CLASSES`].
    has_overflowed: bool,
    /// Whether the last analyses left out some verdicts because of [`MAX_ANALYSIS_BYTES`].
    was_truncated: bool,
}

impl IdleJobs {
    /// Takes note of the attributes that a new pool's slots refer to.
    ///
    /// Returns whether all idle jobs must be added again. That is so if the slots refer to a new attribute, or if there
    /// is room again for jobs that were left out.
    pub fn adapt_to(&mut self, pool: &Pool) -> bool {
        if !pool.policy_names.is_subset(&self.policy_names) {
            self.policy_names.extend(pool.policy_names.iter().cloned());
            self.clear();
            return true;
        }
        if self.has_overflowed && self.classes.len() <= MAX_CLASSES * 9 / 10 {
            self.has_overflowed = false;
            return true;
        }
        false
    }

    /// Forgets all jobs. The schedulers stay, so that an empty analysis replaces each scheduler's last analysis.
    pub fn clear(&mut self) {
        self.classes.clear();
        self.order.clear();
        for jobs in self.jobs.values_mut() {
            jobs.clear();
        }
        self.has_changed = true;
        self.has_overflowed = false;
    }

    /// Adds, changes or removes a job. `idle_ad` is the job's ad, or `None` if the job is not idle.
    pub fn update(&mut self, scheduler: &str, number: JobNumber, idle_ad: Option<&Ad>) {
        self.order.update(scheduler, number, idle_ad);
        let new_class = idle_ad.and_then(|ad| self.join_class(ad));
        let old_class = match new_class {
            Some(key) => self.jobs.entry(scheduler.into()).or_default().insert(number, key),
            None => self.jobs.get_mut(scheduler).and_then(|jobs| jobs.remove(&number)),
        };
        // Nobody looks up the verdict of a job that is no longer idle, so a removal alone needs no new analysis.
        self.has_changed |= new_class.is_some() && new_class != old_class;
        if let Some(key) = old_class {
            self.leave_class(key);
        }
    }

    /// Counts a job in its class, and returns the class's key. Returns `None` if a limit leaves no room for the class.
    fn join_class(&mut self, ad: &Ad) -> Option<ClassKey> {
        let policy_names = self.policy_names.iter().map(String::as_str);
        let job_attributes = matching::job_attributes().chain([concurrency::JOB_ATTRIBUTE]);
        let names = referenced_names(ad, policy_names.chain(job_attributes));
        let projection = project(ad, &names);
        let key = projection.digest;
        if let Some(class) = self.classes.get_mut(&key) {
            class.job_count += 1;
            return Some(key);
        }

        let value_bytes: usize = projection.ad.written().map(|(_, value)| value.len()).sum();
        let name_bytes: usize = names.iter().map(String::len).sum();
        if value_bytes + name_bytes > MAX_CLASS_BYTES {
            return None;
        }
        if self.classes.len() >= MAX_CLASSES {
            if !self.has_overflowed {
                tracing::warn!("idle jobs beyond {MAX_CLASSES} classes are not compared with the slots");
            }
            self.has_overflowed = true;
            return None;
        }
        self.classes.insert(key, JobClass { ad: projection.ad, names, job_count: 1, matched_at: None, verdict: None });
        Some(key)
    }

    fn leave_class(&mut self, key: ClassKey) {
        let Some(class) = self.classes.get_mut(&key) else { return };
        class.job_count -= 1;
        if class.job_count == 0 {
            self.classes.remove(&key);
        }
    }

    /// Returns the attributes that the idle jobs may look up in a slot.
    pub fn referenced_names(&self) -> Names {
        self.classes.values().flat_map(|class| &class.names).cloned().collect()
    }

    /// Returns whether some idle job has a concurrency limit.
    pub fn have_concurrency_limits(&self) -> bool {
        self.classes.values().any(JobClass::has_concurrency_limits)
    }

    /// Returns whether some job that was never matched refers to a slot attribute that `pool` has not kept.
    pub fn need_more_attributes(&self, pool: &Pool) -> bool {
        self.classes.values().any(|class| class.matched_at.is_none() && !class.can_match(pool))
    }

    /// Matches classes against `pool` for one time slice, the most outdated first. Returns whether there is more to do.
    pub fn match_some(&mut self, pool: &Pool) -> bool {
        let started = Instant::now();
        let mut outdated: Vec<_> = self
            .classes
            .values_mut()
            .filter(|class| class.matched_at < Some(pool.at) && class.can_match(pool))
            .collect();
        outdated.sort_by_key(|class| class.matched_at);
        for class in outdated {
            if started.elapsed() > TIME_SLICE {
                return true;
            }
            class.verdict = pool.classes.as_ref().and_then(|slots| matching::verdict(&class.ad, slots, pool.at));
            if let Some(verdict) = &mut class.verdict
                && let Some(limits) = &pool.limits
            {
                verdict.concurrency_limits = limits.exceeded_by(&class.ad);
            }
            class.matched_at = Some(pool.at);
            self.has_changed = true;
        }
        false
    }

    /// Returns whether the analyses have changed since they were last taken.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// Adds each scheduler's verdicts and order of jobs to the batch, and resets [`IdleJobs::has_changed`].
    pub fn report(&mut self, pool: &Pool, batch: &mut Batch) {
        batch.queue_analyses = self.take_analyses();
        if let Some(submitters) = &pool.submitters {
            batch.node_lists = self.order.lists(submitters, pool.at);
        }
    }

    fn take_analyses(&mut self) -> Vec<QueueAnalysis> {
        let mut analyses = Vec::new();
        let mut is_truncated = false;
        for (scheduler, jobs) in &self.jobs {
            let mut classes = self.verdicts_by_class(jobs);
            is_truncated |= fit_into_one_record(&mut classes);
            analyses.push(QueueAnalysis { scheduler: scheduler.clone(), classes });
        }
        if is_truncated && !self.was_truncated {
            tracing::warn!("the idle jobs' verdicts beyond {} MiB are left out", MAX_ANALYSIS_BYTES >> 20);
        }
        self.was_truncated = is_truncated;
        self.has_changed = false;
        analyses
    }

    /// Groups one scheduler's jobs by class, the class with the most jobs first. A class without a verdict is left out.
    fn verdicts_by_class(&self, jobs: &BTreeMap<JobNumber, ClassKey>) -> Vec<MatchClass> {
        let mut members: BTreeMap<ClassKey, Vec<JobNumber>> = BTreeMap::new();
        for (number, key) in jobs {
            members.entry(*key).or_default().push(*number);
        }
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|(_, numbers)| Reverse(numbers.len()));

        let mut classes = Vec::new();
        for (key, numbers) in members {
            if let Some(verdict) = self.classes.get(&key).and_then(|class| class.verdict.clone()) {
                let ids = numbers.into_iter().map(|number| (format!("{}.", number.cluster), number.proc));
                classes.push(MatchClass { verdict, jobs: IdRange::covering(ids) });
            }
        }
        classes
    }
}

/// Drops the classes that do not fit into [`MAX_ANALYSIS_BYTES`], going in order. Returns whether any class was
/// dropped.
fn fit_into_one_record(classes: &mut Vec<MatchClass>) -> bool {
    let count_before = classes.len();
    let mut free_bytes = MAX_ANALYSIS_BYTES;
    classes.retain(|class| {
        let bytes = estimate_encoded_bytes(class);
        let fits = bytes <= free_bytes;
        if fits {
            free_bytes -= bytes;
        }
        fits
    });
    classes.len() < count_before
}

fn estimate_encoded_bytes(class: &MatchClass) -> usize {
    let clause_bytes: usize = class.verdict.clauses.iter().map(|clause| 9 + clause.text.len()).sum();
    let id_bytes: usize = class.jobs.iter().map(|range| 12 + range.prefix.len()).sum();
    let limit_bytes: usize = class.verdict.concurrency_limits.iter().map(|limit| 24 + limit.name.len()).sum();
    200 + clause_bytes + id_bytes + limit_bytes
}

#[cfg(test)]
mod tests {
    use super::super::slots::PoolBuilder;
    use super::*;

    fn pool() -> Pool {
        let mut builder = PoolBuilder::new(None);
        builder.add(&Ad::parse(b"Name = \"a\"\nCpus = 1\nMemory = 9000\n").unwrap(), &Default::default());
        builder.finish_at(1)
    }

    fn job(memory: u64, requirements: &str) -> Ad {
        Ad::parse(format!("RequestMemory = {memory}\nRequirements = {requirements}\n").as_bytes()).unwrap()
    }

    #[test]
    fn jobs_beyond_the_class_limit_are_requested_again_once_there_is_room() {
        let pool = pool();
        let mut idle_jobs = IdleJobs::default();
        idle_jobs.adapt_to(&pool);
        for cluster in 0..=5000 {
            idle_jobs.update("s", JobNumber { cluster, proc: 0 }, Some(&job(cluster, "true")));
        }
        assert!(!idle_jobs.adapt_to(&pool));
        for cluster in 0..500 {
            idle_jobs.update("s", JobNumber { cluster, proc: 0 }, None);
        }
        assert!(idle_jobs.adapt_to(&pool));
        assert!(!idle_jobs.adapt_to(&pool));
    }

    #[test]
    fn jobs_with_different_concurrency_limits_get_their_own_verdicts() {
        let pool = Pool { limits: Some(concurrency::PoolLimits::parse("DB_LIMIT = 2")), ..pool() };
        let mut idle_jobs = IdleJobs::default();
        for (cluster, limits) in [(1, "db:5"), (2, "db:5"), (3, "db:2")] {
            let ad = job(1, &format!("true\nConcurrencyLimits = \"{limits}\""));
            idle_jobs.update("s", JobNumber { cluster, proc: 0 }, Some(&ad));
        }
        while idle_jobs.match_some(&pool) {}
        let classes = idle_jobs.take_analyses().remove(0).classes;
        let counts = classes.iter().map(|class| (class.jobs.len(), class.verdict.concurrency_limits.len()));
        assert_eq!(Vec::from_iter(counts), [(2, 1), (1, 0)]);
    }

    #[test]
    fn verdicts_are_cut_to_one_record_and_the_largest_classes_stay() {
        let pool = pool();
        let mut idle_jobs = IdleJobs::default();
        let requirements = vec![format!("TARGET.Name != \"{}\"", "x".repeat(300)); 20].join(" && ");
        for cluster in 0..800 {
            idle_jobs.update("s", JobNumber { cluster, proc: 0 }, Some(&job(cluster, &requirements)));
        }
        idle_jobs.update("s", JobNumber { cluster: 799, proc: 1 }, Some(&job(799, &requirements)));
        while idle_jobs.match_some(&pool) {}
        let analysis = idle_jobs.take_analyses().remove(0);
        assert_eq!(analysis.classes[0].jobs, [IdRange { prefix: "799.".into(), first: 0, last: 1 }]);
        assert!((2 << 20..3 << 20).contains(&gridscope_schema::document::encode(1, &analysis).len()));
    }
}
