//! Decides which of a host's series and events belong to one attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::HostAllocation;
use gridscope_schema::series::{Chunk, Event, EventKind, JobAssignment, Part, TimeSeries, TimeSeriesKey};
use gridscope_schema::{UnixSeconds, hostlist};

use super::units::{is_gpu_or_instance, is_mig_instance};

/// How long a job's cgroup, and the kernel's log line about the job's death, can appear after the job's end.
pub const END_GRACE_SECONDS: i64 = 2;
/// The margin at a run's start and end. Another job that is seen only within this margin may have run just before or
/// after the run.
const HANDOVER_SECONDS: i64 = 10;
/// The most hardware threads on one core. A scheduler may count cores where the kernel counts hardware threads.
const MAX_THREADS_PER_CORE: u32 = 4;
/// The maximum length of a cgroup's list of cores.
const MAX_LISTED_CORES: usize = 1 << 16;

/// The cores and GPUs that an attempt has on each of its hosts.
pub struct Allocation<'a> {
    attempt: &'a Attempt,
    /// The id under which the sampler reports the attempt's own series, such as `slurm:7`.
    tag: String,
    host_count: u32,
    /// The scheduler's allocation on each host, by short host name.
    shares_by_host: BTreeMap<String, &'a HostAllocation>,
}

impl<'a> Allocation<'a> {
    pub fn new(attempt: &'a Attempt, host_count: usize) -> Self {
        let expand_hosts = |share: &'a HostAllocation| {
            let hosts = hostlist::expand(&share.hosts).unwrap_or_default();
            hosts.into_iter().map(move |host| (hostlist::short_name(&host), share))
        };
        Allocation {
            attempt,
            tag: attempt.job_tag(),
            host_count: host_count.max(1) as u32,
            shares_by_host: attempt.host_allocations.iter().flat_map(expand_hosts).take(hostlist::MAX_HOSTS).collect(),
        }
    }

    /// Returns the numbers of the attempt's GPUs on a host, if the scheduler has reported its allocation there.
    pub fn gpus_on(&self, host: &str) -> Option<&[u32]> {
        self.shares_by_host.get(host).map(|share| share.gpus.as_slice())
    }

    /// Returns the series and events in a host's `chunk` that are the attempt's own, or that it shares with other jobs.
    ///
    /// `host_cpus` is the number of CPUs that the host offers to jobs. `span` is the time of the attempt's run.
    pub fn select(
        &self,
        host: &str,
        mut chunk: Chunk,
        host_cpus: Option<u32>,
        span: &RangeInclusive<UnixSeconds>,
    ) -> Chunk {
        let share = self.shares_by_host.get(host).copied();
        let request = self.attempt.request;
        let holding = self.take_latest_holding(&mut chunk, *span.end());
        let job_cpus = share.and_then(|share| share.cpus).or(self.per_host(request.cpus));
        let has_all_cpus = job_cpus.zip(host_cpus).is_some_and(|(job_cpus, host_cpus)| job_cpus >= host_cpus);
        let is_exclusive = has_all_cpus && !self.has_neighbours(&chunk, span);

        chunk.retain_within(&(*span.start()..=span.end().saturating_add(END_GRACE_SECONDS)));
        let allocation = HostShare {
            tag: &self.tag,
            is_exclusive,
            cores: confined_cores(&holding, job_cpus, host_cpus),
            gpus: GpuAssignment::new(&chunk, share, &holding, self.per_host(request.gpus)),
        };
        let mut selected = Chunk::default();
        for metric in chunk.metrics() {
            allocation.copy_metric(&chunk, metric, &mut selected);
        }
        let own_processes = chunk.process_series().filter(|(key, _)| key.id == self.tag);
        selected.series.extend(own_processes.map(|(key, series)| (key.clone(), series.clone())));
        trim_to_run(&mut selected, span);
        selected.events = allocation.select_events(&chunk.events, &selected, *span.end());
        selected.limit_events();
        selected
    }

    /// Divides a total evenly among the hosts. An uneven total means that the hosts differ, and gives `None`.
    fn per_host(&self, total: Option<u32>) -> Option<u32> {
        let total = total?;
        total.is_multiple_of(self.host_count).then(|| total / self.host_count)
    }

    /// Removes all job assignments from the chunk, and returns the attempt's latest assignment up to the time `end`.
    fn take_latest_holding(&self, chunk: &mut Chunk, end: UnixSeconds) -> JobAssignment {
        let holdings = std::mem::take(&mut chunk.assignments);
        let own_holdings = holdings.into_iter().filter(|(holding, at)| holding.job == self.tag && *at <= end);
        own_holdings.max_by_key(|(_, at)| *at).map(|(holding, _)| holding).unwrap_or_default()
    }

    /// Whether another job of the same scheduler ran on the host during the span.
    ///
    /// A job of another scheduler does not count, because that job is the pilot in which this attempt runs.
    fn has_neighbours(&self, chunk: &Chunk, span: &RangeInclusive<UnixSeconds>) -> bool {
        let inner_span = span.start().saturating_add(HANDOVER_SECONDS)..span.end().saturating_sub(HANDOVER_SECONDS);
        let scheduler = self.tag.split(':').next();
        let is_neighbour =
            |key: &TimeSeriesKey| key.part == Part::Job && key.id != self.tag && key.id.split(':').next() == scheduler;
        let mut neighbours = chunk.series.iter().filter(|(key, _)| is_neighbour(key));
        neighbours.any(|(_, series)| series.points.iter().any(|(at, _)| inner_span.contains(at)))
    }
}

