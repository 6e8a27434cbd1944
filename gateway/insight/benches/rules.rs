//! All rules on a made-up job, from its stored series: `rules NODES HOURS FILE`. `tests/bench rules` runs it.
//! It prints the median milliseconds, and writes the same series to `FILE` as JSON, for the peer.

use std::time::Instant;

use gridscope_insight::rules::{Job, Measures, Outcome, Rules};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::Resources;
use gridscope_schema::metrics::METRICS;
use gridscope_schema::series::{Chunk, Part, TimeSeriesKey, from_bytes, to_bytes};

const CORES: u32 = 32;
const GPUS: u32 = 4;

/// Every metric of the catalogue once a minute: for each GPU, or else for the node, and the use of each core.
fn node(seed: u64, seconds: i64) -> Chunk {
    let (mut chunk, mut random) = (Chunk::default(), fastrand::Rng::with_seed(seed));
    let parts = |name: &str| if name.starts_with("gpu_") { (Part::Gpu, GPUS) } else { (Part::Node, 1) };
    for (metric, (part, count)) in
        METRICS.iter().map(|it| (it.name, parts(it.name))).chain([("cpu_used", (Part::Core, CORES))])
    {
        for (id, at) in (0..count).flat_map(|id| (60..=seconds).step_by(60).map(move |at| (id, at))) {
            chunk.add(TimeSeriesKey::new(metric, part, id), at, Some(f64::from(random.u32(600..1000)) / 10.0)).limit =
                Some(100.0);
        }
    }
    chunk
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, nodes, hours, file, ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("run tests/bench rules".into());
    };
    let (nodes, seconds): (u32, i64) = (nodes.parse()?, hours.parse::<i64>()? * 3600);
    let chunks = Vec::from_iter((0..nodes).map(|seed| node(seed.into(), seconds)));
    let values = chunks.iter().flat_map(|it| it.tracks.values()).map(|track| Vec::from_iter(track.values()));
    std::fs::write(file, format!("{:?}", Vec::from_iter(values)))?;

    let (cpus, gpus) = (Some(CORES * nodes), Some(GPUS * nodes));
    let request = Resources { cpus, gpus, nodes: Some(nodes), wall_seconds: Some(2 * seconds), ..Resources::default() };
    let attempt = Attempt { request, state: State::Succeeded, ..Attempt::default() };
    let (rules, stored, mut times) = (Rules::built_in(), Vec::from_iter(chunks.iter().map(to_bytes)), Vec::new());
    for _ in 0..301 {
        let (began, mut measures) = (Instant::now(), Measures::of_hosts(stored.len()));
        for bytes in &stored {
            measures.add(&from_bytes(bytes)?, &(0..=seconds));
        }
        let measured = began.elapsed();
        let outcomes = rules.judge(&Job { attempt: &attempt, seconds, measures: &measures, node: None });
        times.push((began.elapsed(), began.elapsed() - measured));
        assert!(outcomes.iter().filter(|it| matches!(it, Outcome::NotJudged(_))).count() <= 1, "{outcomes:?}");
    }
    times.sort();
    println!("{} {}", times[150].0.as_secs_f64() * 1e3, times[150].1.as_secs_f64() * 1e3);
    Ok(())
}
