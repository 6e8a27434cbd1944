//! The arithmetic behind one task's suggestions.

use gridscope_runtime::format::{count, counted, quantity};
use gridscope_schema::attempt::State;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Audience;
use gridscope_schema::facts::MemoryPer;

use super::request::{Occasion, Request, crab_cores};
use super::{Lot, MIB, Overrun, Shortages, Suggestion, amount, with_margin};

/// Fewer successes are no ground for asking less, unless they are all that the task has.
const MIN_SUCCESSES: u64 = 5;
/// A job this short spends its time starting, so its CPU and GPU use say little.
const MIN_SECONDS_FOR_CORES: f64 = 600.0;
/// Schedulers sample memory, and can miss the peak of a shorter job.
const MIN_SECONDS_FOR_MEMORY: f64 = 300.0;
/// The share of the successful jobs whose CPU or GPU use must be known. The advice rests on a 95th percentile.
const MIN_MEASURED_SHARE: f64 = 0.95;
/// A few jobs that ran this many times as long as any that succeeded have hung.
const HUNG_FACTOR: i64 = 10;

/// The attempts of one size of a task's jobs.
struct Task<'a> {
    /// The latest.
    request: Request,
    lots: Vec<&'a Lot>,
    shortages: &'a Shortages,
}

fn used(lot: &Lot, resource: Resource) -> Option<i64> {
    match resource {
        Resource::Memory => lot.most_memory,
        Resource::Time => lot.longest_seconds,
        _ => None,
    }
}

