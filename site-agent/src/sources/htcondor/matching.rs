//! Why idle jobs are idle: their `Requirements` against the pool's slots, clause by clause.
//!
//! Jobs that agree in every attribute that matching looks at form a class, which is judged once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use classad::{Ad, Context, Expr, Syntax};
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Clause, IdRange, MatchClass, MatchVerdict, QueueAnalysis, Resource, Shortfall};

use super::slots::{Names, Pool, SlotKind, project, referenced};
use crate::sources::files::input::lenient_text;

/// Jobs beyond these limits get no verdict.
const MAX_CLASSES: usize = 5000;
const MAX_CLASS_BYTES: usize = 64 << 10;
const MAX_CLAUSES: usize = 100;
/// A scheduler's verdicts travel as one record, which may have 4 MiB.
const MAX_ANALYSIS_BYTES: usize = 3 << 20;
const TIME_FOR_A_CLASS: Duration = Duration::from_secs(2);
/// How long one call judges before the sources get their turn again.
const TIME_SLICE: Duration = Duration::from_millis(200);
const CLAUSE_BYTES: usize = 400;

/// Each resource with its request, its size in a slot, and their unit.
const RESOURCES: [(Resource, &str, &str, f64); 4] = [
    (Resource::Cpus, "RequestCpus", "Cpus", 1.0),
    (Resource::Gpus, "RequestGPUs", "GPUs", 1.0),
    (Resource::Memory, "RequestMemory", "Memory", 1_048_576.0),
    (Resource::Disk, "RequestDisk", "Disk", 1024.0),
];

struct Class {
    ad: Ad,
    names: Names,
    jobs: usize,
    /// The time of the pool that it was last judged against.
    judged: Option<UnixSeconds>,
    verdict: Option<MatchVerdict>,
}

#[derive(Default)]
pub struct IdleJobs {
    /// What the slots' policies look at in a job.
    policy_names: Names,
    classes: HashMap<u64, Class>,
    /// Each scheduler's idle jobs, with their classes.
    jobs: BTreeMap<String, BTreeMap<(u64, u64), u64>>,
    has_changed: bool,
    /// A job has found no room for its class.
    has_turned_away: bool,
    /// The last analyses had no room for some verdicts.
    is_abridged: bool,
}

impl IdleJobs {
    /// Returns whether the jobs have to be shown again: the slots look at something new, or there is room again.
    pub fn learn(&mut self, pool: &Pool) -> bool {
        let is_new = !pool.policy_names.is_subset(&self.policy_names);
        if is_new {
            self.policy_names.extend(pool.policy_names.iter().cloned());
            self.clear();
        }
        let has_room = self.has_turned_away && self.classes.len() <= MAX_CLASSES * 9 / 10;
        self.has_turned_away &= !has_room;
        is_new || has_room
    }

    pub fn clear(&mut self) {
        self.classes.clear();
        self.jobs.values_mut().for_each(BTreeMap::clear);
        (self.has_changed, self.has_turned_away) = (true, false);
    }

    /// `ad` is the job's while it is idle.
    pub fn update(&mut self, scheduler: &str, id: (u64, u64), ad: Option<&Ad>) {
        let joined = ad.and_then(|ad| self.join_class(ad));
        let left = match joined {
            Some(class) => self.jobs.entry(scheduler.into()).or_default().insert(id, class),
            None => self.jobs.get_mut(scheduler).and_then(|jobs| jobs.remove(&id)),
        };
        // A job that has left its class is no longer asked about, so that alone is no news.
        self.has_changed |= joined.is_some() && joined != left;
        if let Some((key, class)) = left.and_then(|key| Some((key, self.classes.get_mut(&key)?))) {
            class.jobs -= 1;
            if class.jobs == 0 {
                self.classes.remove(&key);
            }
        }
    }

    fn join_class(&mut self, ad: &Ad) -> Option<u64> {
        let own = RESOURCES.iter().map(|(_, request, ..)| *request).chain(["Requirements"]);
        let names = referenced(ad, self.policy_names.iter().map(String::as_str).chain(own));
        let (part, key) = project(ad, &names);
        let bytes: usize = part.written().map(|(_, value)| value.len()).chain(names.iter().map(String::len)).sum();
        if !self.classes.contains_key(&key) && (self.classes.len() >= MAX_CLASSES || bytes > MAX_CLASS_BYTES) {
            if bytes <= MAX_CLASS_BYTES && !std::mem::replace(&mut self.has_turned_away, true) {
                tracing::warn!("idle jobs beyond {MAX_CLASSES} classes are not compared with the slots");
            }
            return None;
        }
        self.classes.entry(key).or_insert(Class { ad: part, names, jobs: 0, judged: None, verdict: None }).jobs += 1;
        Some(key)
    }

