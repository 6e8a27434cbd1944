//! The lines for a submit file, a batch script, or the configuration of CRAB or of a workflow tool.

use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Audience;
use gridscope_schema::facts::{Workflow, WorkflowTool};

use super::plan::Plan;
use super::quoting::is_safe_to_paste;
use crate::cause::{Remedy, RemedyKind};
use crate::sizing::{ResourceRequest, Suggestion};

/// Returns the changes to make before the task is submitted again.
pub(super) fn remedy(plan: &Plan) -> Option<Remedy> {
    let attempt = &plan.cause.attempt;
    let exclusions = &plan.exclusions;
    let exclusion_line = match plan.request.audience {
        // A workflow tool writes its own submit files.
        _ if attempt.description.workflow.is_some() => None,
        Audience::WmAgent => return None,
        Audience::Crab | Audience::CrabAutomatic => exclusions.crab_line(),
        Audience::Slurm => exclusions.slurm_line(),
        Audience::HtCondor => exclusions.htcondor_clause().map(|clause| format!("requirements = {clause}")),
    };
    let place = place_of_settings(attempt);
    let replaced_options = plan.increase.and_then(|increase| plan.request.replaced_options(increase.resource));
    let text = match replaced_options {
        _ if exclusion_line.is_some() => format!("Add to what {place} has:"),
        Some(options) if attempt.description.workflow.is_none() => format!("Put in {place}, in place of {options}:"),
        _ => format!("Put in {place}:"),
    };
    let lines: Vec<String> = exclusion_line.into_iter().chain(plan.increase_line()).collect();
    (!lines.is_empty()).then(|| Remedy::new(RemedyKind::Settings, text, lines))
}

pub(crate) fn for_smaller_request(attempt: &Attempt, suggestion: &Suggestion) -> Option<Remedy> {
    let line = match &attempt.description.workflow {
        Some(workflow) => workflow_line(workflow, attempt, suggestion.resource, suggestion.suggested)?,
        None => suggestion.line.clone()?,
    };
    Some(Remedy::new(RemedyKind::Settings, format!("Put in {}:", place_of_settings(attempt)), vec![line]))
}

/// Returns the line that requests an amount, in the terms of the job's workflow tool or else of its scheduler.
pub(super) fn request_line(attempt: &Attempt, resource: Resource, amount: i64) -> Option<String> {
    match &attempt.description.workflow {
        Some(workflow) => workflow_line(workflow, attempt, resource, amount),
        None => ResourceRequest::of(attempt).submit_line(resource, amount),
    }
}

fn place_of_settings(attempt: &Attempt) -> String {
    let Some(workflow) = &attempt.description.workflow else {
        let file = match Audience::for_job(&attempt.description) {
            Audience::Crab | Audience::CrabAutomatic => "the CRAB configuration",
            Audience::Slurm => "the batch script",
            Audience::HtCondor | Audience::WmAgent => "the submit file",
        };
        return file.into();
    };
    let step = workflow.step.as_deref().filter(|step| is_safe_to_paste(step));
    match (workflow.tool, step) {
        (WorkflowTool::Snakemake, Some(rule)) => format!("the Snakefile's rule {rule}"),
        (WorkflowTool::Snakemake, None) => "the Snakefile's rule".into(),
        (WorkflowTool::Nextflow, Some(process)) => format!("the Nextflow process {process}"),
        (WorkflowTool::Nextflow, None) => "the Nextflow process".into(),
        (WorkflowTool::Parsl, _) => "the arguments of Parsl's provider".into(),
        (WorkflowTool::Submitit, _) => "the arguments of submitit's `update_parameters`".into(),
        (WorkflowTool::Dask, _) => "the arguments of the Dask cluster".into(),
    }
}

fn workflow_line(workflow: &Workflow, attempt: &Attempt, resource: Resource, amount: i64) -> Option<String> {
    let nodes = u64::from(attempt.request.nodes.unwrap_or(1).max(1));
    let mib = ((amount >> 20) as u64).div_ceil(nodes);
    let minutes = amount / 60;
    let clock_time = format!("{:02}:{:02}:00", minutes / 60, minutes % 60);
    let line = match (workflow.tool, resource) {
        (WorkflowTool::Snakemake, Resource::Memory) => format!("resources: mem_mb={mib}"),
        (WorkflowTool::Snakemake, Resource::Disk) => format!("resources: disk_mb={mib}"),
        (WorkflowTool::Snakemake, Resource::Time) => format!("resources: runtime={minutes}"),
        (WorkflowTool::Snakemake, Resource::Cpus) => format!("threads: {amount}"),
        (WorkflowTool::Nextflow, Resource::Memory) => format!("memory '{mib} MB'"),
        (WorkflowTool::Nextflow, Resource::Disk) => format!("disk '{mib} MB'"),
        (WorkflowTool::Nextflow, Resource::Time) => format!("time '{minutes}m'"),
        (WorkflowTool::Nextflow, Resource::Cpus) => format!("cpus {amount}"),
        (WorkflowTool::Parsl, Resource::Memory) => format!("mem_per_node={}", mib.div_ceil(1024)),
        (WorkflowTool::Parsl, Resource::Time) => format!("walltime=\"{clock_time}\""),
        (WorkflowTool::Submitit, Resource::Memory) => format!("mem_gb={}", mib.div_ceil(1024)),
        (WorkflowTool::Submitit, Resource::Time) => format!("timeout_min={minutes}"),
        (WorkflowTool::Submitit, Resource::Cpus) => format!("cpus_per_task={amount}"),
        (WorkflowTool::Dask, Resource::Memory) => format!("memory=\"{mib}MiB\""),
        (WorkflowTool::Dask, Resource::Disk) => format!("disk=\"{mib}MiB\""),
        (WorkflowTool::Dask, Resource::Time) if attempt.is_slurm() => format!("walltime=\"{clock_time}\""),
        _ => return None,
    };
    Some(line)
}
