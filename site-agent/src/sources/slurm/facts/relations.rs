//! Reads how a job is related to other jobs: by dependencies, as a resubmission, or in a run of Snakemake.
//!
//! A comment and a `SubmitLine` can hold secrets. Only ids, a rule's name and a hash are taken from them.

use gridscope_schema::derive::is_snakemake_run_name;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{Workflow, WorkflowTool};

use super::job::Job;
use super::submit_line::SbatchOption;
use super::truncate;
use crate::sources::slurm::job_id::JobId;
use crate::sources::slurm::record::Column;

/// The largest number of dependencies that are kept for one job.
const MAX_DEPENDENCIES: usize = 100;
/// What `slurm_resubmit` puts into a job's comment, before the id of the first job or array.
const RETRY_MARKER: &str = "gridscope-retry-of=";

/// Returns the ids of the jobs and arrays that the job waits for, the failed ones first.
pub fn dependencies(job: &Job) -> Vec<String> {
    let list = job.record.get(Column::Dependency).or_else(|| job.submit_line.as_ref()?.dependency());
    let mut conditions: Vec<&str> = list.unwrap_or_default().split([',', '?']).collect();
    conditions.sort_by_key(|condition| !condition.ends_with("(failed)"));

    let mut ids: Vec<String> = Vec::new();
    for condition in conditions {
        // A condition is a bare id, or has the form `afterok:7:8_*`, `after:7+10` or `afterany:7_2(unfulfilled)`.
        let targets = match condition.split_once(':') {
            Some((kind, targets)) if kind.starts_with("after") => targets,
            Some(_) => continue,
            None => condition,
        };
        for target in targets.split(':') {
            let id = target.split(['(', '+']).next().unwrap_or_default().trim_end_matches("_*");
            let is_job_id = JobId::parse(id).is_ok_and(|id| id.step.is_none() && !id.is_range());
            if is_job_id && ids.len() < MAX_DEPENDENCIES && !ids.iter().any(|known| known == id) {
                ids.push(id.into());
            }
        }
    }
    ids
}

fn comment<'a>(job: &Job<'a>) -> Option<&'a str> {
    job.record.get(Column::Comment).or_else(|| job.submit_line.as_ref()?.value(SbatchOption::Comment))
}

/// Returns the id of the first job or array that this job was submitted to replace.
pub fn retry_of(job: &Job) -> Option<String> {
    // Most clusters do not store comments, but all since 21.08 store the command.
    let mut texts = [Column::Comment, Column::SubmitLine].into_iter().filter_map(|column| job.record.get(column));
    let (_, after_marker) = texts.find_map(|text| text.split_once(RETRY_MARKER))?;
    let id = after_marker.split(' ').next()?;
    id.parse::<u32>().ok().map(|number| number.to_string())
}

/// Reads the comment that Snakemake's Slurm executor gives a job: `rule_NAME`, or `rule_NAME_wildcards_VALUES`.
///
/// The executor's efficiency report has that comment as its `RuleName`.
pub fn workflow(job: &Job, id: JobId) -> Option<Workflow> {
    let is_named_after_run = job.record.get(Column::Name).is_some_and(is_snakemake_run_name);
    let label = job.record.get(Column::RuleName).or_else(|| comment(job).filter(|_| is_named_after_run))?;
    let label = label.split(RETRY_MARKER).next()?.trim_end_matches(';').strip_prefix("rule_")?;
    let rule = label.split("_wildcards_").next()?;
    if rule.is_empty() || !rule.chars().all(|character| character.is_alphanumeric() || "_-.".contains(character)) {
        return None;
    }
    // All tasks of an array have the comment of the first.
    let is_in_array = id.allocation.contains('_');
    let unit = (!is_in_array).then(|| digest(&[label]));
    Some(Workflow { tool: WorkflowTool::Snakemake, run: None, step: Some(truncate(rule)), unit })
}
