//! Recognises the jobs of dask-jobqueue and Snakemake, and the jobs that `condor_resubmit` has submitted.
//!
//! The job's arguments are read here, but only a rule's name and hashes are taken from them.

use gridscope_runtime::text;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{Workflow, WorkflowTool};

use crate::sources::htcondor::attributes::Attributes;

/// The length at which the name of a Snakemake rule is cut.
const MAX_RULE_BYTES: usize = 512;

/// Returns the id of the first job that this job was submitted to replace.
pub fn retry_of(ad: &Attributes) -> Option<String> {
    let id = ad.text("GridscopeRetryOf")?;
    let (cluster, proc) = id.split_once('.')?;
    Some(format!("{}.{}", cluster.parse::<u64>().ok()?, proc.parse::<u64>().ok()?))
}

pub fn read(ad: &Attributes) -> Option<Workflow> {
    if ad.has("DaskWorkerName") {
        return Some(dask_worker(ad));
    }
    let is_from_snakemake = ad.mentions("UserLog", ".snakemake/") || ad.mentions("UserLog", "snakemake-rules.log");
    is_from_snakemake.then(|| snakemake_job(ad))
}

/// Returns the words of the job's arguments, without quotes.
fn argument_words(ad: &Attributes) -> Vec<String> {
    let Some(arguments) = ad.first_raw_text(&["Arguments", "Args"]) else { return Vec::new() };
    text::decode(arguments.bytes()).split_whitespace().map(|word| word.replace(['\'', '"'], "")).collect()
}

/// The workers of one run connect to one scheduler, whose address follows the worker's module in the arguments.
fn dask_worker(ad: &Attributes) -> Workflow {
    let mut from_module = argument_words(ad).into_iter().skip_while(|word| !word.contains("dask"));
    let address = from_module.find(|word| ["tcp://", "tls://", "ucx://"].iter().any(|scheme| word.starts_with(scheme)));
    Workflow { tool: WorkflowTool::Dask, run: address.map(|address| digest(&[&address])), step: None, unit: None }
}

/// Snakemake starts a job with `--target-jobs RULE:WILDCARD=VALUE,...`. A group of jobs has several such targets.
fn snakemake_job(ad: &Attributes) -> Workflow {
    let words = argument_words(ad);
    let after_option = words.iter().map(String::as_str).skip_while(|word| *word != "--target-jobs").skip(1);
    let mut targets: Vec<&str> = after_option.take_while(|word| !word.starts_with("--")).collect();
    let rule = targets.first().and_then(|target| target.split_once(':')).map(|(rule, _wildcards)| rule);
    let step = rule.filter(|rule| rule.chars().all(|character| character.is_alphanumeric() || character == '_'));
    targets.sort_unstable();
    Workflow {
        tool: WorkflowTool::Snakemake,
        run: None,
        step: step.map(|step| text::truncate(step, MAX_RULE_BYTES)),
        unit: (!targets.is_empty()).then(|| digest(&targets)),
    }
}

#[cfg(test)]
mod tests {
    use gridscope_schema::attempt::{Attempt, State};
    use gridscope_schema::facts::GpuUsage;

    use super::*;
    use crate::sources::test_support::{attempts, import, recording};

    fn attempt(attributes: &str) -> Attempt {
        let ad = format!(
            "GlobalJobId = \"ap#7.0#1772441400\"\nClusterId = 7\nProcId = 0\nOwner = \"ada\"\nJobStatus = 4\nExitCode = 0\n\
             JobCurrentStartDate = 1772442000\nCompletionDate = 1772442100\nNumJobStarts = 1\nIwd = \"/w\"\n{attributes}\n"
        );
        attempts(import(&[&ad])).remove(0)
    }

    #[test]
    fn a_recorded_dask_run_is_one_task_whose_workers_succeeded() {
        let history = recording("dask.history");
        let workers = attempts(import(&[&history]));
        assert_eq!(Vec::from_iter(workers.iter().map(|worker| worker.state)), [State::Succeeded; 2]);
        assert_eq!(workers[0].task_id(), workers[1].task_id());
        assert_eq!(workers[0].description.program.as_deref(), Some("/bin/sh"));

        let other_run = attempts(import(&[&history.replace("tcp://127.0.0.1:", "tcp://127.0.0.2:")]));
        assert_ne!(other_run[0].task_id(), workers[0].task_id());
        let removed_by_admin = attempts(import(&[&history.replace("(by user bob)", "(by user condor)")]));
        assert_eq!(removed_by_admin[0].state, State::Cancelled);
    }

    #[test]
    fn a_snakemake_job_has_its_rule_and_a_hash_of_its_wildcards() {
        let workflow = |log: &str, sample: &str, try_number: u32| {
            let arguments = format!("-m snakemake --target-jobs 'map:sample={sample}' --attempt {try_number}");
            attempt(&format!("UserLog = \"{log}\"\nArguments = \"{arguments}\"")).description.workflow
        };
        let first = workflow("/w/logs/snakemake-rules.log", "a", 1).unwrap();
        assert_eq!((first.tool, first.step.as_deref()), (WorkflowTool::Snakemake, Some("map")));
        assert_eq!(workflow("/w/.snakemake/htcondor/7.log", "a", 2).unwrap().unit, first.unit);
        assert_ne!(workflow("/w/.snakemake/htcondor/7.log", "b", 1).unwrap().unit, first.unit);
        assert_eq!(workflow("/w/snakemake.log", "a", 1), None);
    }

    #[test]
    fn only_a_job_id_marks_a_resubmission() {
        let retry_of = |value: &str| attempt(&format!("GridscopeRetryOf = \"{value}\"")).description.retry_of;
        assert_eq!(retry_of("12.3").as_deref(), Some("12.3"));
        assert_eq!(retry_of("my.secret"), None);
    }

    #[test]
    fn gpu_use_is_read_as_a_number_of_gpus_and_unknown_stays_unknown() {
        let measured = attempt("RequestGPUs = 2\nGPUsAverageUsage = 1.5\nGPUsMemoryUsage = 2048.0");
        assert_eq!(measured.gpu_usage, Some(GpuUsage { busy_permille: Some(1500), memory_bytes: Some(2 << 30) }));
        assert_eq!(attempt("RequestGPUs = 1\nGPUsAverageUsage = 0.0").reported_gpu_percent(), Some(0.0));
        assert_eq!(attempt("RequestGPUs = 1").gpu_usage, None);
    }
}