    /// The names that the jobs may look at in a slot.
    pub fn wanted_names(&self) -> Names {
        self.classes.values().flat_map(|class| &class.names).cloned().collect()
    }

    /// Whether some job looks at an attribute that was not kept of the pool's slots.
    pub fn needs_more_of(&self, pool: &Pool) -> bool {
        self.classes.values().any(|class| class.judged.is_none() && !can_judge(class, pool))
    }

    /// Judges for a short while, the longest unjudged first. Returns whether there is more to do.
    pub fn judge(&mut self, pool: &Pool) -> bool {
        let began = Instant::now();
        let mut due: Vec<_> =
            self.classes.values_mut().filter(|class| class.judged < Some(pool.at) && can_judge(class, pool)).collect();
        due.sort_by_key(|class| class.judged);
        for class in due {
            if began.elapsed() > TIME_SLICE {
                return true;
            }
            class.verdict = pool.kinds.as_ref().and_then(|kinds| verdict(&class.ad, kinds, pool.at));
            class.judged = Some(pool.at);
            self.has_changed = true;
        }
        false
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn analyses(&mut self) -> Vec<QueueAnalysis> {
        self.has_changed = false;
        let was_abridged = std::mem::take(&mut self.is_abridged);
        let analysis = |(scheduler, jobs): (&String, &BTreeMap<(u64, u64), u64>)| {
            let mut members: BTreeMap<u64, Vec<(u64, u64)>> = BTreeMap::new();
            jobs.iter().for_each(|(id, class)| members.entry(*class).or_default().push(*id));
            let class = |(key, ids): (u64, Vec<(u64, u64)>)| {
                let jobs = IdRange::covering(ids.into_iter().map(|(cluster, proc)| (format!("{cluster}."), proc)));
                Some(MatchClass { verdict: self.classes.get(&key)?.verdict.clone()?, jobs })
            };
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(_, ids)| Reverse(ids.len()));
            let (mut classes, mut room) = (Vec::from_iter(members.into_iter().filter_map(class)), MAX_ANALYSIS_BYTES);
            let all = classes.len();
            classes.retain(|class| room.checked_sub(most_bytes(class)).inspect(|left| room = *left).is_some());
            self.is_abridged |= classes.len() < all;
            QueueAnalysis { scheduler: scheduler.clone(), classes }
        };
        let analyses = self.jobs.iter().map(analysis).collect();
        if self.is_abridged && !was_abridged {
            tracing::warn!("the idle jobs' verdicts beyond {} MiB are left out", MAX_ANALYSIS_BYTES >> 20);
        }
        analyses
    }
}

fn most_bytes(class: &MatchClass) -> usize {
    let clauses = class.verdict.clauses.iter().map(|clause| 9 + clause.text.len());
    200 + class.jobs.iter().map(|range| 12 + range.prefix.len()).chain(clauses).sum::<usize>()
}

fn can_judge(class: &Class, pool: &Pool) -> bool {
    pool.kept_names.as_ref().is_none_or(|kept| class.names.is_subset(kept))
}

/// Evaluates matches at one time. `None` means that no answer could be had within the limits.
struct Judge {
    at: UnixSeconds,
    deadline: Instant,
}

impl Judge {
    fn holds(&self, expr: &Expr, my: &Ad, target: &Ad) -> Option<bool> {
        let value = Context::new(my).with_target(target).at(self.at).evaluate(expr).ok()?;
        (Instant::now() < self.deadline).then(|| value.is_true())
    }

    /// An ad without requirements has none.
    fn accepts(&self, my: &Ad, target: &Ad) -> Option<bool> {
        my.expr("Requirements").map_or(Some(true), |expr| self.holds(&*expr.ok()?, my, target))
    }

    fn matches(&self, job: &Ad, slot: &Ad) -> Option<bool> {
        Some(self.accepts(job, slot)? && self.accepts(slot, job)?)
    }

    fn number(&self, name: &str, my: &Ad, target: &Ad) -> f64 {
        let value = Context::new(my).with_target(target).at(self.at).attribute(name);
        value.ok().and_then(|value| value.as_number()).unwrap_or(0.0)
    }

