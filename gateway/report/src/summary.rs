//! A job in a few figures: what it used of what it was given.

use gridscope_runtime::format;
use gridscope_runtime::format::quantity;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::{Footprint, Summary};

use crate::categories;
use crate::choice::Statistic;
use crate::description::Tile;
use crate::figures::{Drawing, spider};
use crate::table::{Table, amount};
use crate::thresholds::Thresholds;

/// The spider plot's axes. Of those with one title, the first that has a limit is taken.
const AXES: [(&str, &str); 12] = [
    ("job_cpus", "Cores"),
    ("cpu_used", "Cores"),
    ("job_memory", "Memory"),
    ("memory_used", "Memory"),
    ("flops", "FLOP/s"),
    ("memory_bandwidth", "Bandwidth"),
    ("gpu_used", "GPU utilization"),
    ("gpu_sm_active", "SM activity"),
    ("gpu_memory", "GPU memory"),
    ("gpu_power", "GPU power"),
    ("infiniband_in", "InfiniBand"),
    ("node_power", "Node power"),
];

/// A shorter job is mostly its start.
const SHORTEST_JUDGED: i64 = 120;

pub struct Use<'a> {
    pub attempt: &'a Attempt,
    /// So far.
    pub wall_seconds: Option<i64>,
    pub footprint: &'a Footprint,
    pub thresholds: &'a Thresholds,
}