impl Task<'_> {
    fn succeeded(&self) -> impl Iterator<Item = &Lot> {
        self.lots.iter().copied().filter(|lot| lot.state == State::Succeeded)
    }

    fn successes(&self) -> u64 {
        self.succeeded().map(|lot| lot.count).sum()
    }

    fn mean_seconds(&self) -> f64 {
        self.succeeded().map(|lot| lot.wall_seconds).sum::<f64>() / self.successes().max(1) as f64
    }

    fn hours(&self, weight: impl Fn(&Lot) -> f64) -> f64 {
        self.lots.iter().map(|lot| weight(lot).max(0.0) * lot.wall_seconds / 3600.0).sum()
    }

    fn peak(&self, resource: Resource) -> Option<i64> {
        self.lots.iter().filter_map(|lot| used(lot, resource)).max()
    }

    fn peak_of_successes(&self, resource: Resource) -> Option<i64> {
        self.succeeded().filter_map(|lot| used(lot, resource)).max()
    }

    /// What the successful jobs took, in a sentence.
    fn seen(&self, resource: Resource) -> Option<String> {
        let peak = amount(resource, self.peak_of_successes(resource)?);
        Some(match self.successes() {
            1 => format!("The job that succeeded took {peak}."),
            successes => format!("The {} jobs that succeeded took up to {peak}.", count(successes)),
        })
    }

    /// Whether enough has succeeded to show that less would do. A job that was cut off has not shown what it needs.
    fn may_shrink(&self, resource: Resource) -> bool {
        let successes = self.successes();
        let others = self.lots.iter().filter(|lot| !matches!(lot.state, State::Succeeded | State::Evicted));
        let others: u64 = others.map(|lot| lot.count).sum();
        successes >= others
            && (successes >= MIN_SUCCESSES || others == 0)
            && self.shortages.overruns.iter().all(|overrun| !overrun.is_current)
            && !self.shortages.resources.contains(&resource)
    }

    fn suggest(&self, resource: Resource, suggested: i64, mut grounds: String) -> Suggestion {
        let requested = self.request.amount(resource);
        let line = self.request.line(resource, suggested).filter(|_| requested != Some(suggested));
        if let Some(options) = self.request.replaced_options(resource).filter(|_| line.is_some()) {
            grounds += &format!(" The line takes the place of {options}.");
        }
        Suggestion {
            resource,
            requested,
            suggested,
            is_lower_bound: false,
            grounds,
            saved_core_hours: None,
            saved_gpu_hours: None,
            saved_gib_hours: None,
            line,
        }
    }

    fn has_hung(&self, kills: &[&Overrun]) -> bool {
        let longest = self.peak_of_successes(Resource::Time);
        self.successes() >= (10 * kills.len() as u64).max(MIN_SUCCESSES)
            && longest.is_some_and(|longest| kills.iter().all(|kill| kill.reached / HUNG_FACTOR >= longest.max(60)))
    }

    /// For a resource that jobs were killed for exceeding.
    fn more(&self, resource: Resource) -> Option<Suggestion> {
        let kills = Vec::from_iter(self.shortages.overruns.iter().filter(|kill| kill.resource == resource));
        let reached = kills.iter().map(|kill| kill.reached).max()?;
        let requested = self.request.amount(resource);
        if let Some(requested) = requested.filter(|_| resource == Resource::Time && self.has_hung(&kills)) {
            let grounds = format!(
                "{} One that was stopped at {} has probably hung: see where its log ends.",
                self.seen(resource)?,
                amount(resource, reached)
            );
            return Some(self.suggest(resource, requested, grounds));
        }
        // A job that got past its kill has shown what it needs.
        let is_open = |kill: &&&Overrun| kill.is_current || self.peak_of_successes(resource) < Some(kill.reached);
        let bound = kills.iter().filter(is_open).map(|kill| kill.reached).max();
        let for_peak = self.peak(resource).map(|peak| with_margin(resource, peak, false));
        let wanted = for_peak.max(bound.map(|bound| with_margin(resource, bound, true)))?;
        if requested >= Some(wanted) {
            return None;
        }
        let mut grounds = vec![format!(
            "{} {} stopped, at up to {}{}",
            counted(kills.len() as u64, "attempt"),
            if kills.len() == 1 { "was" } else { "were" },
            amount(resource, reached),
            if bound.is_some() { "; the true need may be higher." } else { "." },
        )];
        grounds.extend(self.seen(resource));
        let accepted = |occasion| self.request.accepted(resource, wanted, reached, occasion);
        if accepted(Occasion::Submission) < Some(wanted) {
            grounds.push(self.request.beyond_maximum(resource, wanted));
        }
        let accepted = accepted(Occasion::Submission).or(accepted(Occasion::Resubmission));
        let Some(suggested) = accepted.filter(|accepted| requested < Some(*accepted)) else {
            return Some(self.suggest(resource, requested?, grounds.join(" ")));
        };
        let lost_core_hours: f64 = kills.iter().map(|kill| kill.core_seconds as f64 / 3600.0).sum();
        Some(Suggestion {
            is_lower_bound: bound.is_some(),
            saved_core_hours: (lost_core_hours >= 0.01).then_some(lost_core_hours),
            ..self.suggest(resource, suggested, grounds.join(" "))
        })
    }

    /// The memory that is enough, with its margin. `None` unless every successful job was measured whole.
    fn enough_memory(&self) -> Option<i64> {
        let is_whole = |lot: &Lot| !lot.is_incomplete && lot.with_memory == lot.count;
        if !self.may_shrink(Resource::Memory)
            || !self.succeeded().all(is_whole)
            || self.mean_seconds() < MIN_SECONDS_FOR_MEMORY
        {
            return None;
        }
        // The record has the sum over the nodes, and one of them may have held all of it. The limit is by node.
        let shares = match self.request.resources.memory_per {
            Some(MemoryPer::Cpu | MemoryPer::Gpu) if self.request.nodes() > 1 => return None,
            _ => self.request.nodes(),
        };
        let peak = self.peak(Resource::Memory).filter(|peak| *peak > 0)?;
        Some(with_margin(Resource::Memory, peak, false).saturating_mul(shares.into()))
    }

    fn less_memory(&self) -> Option<Suggestion> {
        let resource = Resource::Memory;
        let requested = self.request.amount(resource)?;
        let enough = self.enough_memory()?;
        let is_accepted = self.request.maximum(resource, Occasion::Submission).is_none_or(|maximum| enough <= maximum);
        if enough as f64 > 0.75 * requested as f64 || requested - enough < 512 * MIB || !is_accepted {
            return None;
        }
        let spare_gib = |lot: &Lot| (lot.request.memory_bytes.unwrap_or(0) - enough) as f64 / (1024 * MIB) as f64;
        Some(Suggestion {
            saved_gib_hours: Some(self.hours(spare_gib)),
            ..self.suggest(resource, enough, self.seen(resource)?)
        })
    }

    /// A job that keeps its cores busy in bursts can take up to twice as long with fewer of them.
    fn less_time(&self, has_fewer_units: bool) -> Option<Suggestion> {
        let resource = Resource::Time;
        let requested = self.request.amount(resource)?;
        let longest = self.peak(resource)?.saturating_mul(if has_fewer_units { 2 } else { 1 });
        let enough = with_margin(resource, longest, false).max(self.request.minimum(resource));
        // A job that resumes from a checkpoint takes longer than any one of its runs.
        let is_whole = self.lots.iter().all(|lot| lot.state != State::Evicted);
        let is_accepted = self.request.maximum(resource, Occasion::Submission).is_none_or(|maximum| enough <= maximum);
        let is_worthwhile = enough <= requested / 2 && requested - enough >= 3600;
        let seen = self.seen(resource).filter(|_| self.peak_of_successes(resource) > Some(0))?;
        (self.may_shrink(resource) && is_whole && is_accepted && is_worthwhile)
            .then(|| self.suggest(resource, enough, seen))
    }

    /// The cores or GPUs that nearly all successful jobs kept busy, if they were measured.
    fn busy_units(&self, resource: Resource) -> Option<f64> {
        let mut measured = 0;
        let mut busy: Option<f64> = None;
        for lot in self.succeeded() {
            let (usage, given) = match resource {
                Resource::Gpus => (lot.gpu_use, lot.request.gpus),
                _ if lot.is_incomplete => continue,
                _ => (lot.cpu_use, lot.request.cpus),
            };
            let (Some(usage), Some(given)) = (usage, given) else { continue };
            measured += usage.attempts;
            busy = Some(busy.unwrap_or(0.0).max(usage.share * f64::from(given)));
        }
        busy.filter(|_| measured as f64 >= MIN_MEASURED_SHARE * self.successes() as f64)
    }

    /// Slurm can give memory by the core or the GPU, and does so by default at most sites.
    fn memory_follows(&self, resource: Resource) -> bool {
        let per_unit = if resource == Resource::Gpus { MemoryPer::Gpu } else { MemoryPer::Cpu };
        self.request.audience == Audience::Slurm
            && self.request.resources.memory_per.is_none_or(|memory_per| memory_per == per_unit)
    }

    /// For cores and GPUs. `memory` is what the task will ask for, if it takes all the advice.
    fn fewer(&self, resource: Resource, memory: Option<i64>) -> Option<Suggestion> {
        let is_gpu = resource == Resource::Gpus;
        let requested = self.request.amount(resource)? as f64;
        let given = f64::from(if is_gpu { self.request.resources.gpus } else { self.request.resources.cpus }?);
        let busy = self.busy_units(resource)?;
        let is_unused = is_gpu && busy < 0.01 * given;
        let mut needed = if is_unused { 0.0 } else { (busy - 0.1).ceil().max(self.request.nodes().into()) };
        if let Some(asked) = self.request.resources.memory_bytes.filter(|_| self.memory_follows(resource) && !is_unused)
        {
            needed = needed.max((given * self.enough_memory().unwrap_or(asked) as f64 / asked as f64).ceil());
        }
        if self.request.audience.is_crab() && !is_gpu {
            needed = crab_cores(needed as u32, memory.unwrap_or(0))?.into();
        }
        let is_worthwhile = needed <= 0.75 * requested && needed < requested;
        if !self.may_shrink(resource) || !is_worthwhile || self.mean_seconds() < MIN_SECONDS_FOR_CORES {
            return None;
        }
        let kept = format!("Nearly all jobs that succeeded kept at most {} of their {given}", quantity(busy, ""));
        let grounds = match is_gpu {
            true if is_unused => "The jobs that succeeded did not use their GPUs.".into(),
            true => format!("{kept} GPUs busy. Check that the data fit in fewer."),
            false => format!("{kept} cores busy."),
        };
        let saved = Some(self.hours(|_| requested - needed));
        Some(Suggestion {
            saved_core_hours: saved.filter(|_| !is_gpu),
            saved_gpu_hours: saved.filter(|_| is_gpu),
            ..self.suggest(resource, needed as i64, grounds)
        })
    }

    fn suggestions(&self) -> Vec<Suggestion> {
        let resources = self.request.resources;
        let memory = self.more(Resource::Memory).or_else(|| self.less_memory());
        let advised_memory = memory.as_ref().map(|advice| advice.suggested).or(resources.memory_bytes);
        let unit = if resources.gpus.unwrap_or(0) > 0 { Resource::Gpus } else { Resource::Cpus };
        let fewer = self.fewer(unit, advised_memory);
        // Where memory is asked for by the unit, fewer units already bring less of it.
        let is_implied = fewer.is_some() && resources.memory_per.is_some() && self.memory_follows(unit);
        let time = self.more(Resource::Time).or_else(|| self.less_time(fewer.is_some()));
        [memory.filter(|_| !is_implied), time, self.more(Resource::Disk), fewer].into_iter().flatten().collect()
    }
}

