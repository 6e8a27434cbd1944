//! The commands that release or resubmit the jobs that stay held or failed until someone acts.

use std::path::Path;

use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::{Audience, Blame, Fix};
use gridscope_schema::facts::{TaskKind, WorkflowTool};

use super::MAX_IDS_PER_COMMAND;
use super::plan::Plan;
use super::quoting::{is_safe_to_paste, shell_word};
use crate::cause::{Remedy, RemedyKind};
use crate::finding::FindingKind;
use crate::script::{HTCONDOR_FUNCTION, SLURM_FUNCTION};
use crate::sizing::Occasion;

/// Commands, and the end of the sentence that introduces them.
struct Commands {
    action: String,
    lines: Vec<String>,
    /// Whether the lines call a function of the script.
    needs_script: bool,
    /// Whether the lines make the larger request and avoid the failing places. Otherwise the owner has to edit a file.
    applies_changes: bool,
}

impl Commands {
    fn new(action: &str, lines: Vec<String>) -> Commands {
        Commands { action: action.into(), lines, needs_script: false, applies_changes: true }
    }
}

pub(super) fn remedy(plan: &Plan) -> Option<Remedy> {
    let example = &plan.cause.example;
    let ids = plan.stuck_ids();
    let is_held = example.kind == FindingKind::Hold;
    if ids.is_empty() || (plan.cause.verdict.is_none() && !is_held) {
        return None;
    }
    let has_increase = plan.accepted_increase(Occasion::Resubmission).is_some();
    if example.exceeded_resource.is_some() && !has_increase {
        // The jobs would only run into the same limit again.
        return None;
    }
    let preparation = preparation(plan);
    if example.blame == Blame::Code && !is_held && preparation.is_empty() {
        // The jobs would only fail again, and a fixed program is a new submission.
        return None;
    }

    let mut commands = if is_held { release(plan, &ids)? } else { resubmit(plan, &ids)? };
    let is_transient = match example.blame {
        Blame::Site | Blame::Node => true,
        Blame::Scheduler => !is_held,
        Blame::Unknown => !plan.exclusions.is_empty(),
        Blame::Code | Blame::Input | Blame::Request => false,
    };
    let (opening, kind) = if !example.is_fault {
        ("When they should go on, ", RemedyKind::LaterCommands)
    } else if !commands.applies_changes && (has_increase || !plan.exclusions.is_empty()) {
        ("After that change, ", RemedyKind::LaterCommands)
    } else if plan.cause.attempt.description.workflow.is_some() && !is_held {
        (if is_transient { "To try again, " } else { "Once that is fixed, " }, RemedyKind::LaterCommands)
    } else if has_increase {
        ("With the larger request, ", RemedyKind::Commands)
    } else if !preparation.is_empty() {
        ("Fix that, and ", RemedyKind::Commands)
    } else if is_transient {
        ("To try again, ", RemedyKind::Commands)
    } else if example.blame == Blame::Unknown {
        ("To try again, ", RemedyKind::LaterCommands)
    } else {
        ("Once that is fixed, ", RemedyKind::LaterCommands)
    };
    commands.lines.splice(0..0, preparation);
    let mut remedy = Remedy::new(kind, format!("{opening}{}:", commands.action), commands.lines);
    if commands.needs_script {
        let line = match kind {
            RemedyKind::Commands => format!("gridscope why {} --script > fix.sh && sh fix.sh", plan.task.id),
            _ => format!("gridscope why {} --script > fix.sh    # uncomment its commands, and run it", plan.task.id),
        };
        remedy.script_commands = Some(std::mem::replace(&mut remedy.lines, vec![line]));
    }
    Some(remedy)
}

