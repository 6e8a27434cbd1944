//! Computes the suggestions for one task.

use gridscope_runtime::format::{count, counted, quantity};
use gridscope_schema::attempt::State;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Audience;
use gridscope_schema::facts::MemoryPer;

use super::amounts::{MIB, format_amount, with_margin, with_margin_after_kill};
use super::attempt_group::AttemptGroup;
use super::request::{Occasion, ResourceRequest, min_crab_cores};
use super::shortages::{Overrun, Shortages};
use super::suggestion::Suggestion;

/// The fewest successes that justify a smaller request, unless all of the task's attempts have succeeded.
const MIN_SUCCESSES: u64 = 5;
/// The shortest mean wall time for which CPU and GPU use is meaningful. A shorter job spends its time starting.
const MIN_SECONDS_FOR_CORES: f64 = 600.0;
/// The shortest mean wall time for which peak memory is trusted. Schedulers sample memory, and can miss a brief peak.
const MIN_SECONDS_FOR_MEMORY: f64 = 300.0;
/// The fraction of the successful jobs whose CPU or GPU use must be known, as the suggestion uses a 95th percentile.
const MIN_MEASURED_FRACTION: f64 = 0.95;
/// A few jobs that ran this many times as long as the longest successful job are taken to have hung.
const HUNG_FACTOR: i64 = 10;

/// Returns at most one suggestion for each resource, where a change is worthwhile. All can be followed together.
///
/// `latest` is the request of the task's latest job. If the task has jobs of several sizes, the suggestions are for the
/// size that took the most core time.
pub fn suggest_requests(latest: ResourceRequest, groups: &[AttemptGroup], shortages: &Shortages) -> Vec<Suggestion> {
    let Some(main_groups) = groups_of_main_size(groups) else { return Vec::new() };
    let main_size = JobSize::of(main_groups[0]);
    let last_queued = main_groups.iter().max_by_key(|group| group.last_queued);
    let mut resources = last_queued.map(|group| group.request).unwrap_or_default();
    resources.memory_per = latest.resources.memory_per;

    let advisor = Advisor { request: ResourceRequest { resources, ..latest }, groups: main_groups, shortages };
    let mut suggestions = advisor.suggestions();
    // Jobs of other sizes share the submit file or script, so a smaller request must be enough for those jobs too.
    let other_groups: Vec<&AttemptGroup> =
        groups.iter().filter(|group| JobSize::of(group) != main_size && group.wall_seconds > 0.0).collect();
    suggestions.retain(|suggestion| !suggestion.is_decrease() || is_enough_for(suggestion, &other_groups));
    suggestions
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JobSize {
    cpus: Option<u32>,
    gpus: Option<u32>,
    nodes: Option<u32>,
}

impl JobSize {
    fn of(group: &AttemptGroup) -> JobSize {
        JobSize { cpus: group.request.cpus, gpus: group.request.gpus, nodes: group.request.nodes }
    }
}

/// Returns the groups of the job size that took the most core time.
fn groups_of_main_size(groups: &[AttemptGroup]) -> Option<Vec<&AttemptGroup>> {
    let mut sorted: Vec<&AttemptGroup> = groups.iter().collect();
    sorted.sort_by_key(|group| JobSize::of(group));
    let by_size = sorted.chunk_by(|a, b| JobSize::of(a) == JobSize::of(b));
    let main_groups = by_size.max_by(|a, b| core_seconds(a).total_cmp(&core_seconds(b)))?;
    Some(main_groups.to_vec())
}

fn core_seconds(groups: &[&AttemptGroup]) -> f64 {
    groups.iter().map(|group| group.wall_seconds * f64::from(group.request.cpus.unwrap_or(1))).sum()
}

/// Whether the groups are known to fit in the suggested memory or time. Other resources are not checked.
fn is_enough_for(suggestion: &Suggestion, groups: &[&AttemptGroup]) -> bool {
    let fits = |group: &&AttemptGroup| group.peak(suggestion.resource).is_some_and(|peak| peak <= suggestion.suggested);
    !matches!(suggestion.resource, Resource::Memory | Resource::Time) || groups.iter().all(fits)
}

/// Computes the suggestions for a task's jobs of one size.
struct Advisor<'a> {
    /// The latest request of a job of this size.
    request: ResourceRequest,
    groups: Vec<&'a AttemptGroup>,
    shortages: &'a Shortages,
}