/// At most one suggestion for each resource, and only where a change is worth making. They can all be followed together.
///
/// `latest` is the request of the task's latest job. If its jobs have several sizes, the suggestions are for the size
/// that took most core time.
pub fn suggestions(latest: Request, lots: &[Lot], shortages: &Shortages) -> Vec<Suggestion> {
    let size = |lot: &&Lot| (lot.request.cpus, lot.request.gpus, lot.request.nodes);
    let core_seconds = |lots: &&[&Lot]| {
        lots.iter().map(|lot| lot.wall_seconds * f64::from(lot.request.cpus.unwrap_or(1))).sum::<f64>()
    };
    let mut sorted = Vec::from_iter(lots);
    sorted.sort_by_key(size);
    let sizes = sorted.chunk_by(|a, b| size(a) == size(b));
    let Some(main) = sizes.max_by(|a, b| core_seconds(a).total_cmp(&core_seconds(b))) else { return Vec::new() };
    let mut resources = main.iter().max_by_key(|lot| lot.last_queued).map(|lot| lot.request).unwrap_or_default();
    resources.memory_per = latest.resources.memory_per;
    let task = Task { request: Request { resources, ..latest }, lots: main.into(), shortages };
    let mut found = task.suggestions();
    // Less must not be asked for the jobs of another size, which share the submit file or script.
    let is_exceeded = |advice: &Suggestion| {
        let of_other_size = lots.iter().filter(|lot| size(lot) != size(&main[0]) && lot.wall_seconds > 0.0);
        let mut peaks = of_other_size.map(|lot| used(lot, advice.resource));
        matches!(advice.resource, Resource::Memory | Resource::Time)
            && peaks.any(|peak| peak.is_none_or(|peak| peak > advice.suggested))
    };
    found.retain(|advice| advice.requested <= Some(advice.suggested) || !is_exceeded(advice));
    found
}