/// Returns the ids of the cores to which the job's cgroup is confined. The set is empty if the job is not confined.
fn confined_cores(holding: &JobAssignment, job_cpus: Option<u32>, host_cpus: Option<u32>) -> BTreeSet<String> {
    let listed =
        holding.cores.as_ref().and_then(|list| hostlist::numbers(list, MAX_LISTED_CORES).ok()).unwrap_or_default();
    let listed_count = listed.len() as u32;
    // A cgroup that is not confined lists all of the host's cores.
    let is_part_of_host = host_cpus.is_some_and(|host_cpus| listed_count < host_cpus);
    let fits_job = job_cpus.is_some_and(|job_cpus| listed_count <= job_cpus.saturating_mul(MAX_THREADS_PER_CORE));
    if is_part_of_host && fits_job { listed.iter().map(u32::to_string).collect() } else { BTreeSet::new() }
}

/// The evidence about which of a host's GPUs and MIG instances are the attempt's.
struct GpuAssignment<'a> {
    /// The GPU numbers in the scheduler's allocation.
    scheduler_numbers: &'a [u32],
    /// The GPUs that the sampler saw assigned to the job. Each is a UUID, the start of a UUID, or an index.
    sampled_names: &'a [String],
    /// The devices whose Slurm number is in the allocation: the GPU index of each, by device id.
    ///
    /// With MIG, Slurm's numbers differ from the GPUs' own indexes, and only the sampler's series record the mapping.
    devices_by_slurm_number: BTreeMap<&'a str, Option<u32>>,
    host_has_mig: bool,
    /// Whether nothing names the attempt's GPUs, but it requested at least as many as the host has.
    has_all_gpus: bool,
}

impl<'a> GpuAssignment<'a> {
    fn new(
        chunk: &'a Chunk,
        share: Option<&'a HostAllocation>,
        holding: &'a JobAssignment,
        requested_gpus: Option<u32>,
    ) -> Self {
        let scheduler_numbers = share.map(|share| share.gpus.as_slice()).unwrap_or_default();
        let mut devices_by_slurm_number = BTreeMap::new();
        for (key, series) in &chunk.series {
            if series.slurm_number.is_some_and(|number| scheduler_numbers.contains(&number)) {
                devices_by_slurm_number.insert(key.id.as_str(), series.index);
            }
        }
        let host_has_mig = chunk.series.keys().any(is_mig_instance);
        let has_all_gpus = !host_has_mig
            && share.is_none()
            && holding.gpus.is_empty()
            && requested_gpus.is_some_and(|requested| requested as usize >= count_gpus(chunk).max(1));
        GpuAssignment {
            scheduler_numbers,
            sampled_names: &holding.gpus,
            devices_by_slurm_number,
            host_has_mig,
            has_all_gpus,
        }
    }

    fn includes(&self, key: &TimeSeriesKey, series: &TimeSeries) -> bool {
        let is_uuid_prefix = |name: &String| name.contains('-') && key.id.starts_with(name);
        self.has_all_gpus
            || series.index.is_some_and(|index| self.includes_index(index))
            || self.devices_by_slurm_number.contains_key(key.id.as_str())
            || self.sampled_names.iter().any(is_uuid_prefix)
    }

    fn includes_index(&self, index: u32) -> bool {
        (!self.host_has_mig && self.scheduler_numbers.contains(&index))
            || self.devices_by_slurm_number.values().any(|device_index| *device_index == Some(index))
            || self.sampled_names.contains(&index.to_string())
    }
}

/// Returns the highest number of GPUs that any one metric has series for.
fn count_gpus(chunk: &Chunk) -> usize {
    let count_for = |metric| chunk.part_series(metric).iter().filter(|(key, _)| key.part == Part::Gpu).count();
    chunk.metrics().into_iter().map(count_for).max().unwrap_or(0)
}

