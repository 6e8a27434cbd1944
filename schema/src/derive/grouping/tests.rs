use super::assign_task;
use crate::attempt::{Attempt, Hold, State};
use crate::facts::{Description, Log, TaskKind, WorkflowTool};

const UUID: &str = "e9a14713-bff8-490a-bcc2-1d88297604c7";
const HASH_END: &str = "0123456789abcdef0123456789abcd";

/// Returns a cancelled Slurm job. An empty `program` stands for a source that has none.
fn slurm_job(name: &str, folder: &str, program: &str) -> Attempt {
    let description = Description {
        task: "7".into(),
        task_kind: TaskKind::Slurm,
        user: "ada".into(),
        name: Some(name.into()),
        working_folder: Some(folder.into()),
        program: (!program.is_empty()).then(|| program.into()),
        ..Description::default()
    };
    Attempt { description, state: State::Cancelled, ..Attempt::default() }
}

fn with_log(mut job: Attempt, path: &str) -> Attempt {
    job.description.logs.push(Log { kind: "stdout".into(), location: path.into() });
    job
}

fn htcondor_job(batch_name: &str, folder: &str, log: &str) -> Attempt {
    let mut job = with_log(slurm_job("bash", folder, "/bin/bash"), log);
    job.description.task_kind = if batch_name.is_empty() { TaskKind::Cluster } else { TaskKind::Batch };
    job.description.task = batch_name.into();
    job
}

fn grouped(mut job: Attempt) -> Attempt {
    assign_task(std::slice::from_mut(&mut job), None);
    job
}

/// Returns the tool, the task's name and the step, or an empty string if the job is in no workflow.
fn place(job: Attempt) -> String {
    let description = grouped(job).description;
    let Some(workflow) = description.workflow else { return String::new() };
    format!("{} {} {}", workflow.tool.title(), description.task, workflow.step.as_deref().unwrap_or("-"))
}

fn share_task(first: Attempt, second: Attempt) -> bool {
    let task_id = grouped(first).task_id;
    task_id.is_some() && task_id == grouped(second).task_id
}

#[test]
fn jobs_of_one_name_and_owner_share_a_task_unless_the_name_is_a_default() {
    assert!(share_task(slurm_job("sim", "/a", ""), slurm_job("sim", "/b", "")));
    assert!(!share_task(slurm_job("wrap", "/a", ""), slurm_job("wrap", "/a", "")));
    let mut of_other_owner = slurm_job("sim", "/a", "");
    of_other_owner.description.user = "ben".into();
    assert!(!share_task(slurm_job("sim", "/a", ""), of_other_owner));
}

#[test]
fn snakemakes_three_executors_are_recognised() {
    let name = format!("prefix_{UUID}");
    let on_slurm = || with_log(slurm_job(&name, "/w", ""), "/w/logs/rule_map/a/7.log");
    assert_eq!(place(on_slurm()), format!("Snakemake {name} map"));
    assert!(share_task(on_slurm(), slurm_job(&name, "/w", "")));

    let script = "/w/.snakemake/tmp.x1/snakejob.map.3.sh";
    assert_eq!(place(slurm_job("smk-map-a", "/w", script)), "Snakemake snakemake:w map");
    assert!(share_task(slurm_job("smk-map-a", "/w", script), slurm_job("snakejob.sort.4.sh", "/w", "")));
    let on_htcondor = htcondor_job("map_reads-3", "/w", "/w/.snakemake/htcondor/7.out");
    assert_eq!(place(on_htcondor), "Snakemake snakemake:w map_reads");
}

#[test]
fn nextflows_jobs_share_their_work_folder() {
    let folder = |parent: &str, start: &str| format!("{parent}/work/{start}/{HASH_END}");
    let align = || slurm_job("nf-RNA_ALIGN_(a_(1))", &folder("/rna", "3f"), "");
    assert_eq!(place(align()), "Nextflow nextflow:rna RNA_ALIGN");
    assert_eq!(place(slurm_job("nf-MULTIQC", &folder("/rna", "40"), "")), "Nextflow nextflow:rna MULTIQC");
    assert_eq!(place(htcondor_job("", &folder("/rna", "41"), "/l")), "Nextflow nextflow:rna -");
    assert!(share_task(align(), slurm_job("own name", &folder("/rna", "40"), "")));
    assert!(!share_task(align(), slurm_job("nf-RNA_ALIGN_(a_(1))", &folder("/dna", "3f"), "")));
}

#[test]
fn parsl_dask_and_submitit_are_recognised_with_or_without_their_scripts() {
    let block = "parsl.htex.block-0.1780000000.25";
    let script = format!("/w/runinfo/003/submit_scripts/{block}");
    assert_eq!(place(slurm_job(block, "/w", &script)), "Parsl parsl:w htex");
    assert!(share_task(slurm_job(block, "/w", &script), slurm_job("parsl.gpu.block-1.1780000009.5", "/w", "")));
    let log = format!("/w/runinfo/003/submit_scripts/parsl.{block}.stdout");
    assert_eq!(place(htcondor_job("", "/w", &log)), "Parsl parsl:w/003 htex");

    assert_eq!(place(slurm_job("dask-worker", "/w", "/tmp/tmp52c5abvd.sh")), "Dask dask-worker -");
    assert!(!share_task(slurm_job("dask-worker", "/w", ""), slurm_job("dask-worker", "/other", "")));

    assert_eq!(place(slurm_job("submitit", "/w", "")), "submitit submitit:w -");
    let named = || with_log(slurm_job("sweep", "/w", ""), "/w/logs/7_0_log.out");
    assert_eq!(place(named()), "submitit sweep -");
    assert!(share_task(named(), slurm_job("sweep", "/w", "")));
}

#[test]
fn near_misses_are_in_no_workflow() {
    for job in [
        slurm_job(UUID, "/w", ""),
        with_log(slurm_job("fit", "/w", ""), "/w/rule_of_thumb/7.log"),
        slurm_job("snakemake", "/w", "/w/.snakemake/conda/1/bin/snakemake"),
        slurm_job("snakejob.sh", "/w", ""),
        slurm_job("nf-core_rnaseq", "/w", "/w/run.sh"),
        slurm_job("nf-test(2)", "/w/work/3f/0123", ""),
        slurm_job("parsl.sh", "/w", "/w/submit_scripts/parsl.sh"),
        slurm_job("dask-workers-cleanup", "/w", ""),
        slurm_job("submitit-test", "/w", ""),
        htcondor_job("dask-worker", "/w", "/w/out"),
        htcondor_job("map-3", "/w", "/w/htcondor/7.out"),
    ] {
        assert_eq!(place(job.clone()), "", "{:?}", job.description);
    }
}

#[test]
fn only_a_worker_that_its_owner_ended_has_succeeded() {
    let worker = |keyword: &str| Attempt { keyword: Some(keyword.into()), ..slurm_job("dask-worker", "/w", "") };
    let ended = grouped(worker("CANCELLED_BY_OWNER"));
    assert_eq!((ended.state, ended.description.workflow.unwrap().tool), (State::Succeeded, WorkflowTool::Dask));
    assert_eq!(grouped(worker("PREEMPTED")).state, State::Cancelled);
    assert_eq!(grouped(Attempt { holds: vec![Hold::default()], ..worker("CANCELLED") }).state, State::Cancelled);
    assert_eq!(grouped(Attempt { state: State::Failed, ..worker("TIMEOUT") }).state, State::Failed);
    assert_eq!(grouped(slurm_job("submitit", "/w", "")).state, State::Cancelled);
}
