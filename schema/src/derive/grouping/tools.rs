//! Recognises the jobs of workflow tools by their names and paths.
//!
//! Every Slurm source has a job's name and working folder, but only some have its script, output files or comment. A
//! Slurm job's task therefore depends only on the name and the working folder, wherever those tell the tool.

use crate::facts::{Description, Role, TaskKind, Workflow, WorkflowTool};
use crate::ids::digest;

const UUID_LENGTH: usize = 36;
const DASK_JOB_NAME: &str = "dask-worker";

/// The run of a workflow tool that a job belongs to.
pub struct Run {
    pub workflow: Workflow,
    /// What tells the run from the owner's other runs of the same tool. `None` if the job's name does that.
    pub key: Option<String>,
    pub task_name: String,
}

impl Run {
    /// Returns the run that consists of all the tool's jobs in a folder.
    fn in_folder(tool: WorkflowTool, folder: &str) -> Run {
        let workflow = Workflow { tool, run: None, step: None, unit: None };
        Run { workflow, key: Some(folder.into()), task_name: name_after_folder(tool, folder) }
    }

    /// Returns the run that consists of all jobs with one name.
    fn named(tool: WorkflowTool, name: &str) -> Run {
        Run { workflow: Workflow { tool, run: None, step: None, unit: None }, key: None, task_name: name.into() }
    }

    fn with_step(mut self, step: Option<&str>) -> Run {
        self.workflow.step = step.map(Into::into);
        self
    }

    /// Returns a hash that all jobs of the run share.
    pub fn hash(&self) -> u64 {
        self.workflow.run.unwrap_or_else(|| digest(&[self.key.as_ref().unwrap_or(&self.task_name)]))
    }
}

/// Returns the job's place in a run of a workflow tool, with the run's hash.
///
/// An agent calls this before it withholds the names and paths by which the gateway would recognise the run.
pub fn recognise_workflow(description: &Description) -> Option<Workflow> {
    let run = recognise_run(description)?;
    Some(Workflow { run: Some(run.hash()), ..run.workflow })
}

pub fn recognise_run(description: &Description) -> Option<Run> {
    let may_be_in_run = matches!(description.task_kind, TaskKind::Slurm | TaskKind::Cluster | TaskKind::Batch);
    if !may_be_in_run || description.role != Role::Work {
        return None;
    }
    let job = Clues { description };
    let Some(reported) = &description.workflow else {
        let run = job.snakemake().or_else(|| job.nextflow()).or_else(|| job.parsl());
        return run.or_else(|| job.dask()).or_else(|| job.submitit());
    };
    let recognised = match reported.tool {
        WorkflowTool::Snakemake => job.snakemake(),
        WorkflowTool::Nextflow => job.nextflow(),
        WorkflowTool::Parsl => job.parsl(),
        WorkflowTool::Dask => job.dask(),
        WorkflowTool::Submitit => job.submitit(),
    };
    let mut run = recognised.unwrap_or_else(|| Run::in_folder(reported.tool, job.folder()));
    run.workflow.run = reported.run;
    run.workflow.step = reported.step.clone().or(run.workflow.step);
    run.workflow.unit = reported.unit.or(run.workflow.unit);
    Some(run)
}

/// The names and paths by which a workflow tool's job is recognised.
struct Clues<'a> {
    description: &'a Description,
}

