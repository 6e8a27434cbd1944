//! Which of a node's readings are a job's, and its footprint.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::{Figure, Footprint, Share, Summary};
use gridscope_schema::series::{Chunk, EventKind, Part, TimeSeries, TimeSeriesKey};
use gridscope_schema::{UnixSeconds, hostlist, metrics};

use crate::binning;
use crate::binning::Trend;

/// A job's cgroup, and the line on its death, can outlast its end by this much.
pub const AFTERMATH_SECONDS: i64 = 2;
/// Another job that is seen only this near a run's start or end may be the one before or after it.
const HANDOVER_SECONDS: i64 = 10;
/// For energy, one reading stands for no more than this.
const LONGEST_STEP: i64 = 600;
/// A scheduler may count cores where the kernel counts their threads.
const MAX_THREADS_PER_CORE: u32 = 4;
/// The metrics whose course a footprint keeps, for lists of jobs.
const OUTLINED: [&str; 5] = ["job_cpus", "job_memory", "cpu_used", "memory_used", "gpu_used"];
const OUTLINE_POINTS: usize = 24;

/// What an attempt has on each of its hosts.
pub struct Allotment<'a> {
    attempt: &'a Attempt,
    tag: String,
    hosts: u32,
    shares: BTreeMap<String, &'a Share>,
}

