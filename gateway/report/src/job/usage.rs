//! Compares what a job used with what it was allocated: its tiles and its footprint.

use gridscope_runtime::format::{self, quantity};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::{Footprint, FootprintMetric};

use crate::categories;
use crate::choice::Statistic;
use crate::description::{Drawing, Level, Section, Table, Tile};
use crate::plots::{self, HardwarePeaks, SpiderAxis};
use crate::resampling::RooflinePoint;
use crate::table::format_amount;
use crate::thresholds::Thresholds;

/// The title of each axis of the spider plot, and its metrics. The first metric that has a limit is used.
const SPIDER_AXES: [(&str, &[&str]); 10] = [
    ("Cores", &["job_cpus", "cpu_used"]),
    ("Memory", &["job_memory", "memory_used"]),
    ("FLOP/s", &["flops"]),
    ("Bandwidth", &["memory_bandwidth"]),
    ("GPU utilization", &["gpu_used"]),
    ("SM activity", &["gpu_sm_active"]),
    ("GPU memory", &["gpu_memory"]),
    ("GPU power", &["gpu_power"]),
    ("InfiniBand", &["infiniband_in"]),
    ("Node power", &["node_power"]),
];
const MIN_SPIDER_AXES: usize = 3;
/// The shortest wall time for which CPU and GPU use is rated. A shorter job consists mostly of its start-up.
const MIN_RATED_SECONDS: i64 = 120;

/// Returns the amount of a metric that an attempt requested on each node, where that follows from its request.
pub fn requested_per_node(attempt: &Attempt, footprint: &Footprint, metric: &str) -> Option<f64> {
    let hosts = footprint.hosts.max(1);
    match metric {
        "job_cpus" => attempt.request.cpus.filter(|cpus| cpus % hosts == 0).map(|cpus| (cpus / hosts).into()),
        "job_memory" if hosts == 1 => attempt.request.memory_bytes.map(|bytes| bytes as f64),
        _ => None,
    }
}

/// Returns a tile that shows an amount as a share of its allocation. The tile has no level yet.
fn comparison_tile(label: &str, used: Option<f64>, allocated: Option<f64>, format_value: fn(f64) -> String) -> Tile {
    let share = match (used, allocated) {
        (Some(used), Some(allocated)) if allocated > 0.0 => Some(used / allocated),
        _ => None,
    };
    let detail = match (allocated.map(format_value), share) {
        (Some(allocated), Some(share)) => format!("of {allocated}, {}", quantity((share * 100.0).round(), "%")),
        (Some(allocated), None) => format!("of {allocated}"),
        (None, _) => "the request is unknown".into(),
    };
    Tile { share, ..Tile::new(label, used.map(format_value), detail) }
}

fn statistic_of(summary: &FootprintMetric, statistic: Statistic) -> f64 {
    match statistic {
        Statistic::Min => summary.min.get(),
        Statistic::Mean => summary.mean.get(),
        Statistic::Max => summary.max.get(),
    }
}

/// What one attempt used.
pub struct Usage<'a> {
    pub attempt: &'a Attempt,
    /// The attempt's wall time so far.
    pub wall_seconds: Option<i64>,
    pub footprint: &'a Footprint,
    pub thresholds: &'a Thresholds,
}

