//! Tests of a job's program, files, relations and GPU use, from the sources' text to the derived attempts.

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::GpuUsage;

use crate::sources::test_support::{attempts, import, recording};

const SACCT_HEADER: &str = "JobID|JobIDRaw|User|State|Submit|Start|End|NodeList|WorkDir|JobName|SubmitLine";
const SQUEUE_HEADER: &str = "JOBID|JOBID|USER|ST|SUBMIT_TIME|WORK_DIR|NAME|STDOUT|STDERR|COMMAND|DEPENDENCY|BATCH_FLAG";

/// Returns a row of `sacct` for the job 7, or with `id` for a task of the array 5.
fn sacct(id: &str, submit_line: &str) -> String {
    format!("{SACCT_HEADER}\n{id}|7|ada|FAILED|1780000000|1780000010|1780000020|n[3-4]|/w d|my fit|{submit_line}\n")
}

/// Returns a row of `squeue` for a waiting job. `values` are the columns from `STDOUT` to `DEPENDENCY`.
fn squeue(id: &str, values: &str) -> String {
    format!("{SQUEUE_HEADER}\n{id}|7|ada|PD|1780000000|/w d|my fit|{values}|1\n")
}

fn attempt(texts: &[&str]) -> Attempt {
    attempts(import(texts)).pop().unwrap()
}

fn logs(texts: &[&str]) -> Vec<String> {
    attempt(texts).description.logs.into_iter().map(|log| log.location).collect()
}

#[test]
fn patterns_expand_to_the_names_that_slurm_writes() {
    for (id, pattern, name) in [
        ("7", "%x-%4j-%N-%n-%t-%s-%J-%%-%a-%A", "my fit-0007-n3-0-0-batch-7-%-4294967294-7"),
        ("5_13", "%3a-%b-%2t-%5A-%20j-%5u-%q-%", "013-3-00-00005-0000000007-ada-%q-%"),
        ("7", "b\\%j", "b%j"),
    ] {
        assert_eq!(logs(&[&sacct(id, &format!("sbatch -o {pattern} a.sh"))]), [format!("/w d/{name}")]);
    }
    assert!(logs(&[&sacct("7", "sbatch -o %r.out a.sh")]).is_empty());
}

#[test]
fn a_command_gives_its_files_and_script_only_where_its_words_are_clear() {
    let cases: [(&str, &[&str], Option<&str>); 10] = [
        ("sbatch -H --mem 1G ./a.sh -o x", &["/w d/slurm-7.out"], Some("/w d/a.sh")),
        ("/bin/sbatch -J my fit -Wo/l/o --err=/w d/e /w d/a.sh", &["/l/o", "/w d/e"], Some("/w d/a.sh")),
        ("sbatch -D /w d --output=/dev/null a.sh", &[], Some("a.sh")),
        ("sbatch -o first --output second --wrap=make all", &["/w d/second"], None),
        ("sbatch --wrap gcc -o a a.c", &[], None),
        ("sbatch -o my log a.sh", &[], None),
        ("sbatch --comment my secret a.sh", &["/w d/slurm-7.out"], None),
        ("sbatch .command.run", &["/w d/.command.log"], Some("/w d/.command.run")),
        ("sbatch -o", &[], None),
        ("srun ./a.sh", &[], None),
    ];
    for (line, files, program) in cases {
        let text = sacct("7", line);
        assert_eq!(logs(&[&text]), files, "{line}");
        assert_eq!(attempt(&[&text]).description.program.as_deref(), program, "{line}");
    }
    assert_eq!(logs(&[&sacct("5_2", "")]), ["/w d/slurm-5_2.out"]);
}

#[test]
fn the_controllers_command_loses_its_arguments() {
    for (command, program) in [
        ("/w d/a.sh --token secret", Some("/w d/a.sh")),
        ("/bin/fit secret", Some("/bin/fit")),
        ("/other dir/a.sh", None),
        ("(null)", None),
    ] {
        let description = attempt(&[&squeue("7", &format!("||{command}|"))]).description;
        assert_eq!(description.program.as_deref(), program);
    }
}