impl Advisor<'_> {
    fn suggestions(&self) -> Vec<Suggestion> {
        let resources = self.request.resources;
        let mut memory = self.suggest_more(Resource::Memory).or_else(|| self.suggest_less_memory());
        let planned_memory = memory.as_ref().map(|suggestion| suggestion.suggested).or(resources.memory_bytes);

        let processor = if resources.gpus.unwrap_or(0) > 0 { Resource::Gpus } else { Resource::Cpus };
        let fewer_processors = self.suggest_fewer_processors(processor, planned_memory);
        // If memory is requested for each core or GPU, requesting fewer of those already reduces the memory.
        if fewer_processors.is_some() && resources.memory_per.is_some() && self.memory_scales_with(processor) {
            memory = None;
        }

        let time = self.suggest_more(Resource::Time).or_else(|| self.suggest_less_time(fewer_processors.is_some()));
        let disk = self.suggest_more(Resource::Disk);
        [memory, time, disk, fewer_processors].into_iter().flatten().collect()
    }

    fn successful_groups(&self) -> impl Iterator<Item = &AttemptGroup> {
        self.groups.iter().copied().filter(|group| group.state == State::Succeeded)
    }

    fn successes(&self) -> u64 {
        self.successful_groups().map(|group| group.count).sum()
    }

    fn mean_success_seconds(&self) -> f64 {
        let total_seconds: f64 = self.successful_groups().map(|group| group.wall_seconds).sum();
        total_seconds / self.successes().max(1) as f64
    }

    /// Sums the wall hours of all groups, each multiplied by a weight. A negative weight counts as zero.
    fn weighted_hours(&self, weight: impl Fn(&AttemptGroup) -> f64) -> f64 {
        self.groups.iter().map(|group| weight(group).max(0.0) * group.wall_seconds / 3600.0).sum()
    }

    fn peak(&self, resource: Resource) -> Option<i64> {
        self.groups.iter().filter_map(|group| group.peak(resource)).max()
    }

    fn peak_of_successes(&self, resource: Resource) -> Option<i64> {
        self.successful_groups().filter_map(|group| group.peak(resource)).max()
    }

    /// Returns a sentence about how much the successful jobs used.
    fn describe_successes(&self, resource: Resource) -> Option<String> {
        let peak = format_amount(resource, self.peak_of_successes(resource)?);
        Some(match self.successes() {
            1 => format!("The job that succeeded took {peak}."),
            successes => format!("The {} jobs that succeeded took up to {peak}.", count(successes)),
        })
    }

    /// Whether enough jobs have succeeded to show that less would do. A job that was cut off has not shown its needs.
    fn may_decrease(&self, resource: Resource) -> bool {
        let successes = self.successes();
        let other_groups = self.groups.iter().filter(|group| !matches!(group.state, State::Succeeded | State::Evicted));
        let other_attempts: u64 = other_groups.map(|group| group.count).sum();
        successes >= other_attempts
            && (successes >= MIN_SUCCESSES || other_attempts == 0)
            && self.shortages.overruns.iter().all(|overrun| !overrun.is_current)
            && !self.shortages.scarce_resources.contains(&resource)
    }

    /// Creates a suggestion without savings. It has a line to paste only if the amount changes.
    fn new_suggestion(&self, resource: Resource, suggested: i64, mut rationale: String) -> Suggestion {
        let requested = self.request.amount(resource);
        let line = if requested == Some(suggested) { None } else { self.request.submit_line(resource, suggested) };
        if line.is_some()
            && let Some(options) = self.request.replaced_options(resource)
        {
            rationale += &format!(" The line takes the place of {options}.");
        }
        Suggestion {
            resource,
            requested,
            suggested,
            is_lower_bound: false,
            rationale,
            saved_core_hours: None,
            saved_gpu_hours: None,
            saved_gib_hours: None,
            line,
            successes: self.successes(),
            leak: None,
        }
    }

    /// Whether the jobs that hit the time limit are few, and ran far longer than any job that succeeded.
    fn have_hung(&self, kills: &[&Overrun]) -> bool {
        let Some(longest_success) = self.peak_of_successes(Resource::Time) else { return false };
        let are_few = self.successes() >= (10 * kills.len() as u64).max(MIN_SUCCESSES);
        are_few && kills.iter().all(|kill| kill.reached / HUNG_FACTOR >= longest_success.max(60))
    }

    /// Returns the suggestion for a resource that jobs were killed for exceeding.
    ///
    /// The suggestion keeps the current request if the jobs have hung, or if the scheduler accepts no more.
    fn suggest_more(&self, resource: Resource) -> Option<Suggestion> {
        let kills: Vec<&Overrun> = self.shortages.overruns.iter().filter(|kill| kill.resource == resource).collect();
        let reached = kills.iter().map(|kill| kill.reached).max()?;
        let requested = self.request.amount(resource);
        if resource == Resource::Time
            && let Some(requested) = requested
            && self.have_hung(&kills)
        {
            let rationale = format!(
                "{} One that was stopped at {} has probably hung: see where its log ends.",
                self.describe_successes(resource)?,
                format_amount(resource, reached)
            );
            return Some(self.new_suggestion(resource, requested, rationale));
        }

        let lower_bound = self.highest_unresolved_kill(resource, &kills);
        let needed_for_peak = self.peak(resource).map(|peak| with_margin(resource, peak));
        let needed_for_kills = lower_bound.map(|bound| with_margin_after_kill(resource, bound));
        let needed = needed_for_peak.max(needed_for_kills)?;
        if requested.is_some_and(|requested| requested >= needed) {
            return None;
        }

        let mut sentences = vec![describe_kills(resource, kills.len(), reached, lower_bound.is_some())];
        if !kills.iter().any(|kill| kill.has_succeeded) {
            sentences.extend(self.describe_successes(resource));
        }
        let at_submission = self.request.accepted_amount(resource, needed, reached, Occasion::Submission);
        if at_submission.is_none_or(|accepted| accepted < needed) {
            sentences.push(self.request.advice_beyond_maximum(resource, needed));
        }
        let rationale = sentences.join(" ");

        let at_resubmission = self.request.accepted_amount(resource, needed, reached, Occasion::Resubmission);
        match at_submission.or(at_resubmission) {
            Some(accepted) if requested.is_none_or(|requested| requested < accepted) => {
                let lost_core_hours: f64 = kills.iter().map(|kill| kill.lost_core_seconds as f64 / 3600.0).sum();
                Some(Suggestion {
                    is_lower_bound: lower_bound.is_some(),
                    saved_core_hours: (lost_core_hours >= 0.01).then_some(lost_core_hours),
                    ..self.new_suggestion(resource, accepted, rationale)
                })
            }
            _ => Some(self.new_suggestion(resource, requested?, rationale)),
        }
    }

    /// Returns the highest amount reached by a killed job whose real need is still unknown.
    ///
    /// The need is known once the job has got past its kill, and some job has succeeded with at least that amount.
    fn highest_unresolved_kill(&self, resource: Resource, kills: &[&Overrun]) -> Option<i64> {
        let peak_of_successes = self.peak_of_successes(resource);
        let unresolved =
            kills.iter().filter(|kill| kill.is_current || peak_of_successes.is_none_or(|peak| peak < kill.reached));
        unresolved.map(|kill| kill.reached).max()
    }

    /// Returns the memory that is enough, with a margin. Returns `None` unless every successful job was fully measured.
    fn sufficient_memory(&self) -> Option<i64> {
        let is_fully_measured =
            |group: &AttemptGroup| !group.is_incomplete && group.attempts_with_memory == group.count;
        if !self.may_decrease(Resource::Memory)
            || !self.successful_groups().all(is_fully_measured)
            || self.mean_success_seconds() < MIN_SECONDS_FOR_MEMORY
        {
            return None;
        }
        // Slurm records the sum over the nodes, but limits each node. One node may have held the whole sum, so every
        // node gets that much. A request for each core or GPU cannot express this.
        let nodes = self.request.nodes();
        if nodes > 1 && matches!(self.request.resources.memory_per, Some(MemoryPer::Cpu | MemoryPer::Gpu)) {
            return None;
        }
        let peak = self.peak(Resource::Memory).filter(|peak| *peak > 0)?;
        Some(with_margin(Resource::Memory, peak).saturating_mul(nodes.into()))
    }

    fn suggest_less_memory(&self) -> Option<Suggestion> {
        let resource = Resource::Memory;
        let requested = self.request.amount(resource)?;
        let sufficient = self.sufficient_memory()?;
        let is_worthwhile = sufficient as f64 <= 0.75 * requested as f64 && requested - sufficient >= 512 * MIB;
        if !is_worthwhile || self.request.exceeds_maximum(resource, sufficient) {
            return None;
        }
        let spare_gib = |group: &AttemptGroup| {
            let spare_bytes = group.request.memory_bytes.unwrap_or(0) - sufficient;
            spare_bytes as f64 / (1024 * MIB) as f64
        };
        Some(Suggestion {
            saved_gib_hours: Some(self.weighted_hours(spare_gib)),
            ..self.new_suggestion(resource, sufficient, self.describe_successes(resource)?)
        })
    }

    fn suggest_less_time(&self, gets_fewer_processors: bool) -> Option<Suggestion> {
        let resource = Resource::Time;
        let requested = self.request.amount(resource)?;
        // A job that keeps its cores busy in bursts can take up to twice as long with fewer cores.
        let slowdown = if gets_fewer_processors { 2 } else { 1 };
        let longest = self.peak(resource)?.saturating_mul(slowdown);
        let sufficient = with_margin(resource, longest).max(self.request.minimum(resource));

        // A job that resumes from a checkpoint takes longer in total than any one of its runs.
        let has_evictions = self.groups.iter().any(|group| group.state == State::Evicted);
        let has_timed_success = self.peak_of_successes(resource).is_some_and(|peak| peak > 0);
        let is_worthwhile = sufficient <= requested / 2 && requested - sufficient >= 3600;
        let is_safe = self.may_decrease(resource) && has_timed_success && !has_evictions;
        if !is_safe || !is_worthwhile || self.request.exceeds_maximum(resource, sufficient) {
            return None;
        }
        Some(self.new_suggestion(resource, sufficient, self.describe_successes(resource)?))
    }

    /// Returns the most cores or GPUs that nearly any successful job kept busy, if enough jobs were measured.
    fn busy_processors(&self, processor: Resource) -> Option<f64> {
        let mut measured_attempts = 0;
        let mut max_busy: Option<f64> = None;
        for group in self.successful_groups() {
            let (utilization, allocated) = match processor {
                Resource::Gpus => (group.gpu_utilization, group.request.gpus),
                _ if group.is_incomplete => continue,
                _ => (group.cpu_utilization, group.request.cpus),
            };
            if let Some(utilization) = utilization
                && let Some(allocated) = allocated
            {
                measured_attempts += utilization.attempts;
                max_busy = Some(max_busy.unwrap_or(0.0).max(utilization.p95_fraction * f64::from(allocated)));
            }
        }
        let are_enough_measured = measured_attempts as f64 >= MIN_MEASURED_FRACTION * self.successes() as f64;
        if are_enough_measured { max_busy } else { None }
    }

    /// Whether the job's memory may depend on its number of cores or GPUs.
    ///
    /// Slurm can allocate memory for each core or GPU, and that is the default at most sites.
    fn memory_scales_with(&self, processor: Resource) -> bool {
        let per_processor = if processor == Resource::Gpus { MemoryPer::Gpu } else { MemoryPer::Cpu };
        self.request.audience == Audience::Slurm
            && self.request.resources.memory_per.is_none_or(|memory_per| memory_per == per_processor)
    }

    /// Returns the number of cores or GPUs that the jobs need.
    ///
    /// That is the `busy` number, but at least one for each node, and enough to bring the memory that the jobs need.
    fn needed_processors(&self, processor: Resource, allocated: f64, busy: f64) -> f64 {
        let needed = (busy - 0.1).ceil().max(self.request.nodes().into());
        match self.request.resources.memory_bytes {
            Some(requested_memory) if self.memory_scales_with(processor) => {
                let needed_memory = self.sufficient_memory().unwrap_or(requested_memory);
                let needed_for_memory = (allocated * needed_memory as f64 / requested_memory as f64).ceil();
                needed.max(needed_for_memory)
            }
            _ => needed,
        }
    }

    /// Suggests fewer cores or GPUs. `planned_memory` is what the task will request if it follows every suggestion.
    fn suggest_fewer_processors(&self, processor: Resource, planned_memory: Option<i64>) -> Option<Suggestion> {
        let is_gpu = processor == Resource::Gpus;
        let resources = self.request.resources;
        let requested = self.request.amount(processor)? as f64;
        let allocated = f64::from(if is_gpu { resources.gpus? } else { resources.cpus? });
        let busy = self.busy_processors(processor)?;
        let are_gpus_unused = is_gpu && busy < 0.01 * allocated;

        let mut needed = if are_gpus_unused { 0.0 } else { self.needed_processors(processor, allocated, busy) };
        if self.request.audience.is_crab() && !is_gpu {
            needed = min_crab_cores(needed as u32, planned_memory.unwrap_or(0))?.into();
        }
        let is_worthwhile = needed <= 0.75 * requested && needed < requested;
        if !self.may_decrease(processor) || !is_worthwhile || self.mean_success_seconds() < MIN_SECONDS_FOR_CORES {
            return None;
        }

        let kept = format!("Nearly all jobs that succeeded kept at most {} of their {allocated}", quantity(busy, ""));
        let rationale = if are_gpus_unused {
            "The jobs that succeeded did not use their GPUs.".into()
        } else if is_gpu {
            format!("{kept} GPUs busy. Check that the data fit in fewer.")
        } else {
            format!("{kept} cores busy.")
        };
        let mut suggestion = self.new_suggestion(processor, needed as i64, rationale);
        let saved_hours = self.weighted_hours(|_| requested - needed);
        if is_gpu {
            suggestion.saved_gpu_hours = Some(saved_hours);
        } else {
            suggestion.saved_core_hours = Some(saved_hours);
        }
        Some(suggestion)
    }
}

fn describe_kills(resource: Resource, kills: usize, reached: i64, is_lower_bound: bool) -> String {
    format!(
        "{} {} stopped, at up to {}{}",
        counted(kills as u64, "attempt"),
        if kills == 1 { "was" } else { "were" },
        format_amount(resource, reached),
        if is_lower_bound { "; the true need may be higher." } else { "." },
    )
}
