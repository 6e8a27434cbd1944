use gridscope_schema::attempt::State;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Audience;
use gridscope_schema::facts::{MemoryPer, Resources};

use super::amounts::MIB;
use super::*;

/// Returns `count` jobs that ran for an hour on 8 cores, kept two cores busy, and peaked at `mib` of memory.
fn group(state: State, count: u64, mib: i64) -> AttemptGroup {
    AttemptGroup {
        request: Resources {
            cpus: Some(8),
            memory_bytes: Some(8000 * MIB),
            wall_seconds: Some(7200),
            ..Resources::default()
        },
        state,
        count,
        wall_seconds: 3600.0 * count as f64,
        max_run_seconds: Some(3600),
        max_memory_bytes: Some(mib * MIB),
        attempts_with_memory: count,
        cpu_utilization: Some(Utilization { p95_fraction: 0.24, attempts: count }),
        ..AttemptGroup::default()
    }
}

fn killed(resource: Resource, reached: i64) -> Shortages {
    Shortages {
        overruns: vec![Overrun { resource, reached, lost_core_seconds: 7200, is_current: true, has_succeeded: false }],
        scarce_resources: vec![resource],
    }
}

fn advise(audience: Audience, groups: &[AttemptGroup], shortages: &Shortages) -> Vec<Suggestion> {
    suggest_requests(
        ResourceRequest { audience, resources: groups[0].request, max_node_memory_bytes: None },
        groups,
        shortages,
    )
}

fn lines(audience: Audience, groups: &[AttemptGroup], shortages: &Shortages) -> Vec<String> {
    let without_comment = |line: String| line.split("    #").next().map(String::from);
    advise(audience, groups, shortages).into_iter().filter_map(|suggestion| without_comment(suggestion.line?)).collect()
}

fn htcondor_lines(groups: &[AttemptGroup]) -> Vec<String> {
    lines(Audience::HtCondor, groups, &Shortages::default())
}

#[test]
fn less_is_advised_only_once_enough_has_succeeded() {
    let succeeded = group(State::Succeeded, 10, 1000);
    let suggested = advise(Audience::HtCondor, std::slice::from_ref(&succeeded), &Shortages::default());
    assert_eq!(suggested[0].saved_gib_hours, Some(10.0 * (8000.0 - 1280.0) / 1024.0));
    assert_eq!((suggested[1].suggested, suggested[1].saved_core_hours, suggested.len()), (2, Some(60.0), 2));
    for state in [State::Running, State::Failed, State::Cancelled, State::Unknown] {
        assert!(htcondor_lines(&[succeeded.clone(), group(state, 90, 1000)]).is_empty(), "{state:?}");
    }
    assert_eq!(htcondor_lines(&[succeeded, group(State::Running, 1, 7000)]), ["request_cpus = 2"]);
}

#[test]
fn less_is_advised_only_on_a_complete_measurement() {
    let succeeded = group(State::Succeeded, 10, 1000);
    assert!(htcondor_lines(&[succeeded.clone(), AttemptGroup { is_incomplete: true, ..succeeded.clone() }]).is_empty());
    assert_eq!(htcondor_lines(&[AttemptGroup { attempts_with_memory: 9, ..succeeded.clone() }]), ["request_cpus = 2"]);
    let few_measured =
        AttemptGroup { cpu_utilization: Some(Utilization { p95_fraction: 0.1, attempts: 2 }), ..succeeded.clone() };
    assert_eq!(htcondor_lines(&[few_measured]), ["request_memory = 1280 MB"]);
    assert!(htcondor_lines(&[AttemptGroup { wall_seconds: 200.0, ..succeeded.clone() }]).is_empty());
    let suspect = Shortages { overruns: Vec::new(), scarce_resources: vec![Resource::Memory] };
    assert_eq!(lines(Audience::HtCondor, &[succeeded], &suspect), ["request_cpus = 2"]);
}

#[test]
fn a_killed_job_outweighs_any_number_that_succeeded_and_gives_only_a_bound() {
    let groups = [group(State::Succeeded, 99, 1000), group(State::Failed, 1, 500)];
    let suggested = advise(Audience::Slurm, &groups, &killed(Resource::Memory, 8000 * MIB));
    assert_eq!((suggested[0].line.as_deref(), suggested[0].is_lower_bound), (Some("#SBATCH --mem=16000M"), true));
    assert_eq!((suggested[0].saved_core_hours, suggested.len()), (Some(2.0), 1));
}

