use gridscope_schema::catalogue::Audience;
use gridscope_schema::facts::MemoryPer;

use super::*;

/// Jobs of an hour on 8 cores, of which two are busy.
fn lot(state: State, count: u64, mib: i64) -> Lot {
    Lot {
        request: Resources {
            cpus: Some(8),
            memory_bytes: Some(8000 * MIB),
            wall_seconds: Some(7200),
            ..Resources::default()
        },
        state,
        count,
        wall_seconds: 3600.0 * count as f64,
        longest_seconds: Some(3600),
        most_memory: Some(mib * MIB),
        with_memory: count,
        cpu_use: Some(Use { share: 0.24, attempts: count }),
        ..Lot::default()
    }
}

fn killed(resource: Resource, reached: i64) -> Shortages {
    Shortages {
        overruns: vec![Overrun { resource, reached, core_seconds: 7200, is_current: true }],
        resources: vec![resource],
    }
}

fn advise(audience: Audience, lots: &[Lot], shortages: &Shortages) -> Vec<Suggestion> {
    suggestions(Request { audience, resources: lots[0].request, max_node_memory: None }, lots, shortages)
}

fn lines(audience: Audience, lots: &[Lot], shortages: &Shortages) -> Vec<String> {
    let without_comment = |line: String| line.split("    #").next().map(String::from);
    advise(audience, lots, shortages).into_iter().filter_map(|advice| without_comment(advice.line?)).collect()
}

fn htcondor_lines(lots: &[Lot]) -> Vec<String> {
    lines(Audience::HtCondor, lots, &Shortages::default())
}

#[test]
fn less_is_advised_only_once_enough_has_succeeded() {
    let done = lot(State::Succeeded, 10, 1000);
    let found = advise(Audience::HtCondor, std::slice::from_ref(&done), &Shortages::default());
    assert_eq!(found[0].saved_gib_hours, Some(10.0 * (8000.0 - 1280.0) / 1024.0));
    assert_eq!((found[1].suggested, found[1].saved_core_hours, found.len()), (2, Some(60.0), 2));
    for state in [State::Running, State::Failed, State::Cancelled, State::Unknown] {
        assert!(htcondor_lines(&[done.clone(), lot(state, 90, 1000)]).is_empty(), "{state:?}");
    }
    assert_eq!(htcondor_lines(&[done, lot(State::Running, 1, 7000)]), ["request_cpus = 2"]);
}

#[test]
fn less_is_advised_only_on_a_complete_measurement() {
    let done = lot(State::Succeeded, 10, 1000);
    assert!(htcondor_lines(&[done.clone(), Lot { is_incomplete: true, ..done.clone() }]).is_empty());
    assert_eq!(htcondor_lines(&[Lot { with_memory: 9, ..done.clone() }]), ["request_cpus = 2"]);
    let few_rated = Lot { cpu_use: Some(Use { share: 0.1, attempts: 2 }), ..done.clone() };
    assert_eq!(htcondor_lines(&[few_rated]), ["request_memory = 1280 MB"]);
    assert!(htcondor_lines(&[Lot { wall_seconds: 200.0, ..done.clone() }]).is_empty());
    let suspect = Shortages { overruns: Vec::new(), resources: vec![Resource::Memory] };
    assert_eq!(lines(Audience::HtCondor, &[done], &suspect), ["request_cpus = 2"]);
}

#[test]
fn a_killed_job_outweighs_any_number_that_succeeded_and_gives_only_a_bound() {
    let lots = [lot(State::Succeeded, 99, 1000), lot(State::Failed, 1, 500)];
    let found = advise(Audience::Slurm, &lots, &killed(Resource::Memory, 8000 * MIB));
    assert_eq!((found[0].line.as_deref(), found[0].is_lower_bound), (Some("#SBATCH --mem=10112M"), true));
    assert_eq!((found[0].saved_core_hours, found.len()), (Some(2.0), 1));
}

#[test]
fn a_job_that_has_hung_gets_no_more_time() {
    let time = |reached| {
        let short = Lot { longest_seconds: Some(600), ..lot(State::Succeeded, 99, 6000) };
        advise(Audience::Slurm, &[short], &killed(Resource::Time, reached)).remove(0).suggested
    };
    assert_eq!([time(7200), time(5000)], [7200, 7500]);
}

#[test]
fn fewer_cores_never_take_away_memory_that_a_slurm_job_needs() {
    let advice = |memory_per, mib| {
        let mut done = lot(State::Succeeded, 10, mib);
        done.request.memory_per = memory_per;
        lines(Audience::Slurm, &[done], &Shortages::default())
    };
    assert_eq!(advice(Some(MemoryPer::Node), 7000), ["#SBATCH --cpus-per-task=2"]);
    assert!(advice(Some(MemoryPer::Cpu), 7000).is_empty() && advice(None, 7000).is_empty());
    // Four cores at 1000 MiB each hold 3000 MiB and its margin.
    assert_eq!(advice(Some(MemoryPer::Cpu), 3000), ["#SBATCH --cpus-per-task=4"]);
}

#[test]
fn one_of_several_nodes_may_have_held_all_the_memory() {
    let advice = |mib| {
        let mut done = Lot { cpu_use: None, ..lot(State::Succeeded, 10, mib) };
        done.request.nodes = Some(4);
        lines(Audience::Slurm, &[done], &Shortages::default())
    };
    assert!(advice(1900).is_empty());
    assert_eq!(advice(500), ["#SBATCH --mem=640M"]);
}

#[test]
fn slurm_is_asked_for_no_more_memory_than_its_largest_node_has() {
    let lots = [lot(State::Failed, 1, 8000)];
    let suggested = |node_mib: i64| {
        let request =
            Request { audience: Audience::Slurm, resources: lots[0].request, max_node_memory: Some(node_mib * MIB) };
        suggestions(request, &lots, &killed(Resource::Memory, 8000 * MIB)).remove(0).line
    };
    assert_eq!([suggested(9000), suggested(8000)], [Some("#SBATCH --mem=9000M".into()), None]);
}

#[test]
fn crab_gets_a_number_of_cores_that_it_takes_and_that_buys_the_memory() {
    let cores = |share, mib| {
        let done = Lot { cpu_use: Some(Use { share, attempts: 10 }), ..lot(State::Succeeded, 10, mib) };
        let found = advise(Audience::Crab, &[done], &Shortages::default());
        found.iter().find(|advice| advice.resource == Resource::Cpus).map(|advice| advice.suggested)
    };
    assert_eq!(
        [cores(0.37, 1000), cores(0.1, 1000), cores(0.1, 7000), cores(0.6, 1000)],
        [Some(4), Some(1), Some(4), None]
    );
}

#[test]
fn crab_gets_a_time_limit_only_within_its_bounds_and_never_with_automatic_splitting() {
    let mut quick = Lot { longest_seconds: Some(600), cpu_use: None, ..lot(State::Succeeded, 10, 7000) };
    quick.request.wall_seconds = Some(1250 * 60);
    let quick = [quick];
    assert_eq!(lines(Audience::Crab, &quick, &Shortages::default()), ["config.JobType.maxJobRuntimeMin = 60"]);
    assert!(advise(Audience::CrabAutomatic, &quick, &Shortages::default()).is_empty());
    let mut longest = lot(State::Failed, 1, 1000);
    longest.request.wall_seconds = Some(2750 * 60);
    let found = advise(Audience::Crab, &[longest], &killed(Resource::Time, 2750 * 60)).remove(0);
    assert!(found.keeps_request() && found.grounds.contains("Data.unitsPerJob"), "{found:?}");
}
