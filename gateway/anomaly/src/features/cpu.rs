//! The features of CPU use: the tasks that are not part of the job, and what changed when each of them arrived.

use std::collections::VecDeque;

use super::feature::{Feature, WindowRows, quartile_words};
use crate::signals::Signal;
use crate::statistics::{Padding, neighbours, percentile, sorted, trimmed_mean, window, window_median};

pub const SIGNALS: [Signal; 5] =
    [Signal::CpuUser, Signal::CpuSystem, Signal::PageFaults, Signal::ContextSwitches, Signal::RunningTasks];
pub const GUARD_COUNT: usize = 4;
const SYSTEM_PERCENTILES: [u32; 3] = [25, 50, 75];
/// The number of overload levels that are told apart. See [`overload_levels`].
const LEVEL_COUNT: usize = 7;
const LEVEL_CHANGE_COST: f64 = 8.0;

/// Returns the features in the order of the values that [`rows`] computes.
pub fn features() -> Vec<Feature> {
    let mut features = vec![
        Feature::new("extra_tasks", "busy tasks beyond the run's usual", ""),
        Feature::new("arrival_faults_min", "least burst of page faults as one arrived", "1/s"),
        Feature::new("arrival_faults_max", "greatest burst of page faults as one arrived", "1/s"),
        Feature::new("arrival_system_min", "least step in kernel time as one arrived", "% of a core"),
        Feature::new("arrival_system_max", "greatest step in kernel time as one arrived", "% of a core"),
    ];
    for percent in SYSTEM_PERCENTILES {
        let description = format!("{} time in the kernel", quartile_words(percent));
        features.push(Feature::new(format!("system_p{percent}"), description, "% of a core"));
    }
    features.push(Feature::new("system_trimmed", "mean time in the kernel, without spikes", "% of a core"));
    features
}

/// Returns the cost of assuming the overload `level` for a sample that shows `observed`.
fn mismatch_cost(level: usize, observed: usize) -> f64 {
    if level == observed {
        0.0
    } else if observed == 0 {
        0.5
    } else if level == 0 {
        2.0
    } else if level < observed {
        1.0
    } else {
        3.0
    }
}

fn cheapest_level(costs: &[f64; LEVEL_COUNT]) -> usize {
    (0..LEVEL_COUNT).min_by(|a, b| costs[*a].total_cmp(&costs[*b])).unwrap_or(0)
}

/// Estimates the overload level at each sample: by how many the runnable tasks outnumber the hardware threads. Level 0
/// is a node that is not full.
///
/// The count of runnable tasks is noisy, so this is the Viterbi path over the levels, with a high cost for each change.
fn overload_levels(running_tasks: &[f64], threads: f64) -> Vec<usize> {
    let mut costs = [0.0; LEVEL_COUNT];
    // For each sample and level, the level at the previous sample on the cheapest path.
    let mut predecessors = Vec::with_capacity(running_tasks.len());
    for running in running_tasks {
        let observed = (running - threads).round().clamp(0.0, LEVEL_COUNT as f64 - 1.0) as usize;
        let cheapest = cheapest_level(&costs);
        let cost_after_change = costs[cheapest] + LEVEL_CHANGE_COST;
        let mut previous_levels = [0u8; LEVEL_COUNT];
        for (level, cost) in costs.iter_mut().enumerate() {
            let previous = if *cost <= cost_after_change { level } else { cheapest };
            previous_levels[level] = previous as u8;
            *cost = cost.min(cost_after_change) + mismatch_cost(level, observed);
        }
        predecessors.push(previous_levels);
    }

    let mut path = Vec::with_capacity(predecessors.len());
    let mut level = cheapest_level(&costs);
    for previous_levels in predecessors.iter().rev() {
        path.push(level);
        level = previous_levels[level].into();
    }
    path.reverse();
    path
}

/// Returns the number of busy tasks beyond the job's own at each sample. The lowest overload is taken to be the job's.
fn extra_tasks(running_tasks: &[f64], threads: f64) -> Vec<usize> {
    let levels = overload_levels(running_tasks, threads);
    let baseline = levels.iter().copied().filter(|level| *level > 0).min().unwrap_or(0);
    levels.into_iter().map(|level| level.saturating_sub(baseline)).collect()
}

/// What changed on the node when an extra task arrived.
#[derive(Clone, Copy)]
struct Arrival {
    /// How far the page fault rate peaked above its median.
    fault_burst: f64,
    /// How far the kernel time rose, in percent of a core.
    system_step: f64,
}

impl Arrival {
    /// The values that the trees see while there is no extra task.
    const NONE: Arrival = Arrival { fault_burst: -1.0, system_step: -1.0 };

    fn measure(page_faults: &[f64], system: &[f64], index: usize) -> Arrival {
        let faults = sorted(window(page_faults, index, 6));
        // Both means leave out the arrival itself and the two samples next to it.
        let system_before = trimmed_mean(&sorted(neighbours(system, index, 25, 0, Padding::Edge).take(23)));
        let system_after = trimmed_mean(&sorted(neighbours(system, index, 0, 25, Padding::Edge).skip(3)));
        Arrival {
            fault_burst: percentile(&faults, 100) - percentile(&faults, 50),
            system_step: (system_after - system_before).max(0.0),
        }
    }
}

/// Returns one window's features. `arrivals` has an entry for each extra task at its centre, the oldest first.
fn feature_row(arrivals: &VecDeque<Arrival>, sorted_system: &[f64]) -> Vec<f64> {
    let oldest = arrivals.front().unwrap_or(&Arrival::NONE);
    let newest = arrivals.back().unwrap_or(&Arrival::NONE);
    let mut row = vec![
        arrivals.len() as f64,
        oldest.fault_burst.min(newest.fault_burst),
        oldest.fault_burst.max(newest.fault_burst),
        oldest.system_step.min(newest.system_step),
        oldest.system_step.max(newest.system_step),
    ];
    row.extend(SYSTEM_PERCENTILES.map(|percent| percentile(sorted_system, percent)));
    row.push(trimmed_mean(sorted_system));
    row
}

/// Computes the features and guards of the windows around `centres`. Returns `None` unless `series` has the values of
/// each of [`SIGNALS`].
pub fn rows(series: &[Vec<f64>], threads: f64, centres: &[usize], radius: usize) -> Option<WindowRows> {
    let [user, system_of_node, page_faults, context_switches, running_tasks] = series else { return None };
    // An extra task is one process, whatever the machine's size, so kernel time is converted to percent of one core.
    let system: Vec<f64> = system_of_node.iter().map(|percent| percent * threads).collect();

    let mut rows = WindowRows { features: Vec::new(), guards: Vec::new(), can_show_anomalies: false };
    let mut arrivals = VecDeque::new();
    let mut remaining_centres = centres.iter().peekable();
    for (index, extra_count) in extra_tasks(running_tasks, threads).into_iter().enumerate() {
        while arrivals.len() < extra_count {
            arrivals.push_back(Arrival::measure(page_faults, &system, index));
        }
        // The oldest task is assumed to leave first.
        arrivals.drain(..arrivals.len() - extra_count);
        if remaining_centres.next_if_eq(&&index).is_none() {
            continue;
        }
        rows.features.push(feature_row(&arrivals, &sorted(window(&system, index, radius))));
        let median = |values: &[f64]| window_median(values, index, radius);
        let overload = median(running_tasks) - threads;
        rows.guards.push(vec![median(user), median(&system), median(context_switches), overload]);
        rows.can_show_anomalies |= overload > 0.0;
    }
    Some(rows)
}