impl Usage<'_> {
    /// Returns a metric's summary, unless its samples include other jobs.
    fn exclusive_summary(&self, metric: &str) -> Option<&FootprintMetric> {
        self.footprint.metrics.iter().find(|summary| summary.metric == metric && !summary.is_shared)
    }

    /// Returns a metric's summary, if its samples are the job's alone and come from all of the job's nodes.
    fn complete_summary(&self, metric: &str) -> Option<&FootprintMetric> {
        self.exclusive_summary(metric).filter(|summary| summary.hosts == self.footprint.hosts)
    }

    /// Returns the limit that was measured with a metric, or else the amount that was requested on each node.
    fn limit(&self, summary: &FootprintMetric) -> Option<f64> {
        let measured = summary.limit.map(|limit| limit.get());
        measured.or_else(|| requested_per_node(self.attempt, self.footprint, &summary.metric))
    }

    fn is_long_enough_to_rate(&self) -> bool {
        self.wall_seconds.is_some_and(|seconds| seconds >= MIN_RATED_SECONDS)
    }

    /// Rates a total over all nodes. It is divided among them first, as thresholds are for one node.
    fn level_of_total(&self, metric: &str, statistic: Statistic, used: f64, allocated: Option<f64>) -> Option<Level> {
        let hosts = f64::from(self.footprint.hosts.max(1));
        self.thresholds.level(metric, statistic, used / hosts, allocated.map(|allocated| allocated / hosts))
    }

    fn wall_time_tile(&self) -> Tile {
        let used = self.wall_seconds;
        let limit = self.attempt.request.wall_seconds;
        let detail = match (limit, used) {
            (Some(limit), Some(used)) if self.attempt.is_open => {
                format!("of {}; {} left", format::duration(limit), format::duration((limit - used).max(0)))
            }
            (Some(limit), _) => format!("of {}", format::duration(limit)),
            (None, _) => "no limit is known".into(),
        };
        let share = match (limit, used) {
            (Some(limit), Some(used)) if limit > 0 => Some(used as f64 / limit as f64),
            _ => None,
        };
        Tile { share, ..Tile::new("Wall time", used.map(format::duration), detail) }
    }

    /// Shows the scheduler's CPU efficiency as a number of cores, or else the number that the nodes measured.
    fn busy_cores_tile(&self, cpus: Option<f64>) -> Tile {
        let accounted = self.attempt.cpu_efficiency().zip(cpus).map(|(efficiency, cpus)| efficiency * cpus);
        let measured = self.complete_summary("job_cpus").map(|summary| summary.mean.get() * f64::from(summary.hosts));
        let busy = accounted.or(measured);
        let mut tile = comparison_tile("Busy cores", busy, cpus, format_amount);
        if self.is_long_enough_to_rate() {
            tile.level = busy.and_then(|busy| self.level_of_total("job_cpus", Statistic::Mean, busy, cpus));
        }
        tile
    }

    fn busy_gpus_tile(&self, gpus: f64) -> Tile {
        let busy = self.complete_summary("gpu_used").map(|summary| summary.mean.get() / 100.0 * gpus);
        let mut tile = comparison_tile("Busy GPUs", busy, Some(gpus), format_amount);
        if self.is_long_enough_to_rate()
            && let Some(share) = tile.share
        {
            tile.level = self.thresholds.level("gpu_used", Statistic::Mean, share * 100.0, Some(100.0));
        }
        tile
    }

    /// Shows the scheduler's peak memory, unless the nodes measured more. Samples from several nodes, or of a whole
    /// node, give the peak on one node.
    fn memory_tile(&self) -> Tile {
        let accounted = self.attempt.memory_bytes.map(|bytes| bytes as f64);
        let mut measured = self.exclusive_summary("job_memory");
        if measured.is_none() && accounted.is_none() {
            measured = self.exclusive_summary("memory_used");
        }
        if let Some(summary) = measured
            && (self.footprint.hosts > 1 || summary.metric != "job_memory")
        {
            let peak = summary.max.get();
            let limit = self.limit(summary);
            let level = self.thresholds.level("job_memory", Statistic::Max, peak, limit);
            return Tile { level, ..comparison_tile("Peak memory on a node", Some(peak), limit, format::bytes) };
        }

        let measured_peak = measured.map(|summary| summary.max.get());
        let peak = [accounted, measured_peak].into_iter().flatten().reduce(f64::max);
        let requested = self.attempt.request.memory_bytes.map(|bytes| bytes as f64);
        let allocated = requested.or(measured.and_then(|summary| self.limit(summary)));
        let level = peak.and_then(|peak| self.level_of_total("job_memory", Statistic::Max, peak, allocated));
        Tile { level, ..comparison_tile("Peak memory", peak, allocated, format::bytes) }
    }

    /// Shows the core-hours or GPU-hours that `count` cores or GPUs make.
    fn claimed_hours_tile(&self, label: &str, count: Option<f64>) -> Tile {
        let hours = count.zip(self.wall_seconds).map(|(count, seconds)| count * seconds as f64 / 3600.0);
        let detail = if self.attempt.is_open { "claimed so far" } else { "claimed" };
        Tile::new(label, hours.map(format_amount), detail)
    }

    fn energy_tile(&self) -> Option<Tile> {
        let measured = self.footprint.energy_joules;
        let joules = if self.attempt.is_open { measured? } else { self.attempt.energy_joules()? };
        let source = if measured != Some(joules) {
            "from the scheduler's accounts".into()
        } else if self.footprint.energy_from == ["node_power"] {
            "from the nodes' power".into()
        } else {
            let titles: Vec<&str> = self.footprint.energy_from.iter().map(|metric| categories::title(metric)).collect();
            format!("from {} only", titles.join(", "))
        };
        Some(Tile::new("Energy", Some(quantity(joules as f64 / 3600.0, "Wh")), source))
    }

    pub fn tiles(&self) -> Vec<Tile> {
        let cpus = self.attempt.request.cpus.map(f64::from);
        let gpus = self.attempt.request.gpus.filter(|gpus| *gpus > 0).map(f64::from);
        let mut tiles = vec![self.wall_time_tile(), self.busy_cores_tile(cpus), self.memory_tile()];
        if let Some(gpus) = gpus {
            tiles.push(self.busy_gpus_tile(gpus));
        }
        tiles.push(self.claimed_hours_tile("Core-hours", cpus));
        if gpus.is_some() {
            tiles.push(self.claimed_hours_tile("GPU-hours", gpus));
        }
        if let Some(tile) = self.energy_tile() {
            tiles.push(tile);
        }
        tiles
    }

    /// Returns a phrase that says whether a metric includes other jobs, or lacks some nodes. It is empty otherwise.
    fn coverage(&self, summary: &FootprintMetric) -> String {
        let mut caveats = Vec::new();
        if summary.is_shared {
            caveats.push("whole node, perhaps with other jobs".to_owned());
        }
        if summary.hosts < self.footprint.hosts {
            caveats.push(format!("{} of {} nodes", summary.hosts, self.footprint.hosts));
        }
        caveats.join("; ")
    }

    fn level(&self, summary: &FootprintMetric, statistic: Statistic) -> Option<Level> {
        if summary.is_shared {
            return None;
        }
        self.thresholds.level(&summary.metric, statistic, statistic_of(summary, statistic), self.limit(summary))
    }

    fn footprint_table(&self) -> Table {
        let mut summaries: Vec<&FootprintMetric> = self.footprint.metrics.iter().collect();
        summaries.sort_by_key(|summary| categories::rank(&summary.metric));
        let with_unit = |summary: &FootprintMetric, value| quantity(value, categories::unit(&summary.metric));
        let mut table = Table::builder("Footprint", &summaries)
            .text("Metric", |summary| Some(categories::title(&summary.metric).into()));
        for (label, statistic) in [("Min", Statistic::Min), ("Mean", Statistic::Mean), ("Max", Statistic::Max)] {
            table = table
                .quantity(label, |summary| Some(with_unit(summary, statistic_of(summary, statistic))))
                .levels(|summary| self.level(summary, statistic));
        }
        table
            .quantity("Limit", |summary| Some(with_unit(summary, self.limit(summary)?)))
            .omit_if_empty()
            .text("Read on", |summary| Some(self.coverage(summary)))
            .omit_if_empty()
            .finish()
    }

    fn spider_axis(&self, title: &'static str, metric: &str) -> Option<SpiderAxis> {
        let summary = self.exclusive_summary(metric)?;
        let limit = self.limit(summary).or((categories::unit(metric) == "%").then_some(100.0))?;
        Some(SpiderAxis { title, mean_share: summary.mean.get() / limit, max_share: summary.max.get() / limit })
    }

    /// Draws the spider plot, or returns `None` if too few metrics have a limit.
    fn spider_plot(&self) -> Option<Drawing> {
        let axes: Vec<SpiderAxis> = SPIDER_AXES
            .iter()
            .filter_map(|(title, metrics)| metrics.iter().find_map(|metric| self.spider_axis(title, metric)))
            .collect();
        (axes.len() >= MIN_SPIDER_AXES).then(|| plots::spider(&axes))
    }

    fn hardware_peaks(&self) -> Option<HardwarePeaks> {
        let peak = |metric| Some(self.exclusive_summary(metric)?.limit?.get());
        Some(HardwarePeaks { bandwidth: peak("memory_bandwidth")?, flops: peak("flops")? })
    }

    /// Returns the section with each metric's statistics, the spider plot and the roofline.
    pub fn footprint_section(&self, roofline_points: &[RooflinePoint]) -> Section {
        let peaks = self.hardware_peaks();
        let spider = self.spider_plot();
        let roofline = plots::roofline(roofline_points, peaks);
        let mut section = Section::with_tables("Footprint", [self.footprint_table()]);
        if !self.footprint.metrics.is_empty() {
            let lacks_peaks = spider.is_none() || (roofline.is_some() && peaks.is_none());
            let hint = if lacks_peaks { " Plots against the hardware need its peaks (node.types)." } else { "" };
            section.note = Some(format!("The table covers the whole run. Values are per node, or per GPU.{hint}"));
        }
        section.drawings = [spider, roofline].into_iter().flatten().collect();
        section
    }
}