impl Clues<'_> {
    fn is_slurm(&self) -> bool {
        self.description.task_kind == TaskKind::Slurm
    }

    /// Returns the Slurm job's name, or the HTCondor job's batch name.
    fn name(&self) -> &str {
        match self.description.task_kind {
            TaskKind::Batch => &self.description.task,
            _ => self.description.name.as_deref().unwrap_or_default(),
        }
    }

    fn folder(&self) -> &str {
        self.description.working_folder.as_deref().unwrap_or_default().trim_end_matches('/')
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        let logs = self.description.logs.iter().map(|log| log.location.as_str());
        self.description.program.as_deref().into_iter().chain(logs)
    }

    /// Splits the first of the job's paths that contains `marker`.
    fn split_path(&self, marker: &str) -> Option<(&str, &str)> {
        self.paths().find_map(|path| path.split_once(marker))
    }

    fn is_reported_as(&self, tool: WorkflowTool) -> bool {
        self.description.workflow.as_ref().is_some_and(|workflow| workflow.tool == tool)
    }

    fn snakemake(&self) -> Option<Run> {
        if self.is_slurm() {
            self.snakemake_generic_executor().or_else(|| self.snakemake_slurm_executor())
        } else {
            self.snakemake_generic_executor().or_else(|| self.snakemake_htcondor_executor())
        }
    }

    /// The Slurm executor names every job after the run's UUID, and keeps each rule's logs in a folder `rule_NAME`.
    fn snakemake_slurm_executor(&self) -> Option<Run> {
        let tool = WorkflowTool::Snakemake;
        let name = self.name();
        let in_log_folder = self.split_path("/rule_").or_else(|| self.split_path("/slurm_logs/group_"));
        let step = in_log_folder.and_then(|(_, rest)| rest.split_once('/')).map(|(step, _)| step);
        let is_recognised = self.is_reported_as(tool) || (is_snakemake_run_name(name) && step.is_some());
        (is_recognised && !name.is_empty()).then(|| Run::named(tool, name).with_step(step))
    }

    /// The generic executor submits the script `.snakemake/tmp.RANDOM/snakejob.RULE.NUMBER.sh`, and a retry has the same
    /// script. The job may have any name.
    fn snakemake_generic_executor(&self) -> Option<Run> {
        let script = self.description.program.as_deref().filter(|path| path.contains("/.snakemake/tmp."));
        let script_name = script.and_then(|path| path.rsplit('/').next());
        let rule = script_name.and_then(rule_of_job_script).or_else(|| rule_of_job_script(self.name()));
        if script.is_none() && rule.is_none() {
            return None;
        }
        let mut run = Run::in_folder(WorkflowTool::Snakemake, self.folder()).with_step(rule);
        run.workflow.unit = script.map(|path| digest(&[path]));
        Some(run)
    }

    /// The HTCondor executor gives each job the batch name `RULE-NUMBER`, and by default logs in `.snakemake/htcondor`.
    fn snakemake_htcondor_executor(&self) -> Option<Run> {
        let tool = WorkflowTool::Snakemake;
        if !self.is_reported_as(tool) && self.split_path("/.snakemake/htcondor/").is_none() {
            return None;
        }
        let batch_name = Some(self.name()).filter(|_| self.description.task_kind == TaskKind::Batch);
        let rule = batch_name.and_then(|name| name.rsplit_once('-')).filter(|(_, number)| is_number(number));
        Some(Run::in_folder(tool, self.folder()).with_step(rule.map(|(rule, _)| rule)))
    }

    /// Nextflow runs each job in a folder such as `work/3f/a81c...`. On Slurm the job's default name is `nf-PROCESS` or
    /// `nf-PROCESS_(TAG)`. A resumed run has the same `work` folder.
    fn nextflow(&self) -> Option<Run> {
        let tool = WorkflowTool::Nextflow;
        let label = self.name().strip_prefix("nf-");
        let folder_of_files = self.split_path("/.command.").map(|(folder, _)| folder);
        let work_folder = nextflow_work_folder(self.folder()).or_else(|| nextflow_work_folder(folder_of_files?));
        let has_tag = label.is_some_and(|label| label.contains("_(") && label.ends_with(')'));
        if work_folder.is_none() && !has_tag {
            return None;
        }
        let process = label.and_then(|label| label.split("_(").next());
        let mut run = Run::in_folder(tool, work_folder.unwrap_or_default()).with_step(process);
        if let Some(work_folder) = work_folder {
            run.task_name = name_after_folder(tool, work_folder.strip_suffix("/work").unwrap_or(work_folder));
            run.workflow.unit = label.map(|label| digest(&[label]));
        }
        Some(run)
    }

    /// Parsl names a block of workers `parsl.EXECUTOR.block-N.TIME`. On HTCondor only the job's files have that name,
    /// with a second `parsl.` before it, in `runinfo/NUMBER/submit_scripts`.
    fn parsl(&self) -> Option<Run> {
        let tool = WorkflowTool::Parsl;
        let (label, run_folder) = if self.is_slurm() {
            (self.name().strip_prefix("parsl.")?, self.folder())
        } else {
            let (run_folder, file) = self.split_path("/submit_scripts/parsl.")?;
            (file.strip_prefix("parsl.").unwrap_or(file), run_folder)
        };
        let (executor, after_block) = label.split_once(".block-")?;
        if !after_block.split('.').nth(1).is_some_and(is_number) {
            return None;
        }
        let mut run = Run::in_folder(tool, run_folder).with_step(Some(executor));
        if let Some((folder, number)) = run_folder.rsplit_once("/runinfo/") {
            run.task_name = format!("{}/{number}", name_after_folder(tool, folder));
        }
        Some(run)
    }

    /// On Slurm, only the default name shows a dask-jobqueue worker. On HTCondor the agent recognises the worker.
    fn dask(&self) -> Option<Run> {
        let tool = WorkflowTool::Dask;
        let is_recognised = self.is_reported_as(tool) || (self.is_slurm() && self.name() == DASK_JOB_NAME);
        is_recognised.then(|| Run { task_name: DASK_JOB_NAME.into(), ..Run::in_folder(tool, self.folder()) })
    }

    /// submitit's default job name is `submitit`. It submits `.submission_file_UUID.sh`, which logs to `ID_0_log.out`.
    fn submitit(&self) -> Option<Run> {
        let tool = WorkflowTool::Submitit;
        let name = Some(self.name()).filter(|name| self.is_slurm() && !name.is_empty())?;
        if name == "submitit" {
            return Some(Run::in_folder(tool, self.folder()));
        }
        let has_own_files =
            self.paths().any(|path| path.contains("/.submission_file_") || path.ends_with("_0_log.out"));
        (has_own_files || self.is_reported_as(tool)).then(|| Run::named(tool, name))
    }
}

