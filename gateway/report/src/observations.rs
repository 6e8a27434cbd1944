//! What stands out in a job's readings. Each sentence states what was measured, and gives no cause.

use std::collections::BTreeMap;

use gridscope_insight::binning::Trend;
use gridscope_insight::phases::median;
use gridscope_runtime::format;
use gridscope_runtime::format::quantity;

use crate::categories;
use crate::description::Observation;
use crate::gathering::{Gpu, Node};

pub const MEMORY: [&str; 2] = ["job_memory", "memory_used"];
const MIN_GROWTH_BYTES: f64 = (256 << 20) as f64;
const MIN_GROWTH_SECONDS: i64 = 900;

fn observation(text: String, metrics: &[&str]) -> Observation {
    Observation { text, metrics: metrics.iter().map(|metric| (*metric).into()).collect() }
}

/// After its first sixth, in which a job loads its data, memory rises from each sixth to the next.
fn growth(trends: &BTreeMap<String, Trend>) -> Option<Observation> {
    let (metric, trend) = MEMORY.iter().find_map(|metric| Some((*metric, trends.get(*metric)?)))?;
    let read = trend.grid.edges().zip(trend.means()).filter_map(|(at, mean)| Some((at, mean?)));
    let (times, means): (Vec<i64>, Vec<f64>) = read.unzip();
    let length = Some(means.len() / 6).filter(|length| *length >= 3)?;
    let levels = Vec::from_iter(means.rchunks_exact(length).take(5).map(median));
    let (last, rise) = (times.len() - 1, levels[0] - levels[4]);
    let seconds = times[last - length / 2] - times[last - length / 2 - 4 * length];
    let is_steady = levels.windows(2).all(|pair| pair[0] - pair[1] >= rise / 8.0);
    (is_steady && rise >= MIN_GROWTH_BYTES.max(levels[4] / 5.0) && seconds >= MIN_GROWTH_SECONDS).then(|| {
        let (rate, end) = (format::bytes(rise * 3600.0 / seconds as f64), format::bytes(means[last]));
        observation(format!("Memory grows steadily, by {rate} an hour on a node, and has reached {end}."), &[metric])
    })
}

fn named(gpus: &[&Gpu]) -> String {
    let names = Vec::from_iter(gpus.iter().take(4).map(|(host, number, _)| format!("{host} GPU {number}")));
    names.join(", ") + &if gpus.len() > 4 { format!(" and {} more", gpus.len() - 4) } else { String::new() }
}

fn of_gpus(gpus: &[Gpu]) -> Vec<Observation> {
    let mean = |gpu: &Gpu, metric: &str| gpu.2.get(metric).copied();
    let over = |some: &[&Gpu], figure: &dyn Fn(&Gpu) -> Option<f64>| {
        quantity(some.iter().filter_map(|gpu| figure(gpu)).sum::<f64>() / some.len() as f64, "%")
    };
    let how_many = |some: &[&Gpu]| match (some.len(), gpus.len()) {
        (_, 1) => "The GPU is".into(),
        (1, all) => format!("1 of {all} GPUs is"),
        (some, all) => format!("{some} of {all} GPUs are"),
    };
    let mut found = Vec::new();
    let idle = Vec::from_iter(gpus.iter().filter(|gpu| mean(gpu, "gpu_used").is_some_and(|used| used < 3.0)));
    if !idle.is_empty() {
        found.push(observation(format!("{} idle: {}.", how_many(&idle), named(&idle)), &["gpu_used", "gpu_memory"]));
    }
    let is_hollow =
        |gpu: &&Gpu| mean(gpu, "gpu_used") >= Some(80.0) && mean(gpu, "gpu_sm_active").is_some_and(|it| it < 15.0);
    let hollow = Vec::from_iter(gpus.iter().filter(is_hollow));
    if !hollow.is_empty() {
        let [used, active] = ["gpu_used", "gpu_sm_active"].map(|metric| over(&hollow, &|gpu| mean(gpu, metric)));
        let text = format!("{} at {used} utilization with only {active} of the SMs active.", how_many(&hollow));
        found.push(observation(text, &["gpu_used", "gpu_sm_active"]));
    }
    // A busy GPU is meant to run into its power cap.
    for (metric, why) in [("gpu_heat_throttled", "for heat"), ("gpu_hardware_throttled", "by hardware")] {
        let slowed = Vec::from_iter(gpus.iter().filter(|gpu| mean(gpu, metric) >= Some(10.0)));
        if !slowed.is_empty() {
            let share = over(&slowed, &|gpu| mean(gpu, metric));
            let text = format!("{} throttled {why} {share} of the time: {}.", how_many(&slowed), named(&slowed));
            found.push(observation(text, &["gpu_clock", "gpu_temperature"]));
        }
    }
    found
}

fn imbalance(nodes: &[Node], metric: &str) -> Option<Observation> {
    let own = |node: &Node| node.figures.get(metric).filter(|it| !it.is_shared).map(|it| it.mean());
    let mut means = Vec::from_iter(nodes.iter().filter_map(|node| Some((own(node)?, &node.name))));
    means.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((least, idlest), (most, busiest)) = (*means.first()?, *means.last()?);
    (most >= 50.0 && least < most / 2.0).then(|| {
        let (title, [most, least]) = (categories::title(metric), [most, least].map(|mean| quantity(mean, "%")));
        observation(
            format!("The nodes are unbalanced: {title} is {most} on {busiest} and {least} on {idlest}."),
            &[metric],
        )
    })
}

pub fn all(nodes: &[Node], gpus: &[Gpu], trends: &BTreeMap<String, Trend>) -> Vec<Observation> {
    let unbalanced = ["gpu_used", "cpu_used"].into_iter().filter_map(|metric| imbalance(nodes, metric));
    growth(trends).into_iter().chain(of_gpus(gpus)).chain(unbalanced).collect()
}
