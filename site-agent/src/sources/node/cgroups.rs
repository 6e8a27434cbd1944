//! What each job uses, from its cgroups of either version. A job's own folder counts its steps too.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gridscope_runtime::format::counted;
use gridscope_schema::series::{EventKind, Holding, Part, TimeSeriesKey};
use procfs::process::MountInfo;

use super::kernel_log;
use super::owners::{Group, Lookup, Name, Owner, group_at};
use super::probe::{Findings, Probe, Readings, member, read};

const DEEPEST: usize = 10;
const MAX_FOLDERS: usize = 20_000;
/// Version 1 writes about 2^63 for no limit.
const NO_LIMIT: u64 = 1 << 60;

/// Those of version 1 first: beside them, version 2 has next to no controllers.
fn hierarchies(root: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let text = read(root.join("proc/self/mountinfo"))?.unwrap_or_default();
    let mut mounts: Vec<MountInfo> = text
        .lines()
        .filter(|line| line.contains(" - cgroup"))
        .filter_map(|line| MountInfo::from_line(line).ok())
        .collect();
    let has_figures = |mount: &MountInfo| {
        ["memory", "cpuacct", "cpuset", "blkio"].iter().any(|name| mount.super_options.contains_key(*name))
    };
    mounts.retain(|mount| mount.fs_type == "cgroup2" || has_figures(mount));
    mounts.sort_by_key(|mount| mount.fs_type == "cgroup2");
    Ok(mounts
        .iter()
        .map(|mount| root.join(mount.mount_point.strip_prefix("/").unwrap_or(&mount.mount_point)))
        .collect())
}

/// Each job's folder in each hierarchy.
fn find_jobs(root: &Path, found: &mut Findings) -> anyhow::Result<BTreeMap<Group, Vec<PathBuf>>> {
    let mut jobs: BTreeMap<Group, Vec<PathBuf>> = BTreeMap::new();
    for top in hierarchies(root)? {
        let (mut due, mut seen) = (vec![(String::new(), 0)], 0);
        while let Some((path, depth)) = due.pop() {
            if seen >= MAX_FOLDERS {
                found.note(format!(
                    "the search for jobs stopped at {MAX_FOLDERS} cgroups, with {} unread",
                    due.len() + 1
                ));
                break;
            }
            let folders = top.join(path.trim_start_matches('/')).read_dir().into_iter().flatten().flatten();
            // People can make any folder in their own slice.
            for entry in folders
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && entry.file_name() != "user.slice")
            {
                let below = format!("{path}/{}", entry.file_name().to_string_lossy());
                match group_at(&below) {
                    Some(group) => jobs.entry(group).or_default().push(entry.path()),
                    None => due.extend((depth < DEEPEST).then_some((below, depth + 1))),
                }
                seen += 1;
            }
        }
    }
    Ok(jobs)
}

/// A job can end between any two reads, so a file that cannot be read is only absent.
struct Files<'a>(&'a [PathBuf]);

impl Files<'_> {
    fn text(&self, name: &str) -> Option<String> {
        self.0.iter().find_map(|folder| std::fs::read_to_string(folder.join(name)).ok())
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.trim().parse().ok()
    }

    fn member(&self, file: &str, names: &[&str]) -> Option<u64> {
        let text = self.text(file)?;
        names.iter().find_map(|name| member(&text, name))
    }

    /// A volume's bytes are counted again on the disks under it.
    fn disk_bytes(&self, root: &Path) -> Option<[u64; 2]> {
        let text = self.text("blkio.throttle.io_service_bytes_recursive").or_else(|| self.text("io.stat"))?;
        let is_stacked = |device: &str| {
            root.join("sys/dev/block")
                .join(device)
                .join("slaves")
                .read_dir()
                .is_ok_and(|mut list| list.next().is_some())
        };
        let of_disks: Vec<&str> =
            text.lines().filter(|line| line.split(' ').next().is_some_and(|device| !is_stacked(device))).collect();
        let sum = |marks: [&str; 2]| {
            let count = |line: &&str| {
                marks.iter().find_map(|mark| line.split_once(mark)?.1.split(' ').next()?.parse::<u64>().ok())
            };
            of_disks.iter().filter_map(count).fold(0, u64::saturating_add)
        };
        Some([sum([" Read ", " rbytes="]), sum([" Write ", " wbytes="])])
    }
}

