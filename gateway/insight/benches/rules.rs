//! Times all rules on a made-up job, starting from its stored series. `tests/bench rules` runs this benchmark.
//!
//! Usage: `rules NODES HOURS FILE`. It prints the median total time and that repetition's time in the rules alone, in
//! milliseconds. It also writes the series to `FILE` as JSON, for the implementation that it is compared with.

use std::error::Error;
use std::time::{Duration, Instant};

use gridscope_insight::rules::{RuleInput, RuleResult, RuleSet, RunStatistics};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::Resources;
use gridscope_schema::metrics::METRICS;
use gridscope_schema::series::{Chunk, Part, TimeSeriesKey, from_bytes, to_bytes};

const CORES_PER_NODE: u32 = 32;
const GPUS_PER_NODE: u32 = 4;
const REPETITIONS: usize = 301;

/// The times of one repetition. The field order sorts repetitions by their total time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Timing {
    total: Duration,
    rules_only: Duration,
}

/// Returns one node's samples, once a minute: every metric for the node or for each GPU, and the use of each core.
fn random_node(seed: u64, seconds: i64) -> Chunk {
    let mut chunk = Chunk::default();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut add_series = |metric: &str, part: Part, count: u32| {
        for id in 0..count {
            for at in (60..=seconds).step_by(60) {
                let value = f64::from(random.u32(600..1000)) / 10.0;
                chunk.add(TimeSeriesKey::new(metric, part, id), at, Some(value)).limit = Some(100.0);
            }
        }
    };
    for metric in METRICS.iter() {
        if metric.name.starts_with("gpu_") {
            add_series(metric.name, Part::Gpu, GPUS_PER_NODE);
        } else {
            add_series(metric.name, Part::Node, 1);
        }
    }
    add_series("cpu_used", Part::Core, CORES_PER_NODE);
    chunk
}

/// Returns the values of all series as a JSON array of arrays.
fn values_as_json(chunks: &[Chunk]) -> String {
    let all_series = chunks.iter().flat_map(|chunk| chunk.series.values());
    let values: Vec<Vec<f64>> = all_series.map(|series| series.values().collect()).collect();
    format!("{values:?}")
}

fn time_once(rules: &RuleSet, attempt: &Attempt, stored: &[Vec<u8>], seconds: i64) -> Result<Timing, Box<dyn Error>> {
    let start = Instant::now();
    let mut statistics = RunStatistics::new(stored.len());
    for bytes in stored {
        statistics.add("node", &from_bytes(bytes)?, &(0..=seconds));
    }
    let statistics_time = start.elapsed();
    let results = rules.evaluate(&RuleInput { attempt, wall_seconds: seconds, statistics: &statistics, node: None });
    let total = start.elapsed();

    let not_evaluated = results.iter().filter(|result| matches!(result, RuleResult::NotEvaluated(_))).count();
    assert!(not_evaluated <= 1, "{results:?}");
    Ok(Timing { total, rules_only: total - statistics_time })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, nodes, hours, file, ..] = arguments.as_slice() else {
        return Err("run tests/bench rules".into());
    };
    let nodes: u32 = nodes.parse()?;
    let seconds = hours.parse::<i64>()? * 3600;
    let chunks: Vec<Chunk> = (0..nodes).map(|seed| random_node(seed.into(), seconds)).collect();
    std::fs::write(file, values_as_json(&chunks))?;

    let request = Resources {
        cpus: Some(CORES_PER_NODE * nodes),
        gpus: Some(GPUS_PER_NODE * nodes),
        nodes: Some(nodes),
        wall_seconds: Some(2 * seconds),
        ..Resources::default()
    };
    let attempt = Attempt { request, state: State::Succeeded, ..Attempt::default() };
    let rules = RuleSet::built_in();
    let stored: Vec<Vec<u8>> = chunks.iter().map(to_bytes).collect();
    let mut timings = Vec::new();
    for _ in 0..REPETITIONS {
        timings.push(time_once(&rules, &attempt, &stored, seconds)?);
    }
    timings.sort();
    let median = &timings[REPETITIONS / 2];
    println!("{} {}", median.total.as_secs_f64() * 1e3, median.rules_only.as_secs_f64() * 1e3);
    Ok(())
}