impl Use<'_> {
    /// A metric that is the job's own.
    fn own(&self, metric: &str) -> Option<&Summary> {
        self.footprint.metrics.iter().find(|it| it.metric == metric && !it.is_shared)
    }

    /// Likewise, if it was read on all the job's nodes.
    fn whole(&self, metric: &str) -> Option<&Summary> {
        self.own(metric).filter(|it| it.hosts == self.footprint.hosts)
    }

    /// What the job was given on each node, where its readings have no limit.
    pub fn given(&self, metric: &str) -> Option<f64> {
        let (request, hosts) = (self.attempt.request, self.footprint.hosts.max(1));
        match metric {
            "job_cpus" => request.cpus.filter(|cpus| cpus % hosts == 0).map(|cpus| (cpus / hosts).into()),
            "job_memory" => request.memory_bytes.filter(|_| hosts == 1).map(|bytes| bytes as f64),
            _ => None,
        }
    }

    pub fn limit(&self, summary: &Summary) -> Option<f64> {
        summary.limit.map(|limit| limit.get()).or_else(|| self.given(&summary.metric))
    }

    fn time(&self) -> Tile {
        let (used, limit) = (self.wall_seconds, self.attempt.request.wall_seconds);
        let left = limit.zip(used).filter(|_| self.attempt.is_open).map(|(limit, used)| (limit - used).max(0));
        let detail = match (limit.map(format::duration), left.map(format::duration)) {
            (Some(limit), Some(left)) => format!("of {limit}; {left} left"),
            (Some(limit), None) => format!("of {limit}"),
            (None, _) => "no limit is known".into(),
        };
        let share = used.zip(limit.filter(|limit| *limit > 0)).map(|(used, limit)| used as f64 / limit as f64);
        Tile { share, ..Tile::new("Wall time", used.map(format::duration), detail) }
    }

    /// `metric` is the one whose thresholds judge it.
    fn against(&self, label: &str, metric: &str, used: Option<f64>, given: Option<f64>) -> Tile {
        let (unit, statistic) = if metric == "job_memory" { ("B", Statistic::Max) } else { ("", Statistic::Mean) };
        let write = |value| if unit == "B" { format::bytes(value) } else { amount(value) };
        let share = used.zip(given.filter(|given| *given > 0.0)).map(|(used, given)| used / given);
        let percent = share.map(|share| format!(", {}", quantity((share * 100.0).round(), "%"))).unwrap_or_default();
        let detail = given.map_or("the request is unknown".into(), |given| format!("of {}{percent}", write(given)));
        // Thresholds are for one node or GPU.
        let each = |all: f64| all / f64::from(self.footprint.hosts.max(1));
        let level = match metric {
            "job_cpus" | "gpu_used" if self.wall_seconds < Some(SHORTEST_JUDGED) => None,
            "gpu_used" => share.and_then(|share| self.thresholds.level(metric, statistic, share * 100.0, Some(100.0))),
            _ if label.ends_with("a node") => {
                used.and_then(|used| self.thresholds.level(metric, statistic, used, given))
            }
            _ => used.and_then(|used| self.thresholds.level(metric, statistic, each(used), given.map(each))),
        };
        Tile { share, level, ..Tile::new(label, used.map(write), detail) }
    }

    /// The scheduler's figure, unless the nodes have seen more.
    fn memory(&self) -> Tile {
        let (booked, requested) = (self.attempt.memory_bytes, self.attempt.request.memory_bytes);
        let (booked, requested) = (booked.map(|it| it as f64), requested.map(|it| it as f64));
        match self.own("job_memory").or(self.own("memory_used").filter(|_| booked.is_none())) {
            Some(read) if self.footprint.hosts > 1 || read.metric != "job_memory" => {
                self.against("Peak memory on a node", "job_memory", Some(read.max.get()), self.limit(read))
            }
            read => {
                let peak = booked.into_iter().chain(read.map(|it| it.max.get())).reduce(f64::max);
                self.against("Peak memory", "job_memory", peak, requested.or(read.and_then(|it| self.limit(it))))
            }
        }
    }

    fn energy(&self) -> Option<Tile> {
        let measured = self.footprint.energy_joules;
        let joules = if self.attempt.is_open { measured } else { self.attempt.energy_joules() }?;
        let parts = Vec::from_iter(self.footprint.energy_from.iter().map(|metric| categories::title(metric)));
        let source = match measured == Some(joules) {
            true if self.footprint.energy_from == ["node_power"] => "from the nodes' power".into(),
            true => format!("from {} only", parts.join(", ")),
            false => "from the scheduler's accounts".into(),
        };
        Some(Tile::new("Energy", Some(quantity(joules as f64 / 3600.0, "Wh")), source))
    }

    pub fn tiles(&self) -> Vec<Tile> {
        let request = self.attempt.request;
        let (cpus, gpus) = (request.cpus.map(f64::from), request.gpus.filter(|gpus| *gpus > 0).map(f64::from));
        let read = self.whole("job_cpus").map(|it| it.mean.get() * f64::from(it.hosts));
        let cores = self.attempt.cpu_efficiency().zip(cpus).map(|(share, cpus)| share * cpus).or(read);
        let mut tiles = vec![self.time(), self.against("Busy cores", "job_cpus", cores, cpus), self.memory()];
        let busy_gpus = self.whole("gpu_used").zip(gpus).map(|(used, gpus)| used.mean.get() / 100.0 * gpus);
        tiles.extend(gpus.map(|_| self.against("Busy GPUs", "gpu_used", busy_gpus, gpus)));
        let hours = |count: Option<f64>| Some(amount(count? * self.wall_seconds? as f64 / 3600.0));
        let claimed = if self.attempt.is_open { "claimed so far" } else { "claimed" };
        tiles.push(Tile::new("Core-hours", hours(cpus), claimed));
        tiles.extend(gpus.map(|_| Tile::new("GPU-hours", hours(gpus), claimed)));
        tiles.extend(self.energy());
        tiles
    }

    pub fn table(&self) -> Table {
        let mut rows = Vec::from_iter(&self.footprint.metrics);
        rows.sort_by_key(|summary| categories::rank(&summary.metric));
        let write = |summary: &Summary, value| quantity(value, categories::unit(&summary.metric));
        let mut table = Table::of("Footprint", &rows).text("Metric", |it| Some(categories::title(&it.metric).into()));
        for (label, statistic) in [("Min", Statistic::Min), ("Mean", Statistic::Mean), ("Max", Statistic::Max)] {
            let value = |it: &Summary| [it.min, it.mean, it.max][statistic as usize].get();
            let level = |it: &&Summary| self.thresholds.level(&it.metric, statistic, value(it), self.limit(it));
            table =
                table.figure(label, |it| Some(write(it, value(it)))).levels(|it| level(it).filter(|_| !it.is_shared));
        }
        let caveat = |it: &&Summary| {
            let partial =
                (it.hosts < self.footprint.hosts).then(|| format!("{} of {} nodes", it.hosts, self.footprint.hosts));
            let shared = it.is_shared.then(|| "whole node, perhaps with other jobs".to_owned());
            Some(Vec::from_iter(shared.into_iter().chain(partial)).join("; "))
        };
        table
            .figure("Limit", |it| Some(write(it, self.limit(it)?)))
            .optional()
            .text("Read on", caveat)
            .optional()
            .done()
    }

    /// `None` with fewer than three axes.
    pub fn spider(&self) -> Option<Drawing> {
        let axis = |(metric, title): &(&str, &'static str)| {
            let summary = self.own(metric)?;
            let limit = self.limit(summary).or((categories::unit(metric) == "%").then_some(100.0))?;
            Some((*title, [summary.mean, summary.max].map(|figure| figure.get() / limit)))
        };
        let mut axes = Vec::from_iter(AXES.iter().filter_map(axis));
        axes.dedup_by_key(|(title, _)| *title);
        (axes.len() >= 3).then(|| spider(&axes))
    }

    /// A node's peak memory bandwidth and FLOP/s.
    pub fn roofs(&self) -> Option<[f64; 2]> {
        Some([self.own("memory_bandwidth")?.limit?.get(), self.own("flops")?.limit?.get()])
    }
}