/// Whether a Slurm job's name is a UUID, with or without a prefix, as Snakemake's Slurm executor names its jobs.
pub fn is_snakemake_run_name(name: &str) -> bool {
    let Some(end) = name.len().checked_sub(UUID_LENGTH).and_then(|start| name.get(start..)) else { return false };
    let lengths = [8, 4, 4, 4, 12];
    end.split('-').count() == lengths.len()
        && end.split('-').zip(lengths).all(|(part, length)| is_hexadecimal(part, length))
}

/// Returns the rule in `snakejob.RULE.NUMBER.sh`. A group of jobs has a UUID in place of the number.
fn rule_of_job_script(name: &str) -> Option<&str> {
    let (rule, _number) = name.strip_prefix("snakejob.")?.strip_suffix(".sh")?.rsplit_once('.')?;
    Some(rule)
}

/// Returns a name such as `nextflow:rnaseq`, from the last part of a folder's path.
fn name_after_folder(tool: WorkflowTool, folder: &str) -> String {
    let tool: &str = tool.into();
    match folder.rsplit('/').find(|part| !part.is_empty()) {
        Some(last_part) => format!("{tool}:{last_part}"),
        None => tool.into(),
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_hexadecimal(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns the folder above a Nextflow job's folder, whose last two parts are a hash of 2 and 30 digits.
fn nextflow_work_folder(job_folder: &str) -> Option<&str> {
    let (parent, hash_end) = job_folder.rsplit_once('/')?;
    let (work_folder, hash_start) = parent.rsplit_once('/')?;
    (is_hexadecimal(hash_start, 2) && is_hexadecimal(hash_end, 30)).then_some(work_folder)
}
