//! Explains why a job is idle, by evaluating its `Requirements` against the pool's slots, clause by clause.

use std::time::{Duration, Instant};

use classad::{Ad, Context, Expr, Syntax};
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Clause, MatchVerdict, Resource, Shortfall};

use super::attributes::decode_truncated;
use super::slots::SlotClass;

/// The maximum number of clauses in a job's `Requirements`. A job with more gets no verdict.
const MAX_CLAUSES: usize = 100;
/// The length at which the text of a clause is cut.
const MAX_CLAUSE_BYTES: usize = 400;
/// The time after which the evaluation of one job is given up.
const MATCH_TIMEOUT: Duration = Duration::from_secs(2);

/// A resource that a job requests from a slot.
struct Request {
    resource: Resource,
    job_attribute: &'static str,
    slot_attribute: &'static str,
    /// The unit of both attributes. For memory and disk it is in bytes.
    unit: f64,
}

const REQUESTS: [Request; 4] = [
    Request { resource: Resource::Cpus, job_attribute: "RequestCpus", slot_attribute: "Cpus", unit: 1.0 },
    Request { resource: Resource::Gpus, job_attribute: "RequestGPUs", slot_attribute: "GPUs", unit: 1.0 },
    Request { resource: Resource::Memory, job_attribute: "RequestMemory", slot_attribute: "Memory", unit: 1_048_576.0 },
    Request { resource: Resource::Disk, job_attribute: "RequestDisk", slot_attribute: "Disk", unit: 1024.0 },
];

/// Returns the job attributes that [`verdict`] reads by name.
pub fn job_attributes<'a>() -> impl Iterator<Item = &'a str> {
    REQUESTS.iter().map(|request| request.job_attribute).chain(["Requirements"])
}

/// Matches a job against the slots, with the clock at `at`. Returns `None` if that is not possible within the limits.
pub fn verdict(job: &Ad, slot_classes: &[SlotClass], at: UnixSeconds) -> Option<MatchVerdict> {
    let matcher = Matcher { at, deadline: Instant::now() + MATCH_TIMEOUT };
    let requirements = job.expr("Requirements")?.ok()?;
    let clauses = requirements.conjuncts();
    if clauses.len() > MAX_CLAUSES {
        return None;
    }
    let mut verdict = MatchVerdict { at, ..MatchVerdict::default() };
    for clause in &clauses {
        let text = decode_truncated(clause.to_text(Syntax::Old).trim_ascii(), MAX_CLAUSE_BYTES);
        verdict.clauses.push(Clause { text, slots: 0 });
    }

    for slots in slot_classes {
        verdict.slots += slots.count;
        let mut is_suitable = true;
        for (clause, tally) in clauses.iter().zip(&mut verdict.clauses) {
            if matcher.is_true(clause, job, &slots.empty)? {
                tally.slots += slots.count;
            } else {
                is_suitable = false;
            }
        }
        if !is_suitable {
            continue;
        }
        verdict.suitable += slots.count;
        if !matcher.accepts(&slots.empty, job)? {
            continue;
        }
        verdict.willing += slots.count;
        if let Some(free_slot) = &slots.free
            && matcher.matches(job, free_slot)?
        {
            verdict.free += slots.count;
        }
    }

    if verdict.willing == 0 {
        // Look for a single request that is too large, and only then for a combination.
        for request in &REQUESTS {
            verdict.shortfalls.extend(matcher.shortfalls(job, slot_classes, std::slice::from_ref(request))?);
        }
        if verdict.shortfalls.is_empty() {
            verdict.shortfalls = matcher.shortfalls(job, slot_classes, &REQUESTS)?;
        }
    }
    Some(verdict)
}

/// Evaluates expressions between two ads, with a fixed clock and a deadline.
///
/// A method returns `None` if an evaluation fails or the deadline has passed.
struct Matcher {
    at: UnixSeconds,
    deadline: Instant,
}

impl Matcher {
    fn is_true(&self, expr: &Expr, my: &Ad, target: &Ad) -> Option<bool> {
        let value = Context::new(my).with_target(target).at(self.at).evaluate(expr).ok()?;
        (Instant::now() < self.deadline).then(|| value.is_true())
    }

    /// Returns whether `target` meets the `Requirements` of `my`. An ad without `Requirements` accepts anything.
    fn accepts(&self, my: &Ad, target: &Ad) -> Option<bool> {
        let Some(parsed) = my.expr("Requirements") else { return Some(true) };
        let requirements = parsed.ok()?;
        self.is_true(&requirements, my, target)
    }

    fn matches(&self, job: &Ad, slot: &Ad) -> Option<bool> {
        Some(self.accepts(job, slot)? && self.accepts(slot, job)?)
    }

    /// Evaluates an attribute of `my`. Anything but a number counts as 0.
    fn number(&self, name: &str, my: &Ad, target: &Ad) -> f64 {
        let value = Context::new(my).with_target(target).at(self.at).attribute(name);
        value.ok().and_then(|value| value.as_number()).unwrap_or(0.0)
    }

    /// Returns each of `requests` that is too large for every slot that otherwise matches the job. Those slots are
    /// found by matching a copy of the job in which `requests` are set to their minimum.
    fn shortfalls(&self, job: &Ad, slot_classes: &[SlotClass], requests: &[Request]) -> Option<Vec<Shortfall>> {
        let mut minimal_job = job.clone();
        for request in requests.iter().filter(|request| job.contains(request.job_attribute)) {
            let minimum = if request.resource == Resource::Gpus { b"0" } else { b"1" };
            minimal_job.insert(request.job_attribute.as_bytes(), minimum).ok()?;
        }
        let mut candidates = Vec::new();
        for slots in slot_classes {
            // A slot without GPUs has no `GPUs` attribute, and even a request for 0 does not match undefined.
            let mut slot = slots.empty.clone();
            if !slot.contains("GPUs") {
                slot.insert(b"GPUs", b"0").ok()?;
            }
            if self.matches(&minimal_job, &slot)? {
                candidates.push(&slots.empty);
            }
        }
        Some(requests.iter().filter_map(|request| self.shortfall(job, &candidates, request)).collect())
    }

    /// Compares one request with the largest of `slots`. Returns `None` if the request fits, or there are no slots.
    fn shortfall(&self, job: &Ad, slots: &[&Ad], request: &Request) -> Option<Shortfall> {
        let sizes = slots.iter().map(|slot| (self.number(request.slot_attribute, slot, job), slot));
        let (largest, largest_slot) = sizes.max_by(|(size, _), (other_size, _)| size.total_cmp(other_size))?;
        let requested = self.number(request.job_attribute, job, largest_slot);
        (requested > largest).then_some(Shortfall {
            resource: request.resource,
            requested: (requested * request.unit) as u64,
            largest: (largest * request.unit) as u64,
        })
    }
}
