//! Finds out which job a cgroup belongs to.

use std::collections::HashMap;
use std::io;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gridscope_runtime::text;
use gridscope_schema::series::job_tag;

use super::kernel_files::read_if_present;
use crate::sources::commands;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// The length of a SLUID, such as `sEKNKTV3WPV500`.
const SLUID_BYTES: usize = 14;

/// A job's top-level cgroup, as far as its path identifies it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobCgroup {
    /// The node name in the path, or an empty string if there is none. A path has a node name if one machine hosts
    /// several nodes, or if the scheduler has another name for the machine.
    pub node: String,
    pub id: CgroupId,
}

/// What a job's cgroup is named after.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CgroupId {
    SlurmJob(String),
    /// A SLUID. From 26.05 on, Slurm names the cgroup by this unique id, which its other tools do not print.
    SlurmUnique(String),
    /// An HTCondor slot such as `slot1_3`. The slot's next job gets a cgroup with the same name.
    Slot(String),
}

impl JobCgroup {
    /// Parses the path of a job's top-level cgroup. Returns `None` for any other path.
    pub fn parse(path: &str) -> Option<JobCgroup> {
        let (parent, name) = path.rsplit_once('/')?;
        match parent.split('/').find_map(slurm_node_name) {
            Some(node) => Some(JobCgroup { id: parse_slurm_id(parent, name)?, node: node.into() }),
            None if path.contains("condor") => parse_slot(name),
            None => None,
        }
    }

    /// Returns the job cgroup that is `path` or contains `path`.
    pub fn containing(path: &str) -> Option<JobCgroup> {
        let mut prefix_lengths = path.match_indices('/').map(|(index, _)| index).chain([path.len()]);
        prefix_lengths.find_map(|length| JobCgroup::parse(&path[..length]))
    }
}

/// Returns the node name in the name of Slurm's own cgroup, which may be empty. Returns `None` for any other cgroup.
fn slurm_node_name(component: &str) -> Option<&str> {
    match component {
        "slurm" | "slurmstepd.scope" => Some(""),
        _ => component.strip_suffix("_slurmstepd.scope").or(component.strip_prefix("slurm_")),
    }
}

fn parse_slurm_id(parent: &str, name: &str) -> Option<CgroupId> {
    if let Some(job_id) = name.strip_prefix("job_")
        && is_number(job_id)
    {
        return Some(CgroupId::SlurmJob(job_id.into()));
    }
    let is_sluid = parent.ends_with("slurmstepd.scope") && name.starts_with('s') && name.len() == SLUID_BYTES;
    is_sluid.then(|| CgroupId::SlurmUnique(name.into()))
}

/// Parses the name of an HTCondor slot's cgroup, such as `condor_var_lib_condor_execute_slot1_3@host`.
fn parse_slot(name: &str) -> Option<JobCgroup> {
    let slot_start = name.rfind("_slot")? + 1;
    let full_slot_name = name[slot_start..].trim_end_matches(".slice").trim_end_matches(".scope");
    let (slot, startd_name) = full_slot_name.split_once('@').unwrap_or((full_slot_name, ""));
    if !slot["slot".len()..].split('_').all(is_number) {
        return None;
    }
    let node = startd_name.rsplit('@').next().unwrap_or_default();
    Some(JobCgroup { node: node.into(), id: CgroupId::Slot(slot.into()) })
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// The job that runs in a cgroup.
#[derive(Clone)]
pub struct JobIdentity {
    pub tag: String,
    /// The GPUs that HTCondor has assigned to the job. Empty for a Slurm job.
    pub gpus: Vec<String>,
}

impl JobIdentity {
    fn in_slurm(job_id: &str) -> JobIdentity {
        JobIdentity { tag: job_tag::slurm(job_id), gpus: Vec::new() }
    }
}

/// Finds the id of the Slurm job in a cgroup that is named by a SLUID.
///
/// The id comes from the process title of a step's slurmstepd, `slurmstepd: [JOB.STEP]`. That daemon runs as root, so
/// the job cannot change the title.
fn find_slurm_job_id(root: &Path, cgroup_folder: &Path) -> Option<String> {
    cgroup_folder.read_dir().ok()?.flatten().find_map(|step| {
        let pids = read_if_present(step.path().join("slurm/cgroup.procs")).ok()??;
        pids.lines().find_map(|pid| job_id_in_process_title(root, pid))
    })
}

fn job_id_in_process_title(root: &Path, pid: &str) -> Option<String> {
    let title = read_if_present(root.join("proc").join(pid).join("cmdline")).ok()??;
    let (job_id, _step) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
    job_id.parse::<u32>().is_ok().then(|| job_id.to_owned())
}

type JobsBySlot = HashMap<String, JobIdentity>;

/// Queries a node's startd for the job in each slot. A job's sandbox has the same data, but the job can write there.
fn query_startd(node: &str) -> anyhow::Result<JobsBySlot> {
    let host = if node.is_empty() { gridscope_transport::host_name() } else { node.into() };
    let arguments = ["-direct", &host, "-af:t", "Name", "GlobalJobId", "AssignedGPUs"];
    let table = commands::run("condor_status", &arguments, COMMAND_TIMEOUT, |output| {
        io::read_to_string(text::utf8_reader(output.take(MAX_OUTPUT_BYTES)))
    })??;
    Ok(table.lines().filter_map(parse_slot_row).collect())
}

/// Parses a row of `condor_status` into the slot's name and its job. Returns `None` if the slot has no job.
fn parse_slot_row(row: &str) -> Option<(String, JobIdentity)> {
    let columns: Vec<&str> = row.split('\t').map(str::trim).collect();
    let [full_slot_name, global_job_id, assigned_gpus] = columns[..] else { return None };
    let (schedd_and_id, _submit_time) = global_job_id.rsplit_once('#')?;
    let (schedd, job_id) = schedd_and_id.rsplit_once('#')?;
    let gpus = assigned_gpus
        .split([',', ' '])
        .filter(|gpu| !matches!(*gpu, "" | "undefined"))
        .map(|gpu| gpu.trim_start_matches("CUDA").into())
        .collect();
    let slot = full_slot_name.split('@').next()?;
    Some((slot.to_owned(), JobIdentity { tag: job_tag::htcondor(schedd, job_id), gpus }))
}

/// Identifies the jobs of one sample. Each node's startd is queried at most once.
#[derive(Default)]
pub struct JobResolver {
    slots_by_node: HashMap<String, JobsBySlot>,
}

impl JobResolver {
    /// Returns the job in a cgroup, or `None` if no job can be found.
    pub fn resolve(&mut self, cgroup: &JobCgroup, root: &Path, folder: &Path) -> anyhow::Result<Option<JobIdentity>> {
        match &cgroup.id {
            CgroupId::SlurmJob(job_id) => Ok(Some(JobIdentity::in_slurm(job_id))),
            CgroupId::SlurmUnique(_) => Ok(find_slurm_job_id(root, folder).as_deref().map(JobIdentity::in_slurm)),
            CgroupId::Slot(slot) => {
                if !self.slots_by_node.contains_key(&cgroup.node) {
                    // The entry is created first, so that a failed query is not repeated for the node's other slots.
                    let slots = self.slots_by_node.entry(cgroup.node.clone()).or_default();
                    *slots = query_startd(&cgroup.node)?;
                }
                Ok(self.slots_by_node[&cgroup.node].get(slot).cloned())
            }
        }
    }
}