/// How a series relates to an attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ownership {
    /// The series measures only the attempt.
    Own,
    /// The series measures the attempt together with other jobs.
    Shared,
    /// The series is about other jobs, or the attempt has a more specific series for the metric.
    Excluded,
}

/// What an attempt has on one host.
struct HostShare<'a> {
    tag: &'a str,
    /// Whether the attempt has the whole host to itself.
    is_exclusive: bool,
    cores: BTreeSet<String>,
    gpus: GpuAssignment<'a>,
}

impl HostShare<'_> {
    fn is_own_core(&self, key: &TimeSeriesKey) -> bool {
        key.part == Part::Core && self.cores.contains(&key.id)
    }

    /// Classifies a series. `has_own_core_series` says whether the metric has series for the attempt's own cores.
    fn ownership(&self, key: &TimeSeriesKey, series: &TimeSeries, has_own_core_series: bool) -> Ownership {
        let own_if = |is_own| if is_own { Ownership::Own } else { Ownership::Excluded };
        if key.part == Part::Job {
            own_if(key.id == self.tag)
        } else if is_gpu_or_instance(key) {
            own_if(self.gpus.includes(key, series))
        } else if self.is_exclusive {
            Ownership::Own
        } else if key.part == Part::Core {
            own_if(self.is_own_core(key))
        } else if has_own_core_series {
            Ownership::Excluded
        } else {
            Ownership::Shared
        }
    }

    /// Copies the attempt's own and shared series of one metric from `chunk` to `selected`.
    fn copy_metric(&self, chunk: &Chunk, metric: &str, selected: &mut Chunk) {
        let has_own_core_series = chunk.series_of(metric).any(|(key, _)| self.is_own_core(key));
        for (key, series) in chunk.series_of(metric) {
            let ownership = self.ownership(key, series, has_own_core_series);
            if ownership != Ownership::Excluded {
                let is_shared = ownership == Ownership::Shared;
                selected.series.insert(key.clone(), TimeSeries { is_shared, ..series.clone() });
            }
        }
        // If the metric exists only for single cores and none is known to be the attempt's, use the whole host's value.
        if selected.series_of(metric).next().is_none() {
            selected.series.extend(whole_host_from_cores(chunk, metric));
        }
    }

    /// Returns the events that concern the attempt. `selected` has the attempt's series, which identify its GPUs.
    fn select_events(&self, events: &[Event], selected: &Chunk, end: UnixSeconds) -> Vec<Event> {
        let gpu_uuids: BTreeSet<&str> =
            selected.series.keys().map(|key| key.id.as_str()).filter(|id| id.starts_with("GPU-")).collect();
        let concerns_attempt = |event: &&Event| {
            if let Some(job) = &event.job {
                return job == self.tag;
            }
            if matches!(event.kind, EventKind::Hardware | EventKind::LinkDown) {
                return true;
            }
            // Any other kernel message can name the processes of another user on the host.
            let is_own_gpu_error =
                event.kind == EventKind::Xid && gpu_uuids.iter().any(|uuid| event.text.contains(uuid));
            event.at <= end && (self.is_exclusive || is_own_gpu_error)
        };
        events.iter().filter(concerns_attempt).cloned().collect()
    }
}

/// Returns the whole host's series, if the metric exists only for single cores.
fn whole_host_from_cores(chunk: &Chunk, metric: &str) -> Option<(TimeSeriesKey, TimeSeries)> {
    if chunk.series_of(metric).any(|(key, _)| key.part != Part::Core) {
        return None;
    }
    Some((TimeSeriesKey::new(metric, Part::Node, ""), TimeSeries { is_shared: true, ..chunk.host_series(metric)? }))
}

/// Returns the series of a host that [`Allocation::select`] can give to several jobs.
pub fn shareable_series(chunk: &Chunk) -> Chunk {
    let mut shareable = Chunk::default();
    for (key, series) in &chunk.series {
        if !matches!(key.part, Part::Job | Part::Core) && !is_gpu_or_instance(key) {
            shareable.series.insert(key.clone(), series.clone());
        }
    }
    shareable.series.extend(chunk.metrics().into_iter().filter_map(|metric| whole_host_from_cores(chunk, metric)));
    shareable
}

/// Drops the host's samples from outside the run, the limits of shared series, and series that are left empty.
fn trim_to_run(selected: &mut Chunk, span: &RangeInclusive<UnixSeconds>) {
    for (key, series) in &mut selected.series {
        if key.part == Part::Job {
            continue;
        }
        // A rate covers the time before its sample, so a sample at the very start belongs to the previous job.
        series.points.retain(|(at, _)| at > span.start() && at <= span.end());
        if series.is_shared && !is_gpu_or_instance(key) {
            series.limit = None;
        }
    }
    selected.series.retain(|_, series| !series.points.is_empty());
}
