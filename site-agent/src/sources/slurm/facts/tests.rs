use gridscope_schema::batch::Batch;
use gridscope_schema::facts::{Exit, MemoryPer, Resources, Run, Usage};
use gridscope_schema::merge::{Merge, value};
use jiff::tz::TimeZone;

use crate::sources::collector::{Collector, Sink, Skipped};
use crate::sources::slurm::{Format, Intake, SlurmSettings};

impl Sink for Vec<Run> {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        let submissions = batch.jobs.iter().flat_map(|job| job.submissions.entries());
        self.extend(submissions.flat_map(|(_, submission)| submission.runs.entries()).map(|(_, run)| run.clone()));
        Ok(())
    }

    fn skipped(&mut self, skipped: Skipped) {
        panic!("{skipped}");
    }
}

fn first_run(text: &str) -> Run {
    let settings = SlurmSettings::default();
    let mut runs = Vec::new();
    let mut collector = Collector::new(&mut runs);
    let format = Format::of(text.as_bytes()).unwrap();
    Intake::new(&settings, TimeZone::UTC).read(format, text.as_bytes(), "test", &mut collector).unwrap().unwrap();
    collector.flush().unwrap();
    runs.remove(0)
}

fn usage(text: &str) -> Usage {
    first_run(text).usage.unwrap().value
}

fn request(text: &str) -> Resources {
    first_run(text).request.unwrap().value
}

fn case(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../tests/cases/slurm/{name}.sacct", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn a_run_is_partly_measured_where_a_node_a_task_or_a_step_is_missing() {
    assert!(usage(&case("batch-only-multinode")).is_partly_measured);
    assert!(!usage(&case("concurrent-steps")).is_partly_measured);
    let job = "JobID|State|Start|ElapsedRaw|NNodes|NodeList|NTasks|MaxRSS|AveRSS\n1|COMPLETED|1780000000|1000|4|n[1-4]|||\n\
        1.batch|COMPLETED|1780000000|1000|1|n1|1|9M|9M\n1.extern|COMPLETED|1780000000|1000|4|n[1-4]|4|1M|1M\n";
    for (steps, is_partial) in [
        ("", true),
        ("1.0|COMPLETED|1780000000|990|4|n[1-4]|4|1G|1G\n", false),
        // mpirun's daemons run on all nodes but the batch script's.
        ("1.0|COMPLETED|1780000000|990|3|n[2-4]|3|1G|1G\n", false),
        ("1.0|COMPLETED|1780000000|990|3|n[1-3]|3|1G|1G\n", true),
        ("1.0|COMPLETED|1780000000|2|4|n[1-4]|4|1M|1M\n", true),
        ("1.0|COMPLETED|1780000000|600|4|n[1-4]|4|1G|1G\n1.1|COMPLETED|1780000600|300|4|n[1-4]|4||\n", true),
        ("1.0|COMPLETED|1780000000|990|4|n[1-4]|4|1G|1G\n1.1|COMPLETED|1780000990|2|1|n1||1G|\n", true),
    ] {
        assert_eq!(usage(&format!("{job}{steps}")).is_partly_measured, is_partial, "{steps}");
    }
}

#[test]
fn saved_memory_may_include_the_page_cache_unless_it_is_older_than_23_11() {
    assert!(usage(&case("page-cache")).memory_may_include_cache);
    assert!(!usage(&case("page-cache").replace("|1798", "|1598")).memory_may_include_cache);
}

#[test]
fn a_request_says_what_was_asked_and_with_which_option() {
    let threads = request(&case("smt-one-core"));
    assert_eq!((threads.cpus, threads.asked_cpus, threads.memory_per), (Some(2), Some(1), None));
    assert_eq!(request(&case("serial-steps")).asked_cpus, None);
    let queued = |amounts: &str| format!("JOBID|ST|TRES_ALLOC|MIN_MEMORY|MEM_PER_TRES\n1|R|{amounts}\n");
    let shown = "JobId=5 JobName=a UserId=ada(5) GroupId=g(5) JobState=RUNNING MinMemoryCPU=1G\n";
    let json = r#"{"job_id": 7, "association": {}, "state": {"current": ["RUNNING"]}, "required":
        {"memory_per_cpu": {"set": false, "number": 0}, "memory_per_node": {"set": true, "number": 8}}}"#;
    for (text, option) in [
        (case("mem-per-cpu"), Some(MemoryPer::Cpu)),
        (case("reqmem-flag"), Some(MemoryPer::Cpu)),
        (case("batch-only-multinode"), Some(MemoryPer::Node)),
        (queued("cpu=2,mem=120M,node=1|60M|N/A"), Some(MemoryPer::Cpu)),
        (queued("cpu=8,mem=2G,node=2|1G|N/A"), Some(MemoryPer::Node)),
        (queued("cpu=1,mem=70M,node=1|0|gres:gpu:70"), Some(MemoryPer::Gpu)),
        (queued("cpu=1,mem=1G,node=1|1G|N/A"), None),
        (shown.into(), Some(MemoryPer::Cpu)),
        (json.into(), Some(MemoryPer::Node)),
    ] {
        assert_eq!(request(&text).memory_per, option, "{text}");
    }
}

/// What revision 2 stored: its versions lack the parts that were added since.
#[test]
fn a_new_reading_replaces_a_stored_placeholder_but_not_a_whole_exit_code() {
    let table = |limit: &str| {
        format!("JobID|State|ExitCode|Start|ElapsedRaw|TimelimitRaw\n1|FAILED|9:0|1780000000|5|{limit}\n")
    };
    for (rank, code, expected) in [(1, 137, (Some(Exit::Code(137)), false)), (0, 9, (Some(Exit::Code(9)), true))] {
        let mut stored = first_run(&table("60"));
        let request = stored.request.as_mut().unwrap();
        request.version.progress.truncate(1);
        request.version.revision.code = 2;
        let outcome = stored.outcome.as_mut().unwrap();
        outcome.version.rank = rank;
        outcome.value.exit = Some(Exit::Code(code));
        outcome.value.exit_code_is_ambiguous = false;
        stored.merge(first_run(&table("4294967294")));
        let outcome = value(&stored.outcome).unwrap();
        assert_eq!((outcome.exit, outcome.exit_code_is_ambiguous), expected);
        assert_eq!(value(&stored.request).unwrap().wall_seconds, None);
    }
}