/// Returns how many of its processes have been killed for memory.
fn measure(files: &Files, owner: &Owner, root: &Path, readings: &mut Readings) -> u64 {
    let key = |metric| TimeSeriesKey::new(metric, Part::Job, &owner.tag);
    let nanos = files.number("cpuacct.usage").or_else(|| files.member("cpu.stat", &["usage_usec"])?.checked_mul(1000));
    nanos.and_then(|nanos| readings.rate(key("job_cpus"), nanos, 1e-9));
    if let Some(bytes) = files.member("memory.stat", &["total_rss", "anon"]) {
        let limit = files
            .number("memory.limit_in_bytes")
            .or_else(|| files.number("memory.max"))
            .filter(|limit| *limit < NO_LIMIT);
        readings.level(key("job_memory"), Some(bytes as f64)).limit = limit.map(|bytes| bytes as f64);
    }
    for (metric, bytes) in ["job_read", "job_write"].into_iter().zip(files.disk_bytes(root).into_iter().flatten()) {
        readings.rate(key(metric), bytes, 1.0);
    }
    let cores =
        files.text("cpuset.cpus.effective").or_else(|| files.text("cpuset.cpus")).map(|list| list.trim().to_owned());
    let holding =
        Holding { job: owner.tag.clone(), cores: cores.filter(|list| !list.is_empty()), gpus: owner.gpus.clone() };
    let at = readings.at;
    readings.chunk().holdings.push((holding, at));

    // Version 1 counts a kill only in the very folder of the process.
    let in_tasks = || {
        let top = files.0.iter().find(|folder| folder.join("memory.oom_control").exists())?;
        let folders =
            walkdir::WalkDir::new(top).max_depth(3).into_iter().flatten().filter(|entry| entry.file_type().is_dir());
        folders
            .filter_map(|entry| Files(&[entry.into_path()]).member("memory.oom_control", &["oom_kill"]))
            .reduce(u64::saturating_add)
    };
    let kills = files.member("memory.events", &["oom_kill"]).or_else(in_tasks);
    kills.inspect(|kills| _ = readings.level(key("job_oom_kills"), Some(*kills as f64))).unwrap_or(0)
}

pub fn probe(root: PathBuf, is_log_wanted: bool) -> Probe {
    // A folder that is made anew, as for a requeue or a slot's next job, has another inode.
    let mut known: HashMap<(Group, u64), (Owner, u64)> = HashMap::new();
    Box::new(move |readings| {
        let (mut before, mut lookup, mut failure) = (std::mem::take(&mut known), Lookup::default(), None);
        let mut unnamed = 0;
        for (group, folders) in find_jobs(&root, &mut readings.found)? {
            let Ok(inode) = folders[0].metadata().map(|folder| folder.ino()) else { continue };
            let name = (group, inode);
            let mut look_up =
                || lookup.owner(&name.0, &root, &folders[0]).map_err(|error| failure = Some(error)).ok()?;
            let Some((owner, known_kills)) = before.remove(&name).or_else(|| Some((look_up()?, 0))) else {
                // A slot's cgroup can outlast its job.
                unnamed += u64::from(matches!(name.0.name, Name::SlurmUnique(_)));
                continue;
            };
            (readings.host, readings.lifetime) = (name.0.node.clone(), inode);
            let kills = measure(&Files(&folders), &owner, &root, readings);
            // The kernel's log has the very second and the process, but names the job only where its folder does.
            let is_logged =
                || matches!(name.0.name, Name::SlurmJob(_)) && is_log_wanted && kernel_log::is_readable(&root);
            if kills > known_kills && !is_logged() {
                let text = format!("the kernel killed {} of the job for memory", counted(kills - known_kills, "task"));
                readings.event(readings.at, EventKind::OutOfMemory, Some(owner.tag.clone()), &text);
            }
            known.insert(name, (owner, kills));
        }
        if unnamed > 0 {
            readings.found.note(format!("left out {} whose id no slurmstepd shows", counted(unnamed, "job")));
        }
        failure.map_or(Ok(()), |error| Err(error.context("cannot tell which job a slot has")))
    })
}
