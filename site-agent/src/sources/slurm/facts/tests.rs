use gridscope_schema::document::digest;
use gridscope_schema::facts::{Exit, MemoryPer, Resources, Run, RunUsage, Submission, SubmissionKey};
use gridscope_schema::merge::{Merge, value};
use jiff::tz::TimeZone;

use crate::sources::collector::Collector;
use crate::sources::slurm::{Format, Intake, SlurmSettings};
use crate::sources::test_support::JobSink;

fn import(file: &[u8]) -> Vec<(SubmissionKey, Submission)> {
    let settings = SlurmSettings::default();
    let mut sink = JobSink::default();
    let mut collector = Collector::new(&mut sink);
    let format = Format::detect(file).unwrap();
    Intake::new(&settings, TimeZone::UTC).read(format, file, "test", &mut collector).unwrap().unwrap();
    collector.flush().unwrap();
    sink.jobs.iter().flat_map(|job| job.submissions.entries()).cloned().collect()
}

fn first_run(text: &str) -> Run {
    let submissions = import(text.as_bytes());
    let (_, run) = submissions.iter().flat_map(|(_, submission)| submission.runs.entries()).next().unwrap();
    run.clone()
}

fn usage(text: &str) -> RunUsage {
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
fn a_request_says_what_was_requested_and_with_which_option() {
    let threads = request(&case("smt-one-core"));
    assert_eq!((threads.cpus, threads.requested_cpus, threads.memory_per), (Some(2), Some(1), None));
    assert_eq!(request(&case("serial-steps")).requested_cpus, None);
    let from_squeue = |amounts: &str| format!("JOBID|ST|TRES_ALLOC|MIN_MEMORY|MEM_PER_TRES\n1|R|{amounts}\n");
    let from_scontrol = "JobId=5 JobName=a UserId=ada(5) GroupId=g(5) JobState=RUNNING MinMemoryCPU=1G\n";
    let json = r#"{"job_id": 7, "association": {}, "state": {"current": ["RUNNING"]}, "required":
        {"memory_per_cpu": {"set": false, "number": 0}, "memory_per_node": {"set": true, "number": 8}}}"#;
    for (text, option) in [
        (case("mem-per-cpu"), Some(MemoryPer::Cpu)),
        (case("reqmem-flag"), Some(MemoryPer::Cpu)),
        (case("batch-only-multinode"), Some(MemoryPer::Node)),
        (from_squeue("cpu=2,mem=120M,node=1|60M|N/A"), Some(MemoryPer::Cpu)),
        (from_squeue("cpu=8,mem=2G,node=2|1G|N/A"), Some(MemoryPer::Node)),
        (from_squeue("cpu=1,mem=70M,node=1|0|gres:gpu:70"), Some(MemoryPer::Gpu)),
        (from_squeue("cpu=1,mem=1G,node=1|1G|N/A"), None),
        (from_scontrol.into(), Some(MemoryPer::Cpu)),
        (json.into(), Some(MemoryPer::Node)),
    ] {
        assert_eq!(request(&text).memory_per, option, "{text}");
    }
}

/// The stored run imitates code revision 2, whose versions have shorter progress lists.
#[test]
fn a_new_record_replaces_a_stored_placeholder_but_not_a_full_exit_code() {
    let table = |limit: &str| {
        format!("JobID|State|ExitCode|Start|ElapsedRaw|TimelimitRaw\n1|FAILED|9:0|1780000000|5|{limit}\n")
    };
    for (rank, code, expected) in [(1, 137, (Some(Exit::Code(137)), false)), (0, 9, (Some(Exit::Code(9)), true))] {
        let mut stored = first_run(&table("60"));
        let request = stored.request.as_mut().unwrap();
        request.version.progress.truncate(1);
        request.version.revision.code = 2;
        let outcome = stored.outcome.as_mut().unwrap();
        outcome.version.source_rank = rank;
        outcome.value.exit = Some(Exit::Code(code));
        outcome.value.exit_code_is_ambiguous = false;
        stored.merge(first_run(&table("4294967294")));
        let outcome = value(&stored.outcome).unwrap();
        assert_eq!((outcome.exit, outcome.exit_code_is_ambiguous), expected);
        assert_eq!(value(&stored.request).unwrap().wall_seconds, None);
    }
}

/// The user and the cluster are hashed into a job's id.
#[test]
fn an_invalid_byte_stays_distinct_in_a_user_and_is_replaced_in_a_job_name() {
    let files: [&[u8]; 7] = [
        b"JobID|State|User|JobName\n1|FAILED|zo\xeb|caf\xe9\n",
        b"JobID,State,User,JobName\n1,FAILED,\"zo\xeb\",\"caf\xe9\"\n",
        b"JobID|JobName|State|User\n1|caf\xe9\n|FAILED|zo\xeb\n",
        b"JOBID ST USER NAME\n1 F zo\xeb caf\xe9\n",
        b"JobID  State User JobName\n----- ------ ---- -------\n1     FAILED  zo\xeb    caf\xe9\n",
        b"JobId=1 JobName=caf\xe9 UserId=zo\xeb(5) GroupId=g(5) JobState=FAILED\n",
        b"JobId=1 UserId=zo\xeb(5) Name=caf\xe9 JobState=FAILED Partition=p WorkDir=/w\n",
    ];
    for file in files {
        let (_, submission) = import(file).remove(0);
        let description = submission.description.unwrap().value;
        assert_eq!(description.user, "zoë", "{}", file.escape_ascii());
        assert_eq!(description.name.unwrap().trim_end(), "caf\u{fffd}", "{}", file.escape_ascii());
    }
    let (key, _) = import(b"JobID|State|Cluster\n1|FAILED|z\xfcrich\n").remove(0);
    assert_eq!(key.scheduler, "zürich");
}

#[test]
fn a_siblings_id_hashes_an_invalid_byte_as_latin_1() {
    let submissions = import(
        b"JobID|State|User|Submit|Start|End|JobName\n\
          1|FAILED|ada|1780000000|1780000010|1780000020|caf\xe8\n\
          1|FAILED|ada|1780000000|1780000010|1780000020|caf\xe9\n",
    );
    let run_digest = digest(&["", "ada", "", "FAILED", "café"]);
    let mark = digest(&[&format!("1780000010 1780000020 {run_digest}")]);
    let ids: Vec<&str> = submissions.iter().map(|(key, _)| key.scheduler_id.as_str()).collect();
    assert_eq!(ids, ["1", &format!("1#{mark:016x}")]);
}

#[test]
fn spaces_after_a_trailing_separator_change_nothing() {
    let table = "JobID|State|JobName|\n7|FAILED|fit|\n";
    assert_eq!(import(table.as_bytes()).len(), 1);
    assert_eq!(import(table.replace('\n', "  \n").as_bytes()), import(table.as_bytes()));
}

#[test]
fn each_part_of_a_concatenated_file_may_have_a_byte_order_mark() {
    for part in [
        "\u{feff}JobID|State\n7|FAILED\n",
        "\u{feff}JobId=7 JobName=a UserId=ada(5) GroupId=g(5) JobState=FAILED\n",
        "\u{feff}JobId=7 UserId=ada(5) Name=a JobState=FAILED Partition=p WorkDir=/w\n",
    ] {
        let submissions = import(format!("{part}{}", part.replace('7', "8")).as_bytes());
        let ids: Vec<&str> = submissions.iter().map(|(key, _)| key.scheduler_id.as_str()).collect();
        assert_eq!(ids, ["7", "8"], "{part}");
    }
}
