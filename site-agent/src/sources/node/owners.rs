//! Which job a cgroup belongs to.

use std::collections::HashMap;
use std::io;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gridscope_schema::series::tag;

use super::probe::read;
use crate::sources::commands;

/// What a cgroup's path says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    /// Where one machine stands for several nodes, or the scheduler has another name for it. Otherwise empty.
    pub node: String,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    SlurmJob(String),
    /// From 26.05 on, Slurm names the folder by an id that its other tools do not print.
    SlurmUnique(String),
    /// Such as `slot1_3`, which the next job takes over.
    Slot(String),
}

/// The job's group, if it is the last part of `path`.
pub fn group_at(path: &str) -> Option<Group> {
    let (above, last) = path.rsplit_once('/')?;
    let slurm_node = above.split('/').find_map(|part| match part {
        "slurm" | "slurmstepd.scope" => Some(""),
        _ => part.strip_suffix("_slurmstepd.scope").or(part.strip_prefix("slurm_")),
    });
    let is_number = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(node) = slurm_node.map(String::from) {
        let is_unique = above.ends_with("slurmstepd.scope") && last.starts_with('s') && last.len() == 14;
        let name = last.strip_prefix("job_").filter(is_number).map(|id| Name::SlurmJob(id.into()));
        return name.or_else(|| is_unique.then(|| Name::SlurmUnique(last.into()))).map(|name| Group { node, name });
    }
    let slot = last[last.rfind("_slot")? + 1..].trim_end_matches(".slice").trim_end_matches(".scope");
    let (slot, node) = slot.split_once('@').unwrap_or((slot, ""));
    let is_slot = path.contains("condor") && slot["slot".len()..].split('_').all(|part| is_number(&part));
    is_slot.then(|| Group { node: node.rsplit('@').next().unwrap_or_default().into(), name: Name::Slot(slot.into()) })
}

/// The job's group that `path` lies in.
pub fn group_around(path: &str) -> Option<Group> {
    path.match_indices('/').map(|(at, _)| at).chain([path.len()]).find_map(|end| group_at(&path[..end]))
}

#[derive(Clone)]
pub struct Owner {
    pub tag: String,
    pub gpus: Vec<String>,
}

/// A step's daemon runs as root, and has `[JOB.STEP]` in its title.
fn slurm_id(root: &Path, folder: &Path) -> Option<String> {
    let lists =
        folder.read_dir().ok()?.flatten().filter_map(|step| read(step.path().join("slurm/cgroup.procs")).ok()?);
    let id = |process: &str| {
        let title = read(root.join("proc").join(process).join("cmdline")).ok()??;
        Some(title.strip_prefix("slurmstepd: [")?.split_once('.')?.0.to_owned()).filter(|id| id.parse::<u32>().is_ok())
    };
    lists.into_iter().find_map(|list| list.lines().find_map(id))
}

/// From the startd itself. The sandbox has the same, but a job can write there.
fn slots(node: &str) -> anyhow::Result<HashMap<String, Owner>> {
    let host = if node.is_empty() { gridscope_transport::host_name() } else { node.into() };
    let arguments = ["-direct", &host, "-af:t", "Name", "GlobalJobId", "AssignedGPUs"];
    let text = commands::run("condor_status", &arguments, Duration::from_secs(20), |output| {
        io::read_to_string(output.take(1 << 20))
    })??;
    let slot = |line: &str| {
        let [name, job, gpus] = line.split('\t').map(str::trim).collect::<Vec<_>>()[..] else { return None };
        let (schedd, id) = job.rsplit_once('#')?.0.rsplit_once('#')?;
        let gpus = gpus
            .split([',', ' '])
            .filter(|gpu| !["", "undefined"].contains(gpu))
            .map(|gpu| gpu.trim_start_matches("CUDA").into());
        Some((name.split('@').next()?.to_owned(), Owner { tag: tag::htcondor(schedd, id), gpus: gpus.collect() }))
    };
    Ok(text.lines().filter_map(slot).collect())
}

/// Asks the startd at most once for each sample.
#[derive(Default)]
pub struct Lookup(HashMap<String, HashMap<String, Owner>>);

impl Lookup {
    pub fn owner(&mut self, group: &Group, root: &Path, folder: &Path) -> anyhow::Result<Option<Owner>> {
        let in_slurm = |id: &str| Owner { tag: tag::slurm(id), gpus: Vec::new() };
        Ok(match &group.name {
            Name::SlurmJob(id) => Some(in_slurm(id)),
            Name::SlurmUnique(_) => slurm_id(root, folder).as_deref().map(in_slurm),
            Name::Slot(slot) => {
                if !self.0.contains_key(&group.node) {
                    self.0.insert(group.node.clone(), HashMap::new());
                    self.0.insert(group.node.clone(), slots(&group.node)?);
                }
                self.0[&group.node].get(slot).cloned()
            }
        })
    }
}