#[test]
fn a_job_that_has_hung_gets_no_more_time() {
    let time = |reached| {
        let short = AttemptGroup { max_run_seconds: Some(600), ..group(State::Succeeded, 99, 6000) };
        advise(Audience::Slurm, &[short], &killed(Resource::Time, reached)).remove(0).suggested
    };
    assert_eq!([time(7200), time(5000)], [7200, 10200]);
}

#[test]
fn fewer_cores_never_take_away_memory_that_a_slurm_job_needs() {
    let advice = |memory_per, mib| {
        let mut succeeded = group(State::Succeeded, 10, mib);
        succeeded.request.memory_per = memory_per;
        lines(Audience::Slurm, &[succeeded], &Shortages::default())
    };
    assert_eq!(advice(Some(MemoryPer::Node), 7000), ["#SBATCH --cpus-per-task=2"]);
    assert!(advice(Some(MemoryPer::Cpu), 7000).is_empty() && advice(None, 7000).is_empty());
    // Four cores at 1000 MiB each hold 3000 MiB and its margin.
    assert_eq!(advice(Some(MemoryPer::Cpu), 3000), ["#SBATCH --cpus-per-task=4"]);
}

#[test]
fn one_of_several_nodes_may_have_held_all_the_memory() {
    let advice = |mib| {
        let mut succeeded = AttemptGroup { cpu_utilization: None, ..group(State::Succeeded, 10, mib) };
        succeeded.request.nodes = Some(4);
        lines(Audience::Slurm, &[succeeded], &Shortages::default())
    };
    assert!(advice(1900).is_empty());
    assert_eq!(advice(500), ["#SBATCH --mem=640M"]);
}

#[test]
fn slurm_is_asked_for_no_more_memory_than_its_largest_node_has() {
    let groups = [group(State::Failed, 1, 8000)];
    let suggested = |node_mib: i64| {
        let request = ResourceRequest {
            audience: Audience::Slurm,
            resources: groups[0].request,
            max_node_memory_bytes: Some(node_mib * MIB),
        };
        suggest_requests(request, &groups, &killed(Resource::Memory, 8000 * MIB)).remove(0).line
    };
    assert_eq!([suggested(9000), suggested(8000)], [Some("#SBATCH --mem=9000M".into()), None]);
}

#[test]
fn crab_gets_a_number_of_cores_that_it_takes_and_that_buys_the_memory() {
    let cores = |share, mib| {
        let succeeded = AttemptGroup {
            cpu_utilization: Some(Utilization { p95_fraction: share, attempts: 10 }),
            ..group(State::Succeeded, 10, mib)
        };
        let suggested = advise(Audience::Crab, &[succeeded], &Shortages::default());
        suggested.iter().find(|suggestion| suggestion.resource == Resource::Cpus).map(|suggestion| suggestion.suggested)
    };
    assert_eq!(
        [cores(0.37, 1000), cores(0.1, 1000), cores(0.1, 7000), cores(0.6, 1000)],
        [Some(4), Some(1), Some(4), None]
    );
}

#[test]
fn crab_gets_a_time_limit_only_within_its_bounds_and_never_with_automatic_splitting() {
    let mut quick =
        AttemptGroup { max_run_seconds: Some(600), cpu_utilization: None, ..group(State::Succeeded, 10, 7000) };
    quick.request.wall_seconds = Some(1250 * 60);
    let quick = [quick];
    assert_eq!(lines(Audience::Crab, &quick, &Shortages::default()), ["config.JobType.maxJobRuntimeMin = 60"]);
    assert!(advise(Audience::CrabAutomatic, &quick, &Shortages::default()).is_empty());
    let mut longest = group(State::Failed, 1, 1000);
    longest.request.wall_seconds = Some(2750 * 60);
    let suggested = advise(Audience::Crab, &[longest], &killed(Resource::Time, 2750 * 60)).remove(0);
    assert!(suggested.keeps_request() && suggested.rationale.contains("Data.unitsPerJob"), "{suggested:?}");
}