impl<'a> Allotment<'a> {
    pub fn new(attempt: &'a Attempt, hosts: usize) -> Self {
        let named = |share: &'a Share| {
            hostlist::expand(&share.hosts)
                .unwrap_or_default()
                .into_iter()
                .map(move |host| (hostlist::short_name(&host), share))
        };
        Allotment {
            attempt,
            tag: attempt.tag(),
            hosts: hosts.max(1) as u32,
            shares: attempt.shares.iter().flat_map(named).take(hostlist::MAX_HOSTS).collect(),
        }
    }

    /// By their numbers, if the scheduler has said.
    pub fn gpus_on(&self, host: &str) -> Option<&[u32]> {
        self.shares.get(host).map(|share| &share.gpus[..])
    }

    /// Another scheduler's job does not count: it is the pilot that this one runs in.
    fn has_neighbours(&self, all: &Chunk, span: &RangeInclusive<UnixSeconds>) -> bool {
        let within = span.start().saturating_add(HANDOVER_SECONDS)..span.end().saturating_sub(HANDOVER_SECONDS);
        let is_other = |id: &String| *id != self.tag && id.split(':').next() == self.tag.split(':').next();
        let mut others = all.tracks.iter().filter(|(key, _)| key.part == Part::Job && is_other(&key.id));
        others.any(|(_, track)| track.points.iter().any(|(at, _)| within.contains(at)))
    }

    /// The part of `all` that is the job's, or that it has a part in. `host_cpus` is how many the host has to give.
    pub fn select(
        &self,
        host: &str,
        mut all: Chunk,
        host_cpus: Option<u32>,
        span: &RangeInclusive<UnixSeconds>,
    ) -> Chunk {
        let (share, request) = (self.shares.get(host), self.attempt.request);
        let holdings =
            std::mem::take(&mut all.holdings).into_iter().filter(|(it, at)| it.job == self.tag && at <= span.end());
        let holding = holdings.max_by_key(|(_, at)| *at).map(|(holding, _)| holding).unwrap_or_default();
        // Where a job's nodes differ, its mean says nothing of any one of them.
        let each = |all: Option<u32>| all.filter(|all| all % self.hosts == 0).map(|all| all / self.hosts);
        let cpus = share.and_then(|share| share.cpus).or(each(request.cpus));
        let is_alone = cpus.zip(host_cpus).is_some_and(|(own, all)| own >= all) && !self.has_neighbours(&all, span);
        // A cgroup that is not confined lists all the cores.
        let listed = holding.cores.and_then(|list| hostlist::numbers(&list, 1 << 16).ok()).unwrap_or_default();
        let is_confined = Some(listed.len() as u32) < host_cpus
            && cpus.is_some_and(|cpus| listed.len() as u32 <= cpus.saturating_mul(MAX_THREADS_PER_CORE));
        let cores: BTreeSet<String> = listed.iter().filter(|_| is_confined).map(u32::to_string).collect();

        all.keep_within(&(*span.start()..=span.end().saturating_add(AFTERMATH_SECONDS)));
        let gpu_count = all
            .metrics()
            .iter()
            .map(|metric| all.parts_of(metric).iter().filter(|(key, _)| key.part == Part::Gpu).count())
            .max();
        // With MIG, Slurm's numbers are not the GPUs' own, and only the sampler's tracks have them.
        let has_instances = all.tracks.keys().any(is_instance);
        let is_allocated = |number: u32| share.is_some_and(|share| share.gpus.contains(&number));
        let allocated = all.tracks.iter().filter(|(_, track)| track.slurm_number.is_some_and(is_allocated));
        let allocated = BTreeMap::from_iter(allocated.map(|(key, track)| (&key.id, track.index)));
        let has_all_gpus = !has_instances
            && share.is_none()
            && holding.gpus.is_empty()
            && each(request.gpus).map(|own| own as usize) >= gpu_count.max(Some(1));
        let is_assigned = |key: &TimeSeriesKey, track: &TimeSeries| {
            let by_number = track.index.is_some_and(|index| {
                !has_instances && is_allocated(index)
                    || allocated.values().any(|own| *own == Some(index))
                    || holding.gpus.contains(&index.to_string())
            });
            has_all_gpus
                || by_number
                || allocated.contains_key(&key.id)
                || holding.gpus.iter().any(|start| start.contains('-') && key.id.starts_with(start))
        };

        let mut own = Chunk::default();
        for metric in all.metrics() {
            let has_own_cores = all.tracks_of(metric).any(|(key, _)| key.part == Part::Core && cores.contains(&key.id));
            for (key, track) in all.tracks_of(metric) {
                let is_shared = match key.part {
                    Part::Job if key.id == self.tag => false,
                    Part::Job => continue,
                    _ if key.part == Part::Gpu || is_instance(key) => {
                        if is_assigned(key, track) {
                            false
                        } else {
                            continue;
                        }
                    }
                    _ if is_alone => false,
                    Part::Core if cores.contains(&key.id) => false,
                    Part::Core => continue,
                    _ if has_own_cores => continue,
                    _ => true,
                };
                own.tracks.insert(key.clone(), TimeSeries { is_shared, ..track.clone() });
            }
            if own.tracks_of(metric).next().is_none() && all.tracks_of(metric).all(|(key, _)| key.part == Part::Core) {
                own.tracks.extend(all.whole(metric).map(|whole| {
                    (TimeSeriesKey::new(metric, Part::Node, ""), TimeSeries { is_shared: true, ..whole })
                }));
            }
        }
        // A rate is of the time before its reading, so the one at the start is of the job before.
        for (key, track) in own.tracks.iter_mut().filter(|(key, _)| key.part != Part::Job) {
            track.points.retain(|(at, _)| at > span.start() && at <= span.end());
            track.limit = track.limit.filter(|_| key.part == Part::Gpu || is_instance(key) || !track.is_shared);
        }
        own.tracks.retain(|_, track| !track.points.is_empty());
        let gpus: BTreeSet<&str> =
            own.tracks.keys().filter(|key| key.id.starts_with("GPU-")).map(|key| key.id.as_str()).collect();
        // The other lines of the kernel's name the processes of whoever else is on the node.
        let is_own = |event: &&gridscope_schema::series::Event| match (&event.job, event.kind) {
            (Some(job), _) => *job == self.tag,
            (None, EventKind::Hardware | EventKind::LinkDown) => true,
            (None, _) if event.at > *span.end() => false,
            (None, kind) => is_alone || (kind == EventKind::Xid && gpus.iter().any(|uuid| event.text.contains(uuid))),
        };
        own.events = all.events.iter().filter(is_own).cloned().collect();
        own.limit_events();
        own
    }
}