#[test]
fn a_reported_path_beats_a_guess_in_any_order() {
    let guess = sacct("7", "sbatch a.sh");
    for (streams, files) in [("/l/%j.o|/l/%j.e", vec!["/l/7.o", "/l/7.e"]), ("/l/o|", vec!["/l/o"])] {
        let waiting = squeue("7", &format!("{streams}||"));
        assert_eq!(logs(&[&guess, &waiting]), files);
        assert_eq!(logs(&[&waiting, &guess]), files);
    }
    assert_eq!(logs(&[&sacct("7", "logs/%u.out").replace("SubmitLine", "StdOut")]), ["/w d/logs/ada.out"]);
}

#[test]
fn the_default_name_that_squeue_prints_for_an_arrays_task_is_corrected() {
    assert_eq!(logs(&[&squeue("5_2", "/w d/slurm-7.out|/w d/slurm-7.out||")]), ["/w d/slurm-5_2.out"]);
    assert_eq!(logs(&[&squeue("5_2", "/w d/slurm-%j.out|||")]), ["/w d/slurm-7.out"]);
    assert_eq!(logs(&[&squeue("5_2", "|/l/e||")]), ["/w d/slurm-5_2.out", "/l/e"]);
}

#[test]
fn scontrol_and_the_completion_log_keep_spaces_in_paths() {
    let lines = "JobId=7 JobName=a\n   UserId=ada(5) GroupId=g(5)\n   JobState=RUNNING\n   Command=/w d/a.sh x\n   \
                 WorkDir=/w d\n   StdErr=/w d/e %j\n   StdIn=/dev/null\n   StdOut=/w d/o\n   Power=\n";
    for text in [lines.to_owned(), lines.replace("\n   ", " ")] {
        assert_eq!(logs(&[&text]), ["/w d/o", "/w d/e 7"]);
        assert_eq!(attempt(&[&text]).description.program.as_deref(), Some("/w d/a.sh"));
    }
    let entry = "JobId=7 UserId=ada(5) GroupId=g(5) Name=a JobState=FAILED Partition=p NodeList=n1 WorkDir=/w d \
                 ReservationName= ExitCode=1:0\n";
    assert_eq!(logs(&[entry]), ["/w d/slurm-7.out"]);
}

#[test]
fn dependencies_outlast_the_controllers_memory_of_them() {
    let waiting = squeue("7", "|||afterok:1_*(unfulfilled),afterany:2_3(failed)?after:4+10(unfulfilled),singleton");
    let partly_met = squeue("7", "|||afterany:2_3(failed)");
    let ended = sacct("7", "sbatch a.sh");
    assert_eq!(attempt(&[&waiting, &partly_met, &ended]).dependencies, ["2_3", "1", "4"]);
    assert_eq!(attempt(&[&ended, &partly_met, &waiting]).dependencies, ["2_3", "1", "4"]);
    for (line, ids) in [
        ("sbatch -d afterok:1:2 a.sh", vec!["1", "2"]),
        ("sbatch --wrap sleep 1 --dep=afterok:3", vec!["3"]),
        ("sbatch --wrap sbatch -d afterok:3 a.sh", vec![]),
        ("sbatch --wrap cut -d 3", vec![]),
        ("sbatch a.sh -d afterok:3", vec![]),
    ] {
        assert_eq!(attempt(&[&sacct("7", line)]).dependencies, ids, "{line}");
    }
}

#[test]
fn a_resubmission_names_the_first_job_and_no_free_text_leaves() {
    let line = "sbatch --comment=my secret;gridscope-retry-of=3 --export=KEY=secret --wrap=fit secret";
    assert_eq!(attempt(&[&sacct("7", line)]).description.retry_of.as_deref(), Some("3"));
    let tasks = attempts(import(&[&sacct("5_[1-2]", line)]));
    assert_eq!(Vec::from_iter(tasks.iter().flat_map(|task| task.description.retry_of.as_deref())), ["3_1", "3_2"]);
    assert_eq!(attempt(&[&sacct("7", "sbatch --comment=gridscope-retry-of=3x")]).description.retry_of, None);
    assert!(!format!("{:?}", import(&[&sacct("7", line)])).contains("secret"));
}