/// Returns the commands that remove the cause before the jobs run again.
fn preparation(plan: &Plan) -> Vec<String> {
    let cause = plan.cause;
    match cause.example.fix {
        Some(Fix::CreateFolders) if cause.example.blame == Blame::Code => {
            let folders: Vec<String> = cause.output_folders.iter().filter_map(|folder| shell_word(folder)).collect();
            folders.chunks(MAX_IDS_PER_COMMAND).map(|folders| format!("mkdir -p {}", folders.join(" "))).collect()
        }
        Some(Fix::MakeExecutable) => {
            let program = cause.attempt.description.program.as_deref().filter(|path| path.starts_with('/'));
            program.and_then(shell_word).map(|program| format!("chmod u+x {program}")).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

fn release(plan: &Plan, ids: &[&str]) -> Option<Commands> {
    let mut lines = Vec::new();
    match plan.request.audience {
        Audience::Slurm if plan.cause.attempt.keyword.as_deref() == Some("JobHeldAdmin") => return None,
        Audience::Slurm => {
            lines.extend(ids.chunks(MAX_IDS_PER_COMMAND).map(|batch| format!("scontrol release {}", batch.join(","))));
        }
        // HTCondor releases a job by itself once its input has been spooled.
        Audience::HtCondor if plan.cause.example.code == Some(16) => return None,
        Audience::HtCondor => {
            let edit = plan.increased_attribute();
            if plan.cause.example.exceeded_resource.is_some() && edit.is_none() {
                return None;
            }
            for batch in ids.chunks(MAX_IDS_PER_COMMAND) {
                let ids = batch.join(" ");
                lines.extend(edit.as_ref().map(|edit| format!("condor_qedit {ids} {edit}")));
                lines.push(format!("condor_release {ids}"));
            }
        }
        Audience::Crab | Audience::CrabAutomatic | Audience::WmAgent => return None,
    }
    Some(Commands::new("release the held jobs", lines))
}

fn resubmit(plan: &Plan, ids: &[&str]) -> Option<Commands> {
    let description = &plan.cause.attempt.description;
    if let Some(workflow) = &description.workflow {
        return rerun_workflow(workflow.tool);
    }
    match plan.request.audience {
        Audience::Crab | Audience::CrabAutomatic => resubmit_in_crab(plan, ids),
        Audience::HtCondor if description.task_kind == TaskKind::Dag => rescue_dag(plan),
        Audience::HtCondor => resubmit_in_htcondor(plan, ids),
        Audience::Slurm => resubmit_in_slurm(plan, ids),
        Audience::WmAgent => None,
    }
}

/// Only the owner knows the command line with which a workflow was started.
fn rerun_workflow(tool: WorkflowTool) -> Option<Commands> {
    let (action, line) = match tool {
        WorkflowTool::Snakemake => (
            "run your Snakemake command again, which redoes only what is missing",
            "snakemake --rerun-incomplete YOUR_OPTIONS",
        ),
        WorkflowTool::Nextflow => ("resume the pipeline", "nextflow run YOUR_PIPELINE -resume"),
        WorkflowTool::Parsl | WorkflowTool::Submitit | WorkflowTool::Dask => return None,
    };
    Some(Commands { applies_changes: false, ..Commands::new(action, vec![line.into()]) })
}

fn rescue_dag(plan: &Plan) -> Option<Commands> {
    let file = Path::new(plan.task.failed_dag_file.as_ref()?);
    let folder = shell_word(file.parent()?.to_str().filter(|folder| folder.starts_with('/'))?)?;
    let name = shell_word(&format!("./{}", file.file_name()?.to_str()?))?;
    let line = format!("(cd {folder} && condor_submit_dag {name})");
    Some(Commands {
        applies_changes: false,
        ..Commands::new("submit the DAG again, which reruns only its failed nodes", vec![line])
    })
}

fn resubmit_in_crab(plan: &Plan, ids: &[&str]) -> Option<Commands> {
    let task_name = &plan.cause.attempt.description.task;
    if !is_safe_to_paste(task_name) {
        return None;
    }
    let mut command = format!("crab resubmit --task={task_name}");
    let mut jobs = "all failed jobs";
    if ids.len() <= MAX_IDS_PER_COMMAND {
        command += &format!(" --jobids={}", ids.join(","));
        jobs = "these jobs";
    }
    let mut note = "";
    if !plan.exclusions.sites.is_empty() {
        command += &format!(" --siteblacklist={}", plan.exclusions.sites.join(","));
        note = ". The list replaces the task's own blacklist";
    }
    match plan.accepted_increase(Occasion::Resubmission) {
        Some((Resource::Memory, bytes)) => command += &format!(" --maxmemory={}", bytes >> 20),
        Some((Resource::Time, seconds)) => command += &format!(" --maxjobruntime={}", seconds / 60),
        _ => {}
    }
    Some(Commands::new(&format!("resubmit {jobs}{note}"), vec![command]))
}

fn resubmit_in_htcondor(plan: &Plan, ids: &[&str]) -> Option<Commands> {
    let mut command = HTCONDOR_FUNCTION.to_owned();
    if plan.cause.example.exceeded_resource.is_some() {
        command += &format!(" --set '{}'", plan.increased_attribute()?.replace('=', " = "));
    }
    if let Some(clause) = plan.exclusions.htcondor_clause() {
        command += &format!(" --require '{clause}'");
    }
    let lines = ids.chunks(MAX_IDS_PER_COMMAND).map(|batch| format!("{command} {}", batch.join(" ")));
    Some(Commands { needs_script: true, ..Commands::new("submit these jobs again", lines.collect()) })
}

fn resubmit_in_slurm(plan: &Plan, ids: &[&str]) -> Option<Commands> {
    let mut options = String::new();
    if let Some((resource, amount)) = plan.accepted_increase(Occasion::Resubmission) {
        options += &format!(" {}", plan.request.slurm_option(resource, amount)?);
    }
    if !plan.exclusions.hosts.is_empty() {
        options += &format!(" --exclude={}", plan.exclusions.hosts.join(","));
    }
    let lines =
        ids.chunks(MAX_IDS_PER_COMMAND).map(|batch| format!("{SLURM_FUNCTION}{options} -- {}", batch.join(" ")));
    Some(Commands { needs_script: true, ..Commands::new("submit these jobs again", lines.collect()) })
}