/// A MIG instance, as NVML, dcgm-exporter or cc-metric-collector names it.
fn is_instance(key: &TimeSeriesKey) -> bool {
    key.part == Part::Device
        && key.metric.starts_with("gpu_")
        && ["MIG-", "GPU-", " mig "].iter().any(|mark| key.id.contains(mark))
}

/// What a metric's figures are over: each GPU by itself, and otherwise the host as a whole.
pub fn units_of(chunk: &Chunk, metric: &str) -> Vec<TimeSeries> {
    let parts = chunk.parts_of(metric);
    match parts.first() {
        Some((key, _)) if key.part == Part::Gpu || is_instance(key) => {
            parts.into_iter().map(|(_, track)| track.clone()).collect()
        }
        _ => chunk.whole(metric).into_iter().collect(),
    }
}

#[derive(Default)]
struct Tally {
    least: Option<f64>,
    most: Option<f64>,
    sum: f64,
    count: f64,
    limit: Option<f64>,
    hosts: u32,
    is_shared: bool,
    /// The sum of the means of the hosts that were read for most of the run, and how many those are.
    steady: (f64, u32),
    trend: Option<Trend>,
}

/// Takes a run's hosts one at a time.
pub struct FootprintBuilder {
    hosts: u32,
    span: RangeInclusive<UnixSeconds>,
    wall_seconds: i64,
    tallies: BTreeMap<String, Tally>,
}