#[test]
fn recorded_dask_and_snakemake_runs_are_one_task_each_in_every_source() {
    let summary = |name| {
        let jobs = attempts(import(&[&recording(name)]));
        Vec::from_iter(jobs.iter().map(|job| (job.task_id().to_owned(), job.state)))
    };
    let (task_ids, states): (Vec<String>, Vec<State>) = summary("slurm.sacct").into_iter().unzip();
    assert_eq!(states, [State::Succeeded, State::Succeeded, State::Failed, State::Succeeded, State::Succeeded]);
    assert_eq!(Vec::from_iter(task_ids.chunk_by(PartialEq::eq).map(<[String]>::len)), [2, 3]);
    for name in ["slurm.squeue", "slurm.scontrol", "slurm-sacct.json"] {
        assert_eq!(summary(name), summary("slurm.sacct"), "{name}");
    }
}

#[test]
fn a_recorded_snakemake_retry_shares_its_unit_with_the_failed_try_alone() {
    let sacct = recording("slurm.sacct");
    let without_comments = sacct.replace("|Comment|", "|AdminComment|");
    for text in [&sacct, &without_comments, &recording("slurm.squeue"), &recording("slurm-sacct.json")] {
        let jobs = attempts(import(&[text]));
        let [failed, other, retry] = [2, 3, 4].map(|index| jobs[index].description.workflow.clone().unwrap());
        assert_eq!(failed.step.as_deref(), Some("count"));
        assert!(failed == retry && failed.unit != other.unit);
    }
    assert_eq!(
        attempts(import(&[&sacct]))[2].description.logs[0].location,
        "/home/ada/counts/.snakemake/slurm_logs/rule_count/b/1059.log"
    );
}

#[test]
fn a_rule_comes_from_snakemakes_report_but_not_from_any_comment() {
    let report = include_str!("../../../../../tests/cases/slurm/snakemake-report.csv");
    assert_eq!(attempt(&[report]).description.workflow.unwrap().step.as_deref(), Some("map"));
    assert_eq!(attempt(&[&sacct("7", "sbatch --comment=rule_of_thumb a.sh")]).description.workflow, None);
}

#[test]
fn gpu_peaks_are_weighted_by_their_steps_durations() {
    let usage = |gpus: u32, steps: &[(i64, i64, &str)]| {
        let mut text = "JobID|State|Start|ElapsedRaw|AllocTRES|TRESUsageInTot\n".to_owned();
        text += &format!("7|COMPLETED|1780000000|1000|cpu=1,gres/gpu={gpus}|\n");
        for (number, (offset, seconds, tres)) in steps.iter().enumerate() {
            text += &format!("7.{number}|COMPLETED|{}|{seconds}||{tres}\n", 1_780_000_000 + offset);
        }
        attempt(&[&text]).gpu_usage
    };
    let busy = "gres/gpumem=2G,gres/gpuutil=200";
    let idle = "gres/gpumem=0,gres/gpuutil=0";
    let measured = |permille, gib: i64| Some(GpuUsage { busy_permille: permille, memory_bytes: Some(gib << 30) });
    assert_eq!(usage(4, &[(0, 500, busy), (500, 250, busy)]), measured(Some(1500), 2));
    assert_eq!(usage(4, &[(0, 1000, busy), (0, 1000, busy)]), measured(Some(4000), 4));
    assert_eq!(usage(4, &[(0, 1000, idle)]), measured(Some(0), 0));
    assert_eq!(usage(4, &[(0, 1000, idle), (0, 900, "")]), measured(None, 0));
    assert_eq!(usage(4, &[(0, 1000, "mem=1G")]), None);
    assert_eq!(usage(0, &[(0, 1000, idle)]), None);
}

#[test]
fn idle_gpus_are_reported_as_zero_by_both_schedulers() {
    let slurm = include_str!("../../../../../tests/cases/slurm/gpuutil-zero.sacct");
    let htcondor = include_str!("../../../../../tests/cases/htcondor/gpu-average-zero.history");
    let jobs = attempts(import(&[slurm, htcondor]));
    assert_eq!(Vec::from_iter(jobs.iter().map(Attempt::reported_gpu_percent)), [Some(0.0); 7]);
}