    /// The requests that are too large for every slot that would take the job if the `lowered` ones were the least.
    fn shortfalls(
        &self,
        job: &Ad,
        kinds: &[SlotKind],
        lowered: &[(Resource, &str, &str, f64)],
    ) -> Option<Vec<Shortfall>> {
        let mut modest = job.clone();
        for (resource, request, ..) in lowered.iter().filter(|(_, request, ..)| job.contains(request)) {
            modest.insert(request.as_bytes(), if *resource == Resource::Gpus { b"0" } else { b"1" }).ok()?;
        }
        let mut slots = Vec::new();
        for kind in kinds {
            // A slot without GPUs does not say so, and no request is low enough for "undefined".
            let mut slot = kind.empty.clone();
            if !slot.contains("GPUs") {
                slot.insert(b"GPUs", b"0").ok()?;
            }
            slots.extend(self.matches(&modest, &slot)?.then_some(&kind.empty));
        }
        let shortfall = |&(resource, request, size, unit): &(Resource, &str, &str, f64)| {
            let (largest, slot) =
                slots.iter().map(|slot| (self.number(size, slot, job), slot)).max_by(|a, b| a.0.total_cmp(&b.0))?;
            let requested = self.number(request, job, slot);
            (requested > largest).then_some(Shortfall {
                resource,
                requested: (requested * unit) as u64,
                largest: (largest * unit) as u64,
            })
        };
        Some(lowered.iter().filter_map(shortfall).collect())
    }
}

fn verdict(job: &Ad, kinds: &[SlotKind], at: UnixSeconds) -> Option<MatchVerdict> {
    let judge = Judge { at, deadline: Instant::now() + TIME_FOR_A_CLASS };
    let requirements = job.expr("Requirements")?.ok()?;
    let clauses = Some(requirements.conjuncts()).filter(|clauses| clauses.len() <= MAX_CLAUSES)?;
    let unmet = |clause: &&Expr| Clause {
        text: lenient_text(clause.to_text(Syntax::Old).trim_ascii(), CLAUSE_BYTES),
        slots: 0,
    };
    let mut verdict = MatchVerdict { at, clauses: clauses.iter().map(unmet).collect(), ..MatchVerdict::default() };
    for kind in kinds {
        let mut is_suitable = true;
        for (clause, tally) in clauses.iter().zip(&mut verdict.clauses) {
            let holds = judge.holds(clause, job, &kind.empty)?;
            tally.slots += kind.count * u64::from(holds);
            is_suitable &= holds;
        }
        let is_willing = is_suitable && judge.accepts(&kind.empty, job)?;
        let is_free = is_willing && kind.free.as_ref().map_or(Some(false), |slot| judge.matches(job, slot))?;
        verdict.slots += kind.count;
        verdict.suitable += kind.count * u64::from(is_suitable);
        verdict.willing += kind.count * u64::from(is_willing);
        verdict.free += kind.count * u64::from(is_free);
    }
    if verdict.willing == 0 {
        for resource in RESOURCES.chunks(1) {
            verdict.shortfalls.extend(judge.shortfalls(job, kinds, resource)?);
        }
        if verdict.shortfalls.is_empty() {
            verdict.shortfalls = judge.shortfalls(job, kinds, &RESOURCES)?;
        }
    }
    Some(verdict)
}

#[cfg(test)]
mod tests {
    use super::super::slots::PoolBuilder;
    use super::*;

    fn pool() -> Pool {
        let mut pool = PoolBuilder::new(None);
        pool.add(&Ad::parse(b"Name = \"a\"\nCpus = 1\nMemory = 9000\n").unwrap(), &Default::default());
        pool.finish_at(Some(1))
    }

    fn job(memory: u64, requirements: &str) -> Ad {
        Ad::parse(format!("RequestMemory = {memory}\nRequirements = {requirements}\n").as_bytes()).unwrap()
    }

    #[test]
    fn jobs_that_found_no_room_are_asked_for_again_once_there_is_some() {
        let (mut idle, pool) = (IdleJobs::default(), pool());
        idle.learn(&pool);
        (0..=5000).for_each(|id| idle.update("s", (id, 0), Some(&job(id, "true"))));
        assert!(!idle.learn(&pool));
        (0..500).for_each(|id| idle.update("s", (id, 0), None));
        assert_eq!([idle.learn(&pool), idle.learn(&pool)], [true, false]);
    }

    #[test]
    fn verdicts_are_cut_to_one_record_and_the_largest_classes_stay() {
        let (mut idle, pool) = (IdleJobs::default(), pool());
        let requirements = vec![format!("TARGET.Name != \"{}\"", "x".repeat(300)); 20].join(" && ");
        for id in (0..800).map(|id| (id, 0)).chain([(799, 1)]) {
            idle.update("s", id, Some(&job(id.0, &requirements)));
        }
        while idle.judge(&pool) {}
        let analysis = idle.analyses().remove(0);
        assert_eq!(analysis.classes[0].jobs, [IdRange { prefix: "799.".into(), first: 0, last: 1 }]);
        assert!((2 << 20..3 << 20).contains(&gridscope_schema::document::encode(1, &analysis).len()));
    }
}