impl FootprintBuilder {
    pub fn new(hosts: usize, span: RangeInclusive<UnixSeconds>) -> Self {
        FootprintBuilder {
            hosts: hosts as u32,
            wall_seconds: span.end() - span.start(),
            span,
            tallies: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, chunk: &Chunk) {
        for metric in chunk.metrics() {
            let mut units = units_of(chunk, metric);
            units.retain(|track| track.values().next().is_some());
            if units.is_empty() {
                continue;
            }
            let tally = self.tallies.entry(metric.into()).or_default();
            let (mut means, mut is_steady) = (0.0, true);
            for track in &units {
                let [least, sum, most, count] = binning::totals(&track.points);
                tally.least = Some(tally.least.unwrap_or(least).min(least));
                tally.most = Some(tally.most.unwrap_or(most).max(most));
                (tally.sum, tally.count) = (tally.sum + sum, tally.count + count);
                tally.limit = track.limit.into_iter().chain(tally.limit).reduce(f64::max);
                tally.is_shared |= track.is_shared;
                if OUTLINED.contains(&metric) {
                    tally.trend.get_or_insert_with(|| Trend::new(&self.span, OUTLINE_POINTS, track)).add(track);
                }
                means += sum / count;
                is_steady &=
                    2.0 * count * track.step().unwrap_or(0).min(LONGEST_STEP) as f64 >= self.wall_seconds as f64;
            }
            tally.hosts += 1;
            tally.steady = if is_steady { (tally.steady.0 + means, tally.steady.1 + 1) } else { tally.steady };
        }
    }

    pub fn finish(self) -> Footprint {
        let watts = |metric: &'static str| {
            let tally = self.tallies.get(metric).filter(|it| !it.is_shared && it.steady.1 == self.hosts)?;
            Some((metric, tally.steady.0))
        };
        let drawn: Vec<(&str, f64)> = match watts("node_power") {
            Some(whole) => vec![whole],
            None => ["cpu_power", "memory_power", "gpu_power"].into_iter().filter_map(watts).collect(),
        };
        let energy = drawn.iter().map(|(_, watts)| watts * self.wall_seconds as f64).reduce(|a, b| a + b);
        let summary = |(metric, tally): (&String, &Tally)| {
            let [min, mean, max] = [tally.least?, tally.sum / tally.count, tally.most?].map(Figure::new);
            Some(Summary {
                metric: metric.clone(),
                min,
                mean,
                max,
                limit: tally.limit.map(Figure::new),
                hosts: tally.hosts,
                is_shared: tally.is_shared,
                outline: (tally.trend.iter().flat_map(Trend::means))
                    .map(|mean| Some((100.0 * mean? / max.get()).round() as u8))
                    .collect(),
            })
        };
        let mut summaries: Vec<Summary> = self.tallies.iter().filter_map(summary).collect();
        summaries.sort_by_key(|summary| metrics::rank(&summary.metric));
        summaries.truncate(2 * metrics::METRICS.len());
        Footprint {
            metrics: summaries,
            hosts: self.hosts,
            energy_joules: energy.map(|joules| joules.round() as i64),
            energy_from: drawn.into_iter().map(|(metric, _)| metric.into()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use gridscope_schema::facts::{Description, Resources, TaskKind};
    use gridscope_schema::series::{Event, Holding};

    use super::*;

    const GIB: f64 = (1u64 << 30) as f64;

    fn steady(chunk: &mut Chunk, metric: &str, part: Part, id: &str, value: f64) -> TimeSeriesKey {
        let key = TimeSeriesKey::new(metric, part, id);
        (0..=120).for_each(|minute| {
            chunk.add(key.clone(), minute * 60, Some(value)).index = id.parse().ok().filter(|_| part == Part::Gpu)
        });
        key
    }

    fn attempt(cpus: u32, gpus: u32, shares: Vec<Share>) -> Attempt {
        let description = Description { task_kind: TaskKind::Slurm, ..Description::default() };
        let request = Resources { cpus: Some(cpus), gpus: Some(gpus), ..Resources::default() };
        Attempt { scheduler_id: "7".into(), description, request, shares, ..Attempt::default() }
    }

    fn footprint(attempt: &Attempt, hosts: &[Chunk]) -> Footprint {
        let mut builder = FootprintBuilder::new(hosts.len(), 0..=7200);
        hosts.iter().for_each(|all| {
            builder.add(&Allotment::new(attempt, hosts.len()).select("n1", all.clone(), Some(64), &(0..=7200)))
        });
        builder.finish()
    }

    fn figures(footprint: &Footprint) -> Vec<(&str, f64, u32, bool)> {
        footprint.metrics.iter().map(|it| (it.metric.as_str(), it.mean.get(), it.hosts, it.is_shared)).collect()
    }

    #[test]
    fn f25_a_metric_that_one_node_lacks_voids_no_other() {
        let mut hosts = [Chunk::default(), Chunk::default()];
        steady(&mut hosts[0], "cpu_used", Part::Node, "", 80.0);
        steady(&mut hosts[0], "lustre_read", Part::Device, "work", 50.0);
        steady(&mut hosts[1], "cpu_used", Part::Node, "", 60.0);
        assert_eq!(
            figures(&footprint(&attempt(128, 0, Vec::new()), &hosts)),
            [("cpu_used", 70.0, 2, false), ("lustre_read", 50.0, 1, false)]
        );
    }

    #[test]
    fn f26_on_a_shared_node_a_job_has_its_own_cores_and_gpus_and_the_rest_is_labelled() {
        let mut all = Chunk::default();
        for (gpu, used) in [("0", 1.0), ("1", 1.0), ("2", 60.0), ("3", 1.0)] {
            let key = steady(&mut all, "gpu_memory", Part::Gpu, gpu, used * GIB);
            all.tracks.get_mut(&key).unwrap().limit = Some(80.0 * GIB);
        }
        (0..8).for_each(|core| {
            _ = steady(&mut all, "cpu_used", Part::Core, &core.to_string(), if core < 4 { 100.0 } else { 10.0 })
        });
        for (metric, part, id, value) in [
            ("cpu_used", Part::Node, "", 55.0),
            ("node_power", Part::Node, "", 400.0),
            ("job_cpus", Part::Job, "slurm:8", 4.0),
        ] {
            steady(&mut all, metric, part, id, value);
        }
        all.holdings.push((Holding { job: "slurm:7".into(), cores: Some("4-7".into()), gpus: Vec::new() }, 0));
        let event = |kind, job: Option<&str>| Event { at: 5, kind, job: job.map(String::from), text: String::new() };
        all.events = vec![
            event(EventKind::OutOfMemory, Some("slurm:8")),
            event(EventKind::Segfault, None),
            event(EventKind::Hardware, None),
        ];
        let job = attempt(4, 1, vec![Share { hosts: "n[1-2]".into(), gpus: vec![2], ..Share::default() }]);
        let found = footprint(&job, &[all.clone()]);
        assert_eq!(
            figures(&found),
            [("cpu_used", 10.0, 1, false), ("node_power", 400.0, 1, true), ("gpu_memory", 60.0 * GIB, 1, false)]
        );
        assert_eq!(
            (found.metrics[2].max.get() / found.metrics[2].limit.unwrap().get(), found.energy_joules),
            (0.75, None)
        );
        assert_eq!(
            Allotment::new(&job, 1).select("n1", all, Some(64), &(0..=7200)).events,
            [event(EventKind::Hardware, None)]
        );
    }

    #[test]
    fn a_job_with_all_the_cpus_is_not_alone_beside_another_and_gets_nothing_from_after_its_end() {
        let (mut node, job) = (Chunk::default(), attempt(64, 0, Vec::new()));
        steady(&mut node, "node_power", Part::Node, "", 400.0);
        node.events =
            [5, 7202].map(|at| Event { at, kind: EventKind::Segfault, job: None, text: String::new() }).into();
        let seen = |node: &Chunk| {
            let own = Allotment::new(&job, 1).select("n1", node.clone(), Some(64), &(0..=7200));
            (own.events.len(), footprint(&job, std::slice::from_ref(node)).energy_joules)
        };
        node.add(TimeSeriesKey::new("job_cpus", Part::Job, "slurm:6"), 1, Some(0.0));
        assert_eq!(seen(&node), (1, Some(400 * 7200)));
        node.add(TimeSeriesKey::new("job_cpus", Part::Job, "slurm:8"), 600, Some(4.0));
        assert_eq!(seen(&node), (0, None));
    }

    #[test]
    fn a_sites_own_gpu_metric_is_no_mig_instance() {
        let mut node = Chunk::default();
        steady(&mut node, "gpu_used", Part::Gpu, "0", 40.0);
        steady(&mut node, "gpu_fan", Part::Device, "fan1", 900.0);
        let job = attempt(4, 1, vec![Share { hosts: "n1".into(), gpus: vec![0], ..Share::default() }]);
        assert_eq!(figures(&footprint(&job, &[node]))[0], ("gpu_used", 40.0, 1, false));
    }

    #[test]
    fn f27_energy_covers_every_node_or_is_unknown() {
        let (mut node, job) = (Chunk::default(), attempt(192, 0, Vec::new()));
        steady(&mut node, "node_power", Part::Node, "", 400.0);
        steady(&mut node, "cpu_power", Part::Socket, "0", 100.0);
        assert_eq!(footprint(&job, &[node.clone(), node.clone(), node.clone()]).energy_joules, Some(2400 * 3600));
        assert_eq!(footprint(&job, &[node.clone(), node.clone(), Chunk::default()]).energy_joules, None);
        node.tracks.values_mut().for_each(|track| track.points.retain(|(at, _)| at % 3600 == 0));
        assert_eq!(footprint(&job, &[node.clone(), node.clone(), node]).energy_joules, None);
    }
}
