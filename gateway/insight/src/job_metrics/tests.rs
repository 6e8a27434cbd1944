use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::{Description, Footprint, HostAllocation, Resources, TaskKind};
use gridscope_schema::series::{Chunk, Event, EventKind, JobAssignment, Part, TimeSeriesKey};

use super::*;

const GIB: f64 = (1u64 << 30) as f64;

/// Adds a series with the same value once a minute for two hours.
fn add_constant(chunk: &mut Chunk, metric: &str, part: Part, id: &str, value: f64) -> TimeSeriesKey {
    let key = TimeSeriesKey::new(metric, part, id);
    let gpu_index = if part == Part::Gpu { id.parse().ok() } else { None };
    for minute in 0..=120 {
        chunk.add(key.clone(), minute * 60, Some(value)).index = gpu_index;
    }
    key
}

fn attempt(cpus: u32, gpus: u32, shares: Vec<HostAllocation>) -> Attempt {
    let description = Description { task_kind: TaskKind::Slurm, ..Description::default() };
    let request = Resources { cpus: Some(cpus), gpus: Some(gpus), ..Resources::default() };
    Attempt { scheduler_id: "7".into(), description, request, host_allocations: shares, ..Attempt::default() }
}

fn footprint(attempt: &Attempt, hosts: &[Chunk]) -> Footprint {
    let mut builder = FootprintBuilder::new(hosts.len(), 0..=7200);
    let allocation = Allocation::new(attempt, hosts.len());
    for chunk in hosts {
        builder.add(&allocation.select("n1", chunk.clone(), Some(64), &(0..=7200)));
    }
    builder.finish()
}

/// Returns each metric's name, its mean, its number of hosts, and whether it is shared.
fn summaries(footprint: &Footprint) -> Vec<(&str, f64, u32, bool)> {
    footprint
        .metrics
        .iter()
        .map(|summary| (summary.metric.as_str(), summary.mean.get(), summary.hosts, summary.is_shared))
        .collect()
}

#[test]
fn f25_a_metric_that_one_node_lacks_voids_no_other() {
    let mut hosts = [Chunk::default(), Chunk::default()];
    add_constant(&mut hosts[0], "cpu_used", Part::Node, "", 80.0);
    add_constant(&mut hosts[0], "lustre_read", Part::Device, "work", 50.0);
    add_constant(&mut hosts[1], "cpu_used", Part::Node, "", 60.0);
    assert_eq!(
        summaries(&footprint(&attempt(128, 0, Vec::new()), &hosts)),
        [("cpu_used", 70.0, 2, false), ("lustre_read", 50.0, 1, false)]
    );
}

#[test]
fn f26_on_a_shared_node_a_job_has_its_own_cores_and_gpus_and_the_rest_is_labelled() {
    let mut node = Chunk::default();
    for (gpu, used) in [("0", 1.0), ("1", 1.0), ("2", 60.0), ("3", 1.0)] {
        let key = add_constant(&mut node, "gpu_memory", Part::Gpu, gpu, used * GIB);
        node.series.get_mut(&key).unwrap().limit = Some(80.0 * GIB);
    }
    for core in 0..8 {
        add_constant(&mut node, "cpu_used", Part::Core, &core.to_string(), if core < 4 { 100.0 } else { 10.0 });
    }
    for (metric, part, id, value) in [
        ("cpu_used", Part::Node, "", 55.0),
        ("node_power", Part::Node, "", 400.0),
        ("job_cpus", Part::Job, "slurm:8", 4.0),
    ] {
        add_constant(&mut node, metric, part, id, value);
    }
    node.assignments.push((JobAssignment { job: "slurm:7".into(), cores: Some("4-7".into()), gpus: Vec::new() }, 0));
    let event = |kind, job: Option<&str>| Event { at: 5, kind, job: job.map(String::from), text: String::new() };
    node.events = vec![
        event(EventKind::OutOfMemory, Some("slurm:8")),
        event(EventKind::Segfault, None),
        event(EventKind::Hardware, None),
    ];
    let job =
        attempt(4, 1, vec![HostAllocation { hosts: "n[1-2]".into(), gpus: vec![2], ..HostAllocation::default() }]);
    let job_footprint = footprint(&job, &[node.clone()]);
    assert_eq!(
        summaries(&job_footprint),
        [("cpu_used", 10.0, 1, false), ("node_power", 400.0, 1, true), ("gpu_memory", 60.0 * GIB, 1, false)]
    );
    assert_eq!(
        (
            job_footprint.metrics[2].max.get() / job_footprint.metrics[2].limit.unwrap().get(),
            job_footprint.energy_joules
        ),
        (0.75, None)
    );
    assert_eq!(
        Allocation::new(&job, 1).select("n1", node, Some(64), &(0..=7200)).events,
        [event(EventKind::Hardware, None)]
    );
}

#[test]
fn a_job_with_all_the_cpus_is_not_alone_beside_another_and_gets_nothing_from_after_its_end() {
    let mut node = Chunk::default();
    let job = attempt(64, 0, Vec::new());
    add_constant(&mut node, "node_power", Part::Node, "", 400.0);
    node.events = [5, 7202].map(|at| Event { at, kind: EventKind::Segfault, job: None, text: String::new() }).into();
    let events_and_energy = |node: &Chunk| {
        let own = Allocation::new(&job, 1).select("n1", node.clone(), Some(64), &(0..=7200));
        (own.events.len(), footprint(&job, std::slice::from_ref(node)).energy_joules)
    };
    node.add(TimeSeriesKey::new("job_cpus", Part::Job, "slurm:6"), 1, Some(0.0));
    assert_eq!(events_and_energy(&node), (1, Some(400 * 7200)));
    node.add(TimeSeriesKey::new("job_cpus", Part::Job, "slurm:8"), 600, Some(4.0));
    assert_eq!(events_and_energy(&node), (0, None));
}

#[test]
fn a_sites_own_gpu_metric_is_no_mig_instance() {
    let mut node = Chunk::default();
    add_constant(&mut node, "gpu_used", Part::Gpu, "0", 40.0);
    add_constant(&mut node, "gpu_fan", Part::Device, "fan1", 900.0);
    let job = attempt(4, 1, vec![HostAllocation { hosts: "n1".into(), gpus: vec![0], ..HostAllocation::default() }]);
    assert_eq!(summaries(&footprint(&job, &[node]))[0], ("gpu_used", 40.0, 1, false));
}

#[test]
fn f27_energy_covers_every_node_or_is_unknown() {
    let mut node = Chunk::default();
    let job = attempt(192, 0, Vec::new());
    add_constant(&mut node, "node_power", Part::Node, "", 400.0);
    add_constant(&mut node, "cpu_power", Part::Socket, "0", 100.0);
    assert_eq!(footprint(&job, &[node.clone(), node.clone(), node.clone()]).energy_joules, Some(2400 * 3600));
    assert_eq!(footprint(&job, &[node.clone(), node.clone(), Chunk::default()]).energy_joules, None);
    for series in node.series.values_mut() {
        series.points.retain(|(at, _)| at % 3600 == 0);
    }
    assert_eq!(footprint(&job, &[node.clone(), node.clone(), node]).energy_joules, None);
}
