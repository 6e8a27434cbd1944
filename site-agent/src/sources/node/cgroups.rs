//! Measures each job's use of CPU, memory and disks, from cgroups v1 or v2. A job's cgroup includes its steps.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gridscope_runtime::format::counted;
use gridscope_runtime::text;
use gridscope_schema::series::{EventKind, JobAssignment, PROCESS_PREFIX, Part, TimeSeriesKey};
use procfs::process::MountInfo;

use super::job_identity::{CgroupId, JobCgroup, JobIdentity, JobResolver};
use super::kernel_files::{number_for_key, read_if_present};
use super::kernel_log;
use super::probe::{Probe, ProbeOutput, Recorder};
use super::processes::JobProcesses;

// The limits of the search for jobs, in each hierarchy.
const MAX_SEARCH_DEPTH: usize = 10;
const MAX_SEARCHED_FOLDERS: usize = 20_000;
/// The value from which a memory limit means "unlimited". cgroups v1 writes about 2^63 for no limit.
const UNLIMITED_BYTES: u64 = 1 << 60;
/// The cgroups v1 controllers whose files are read.
const V1_CONTROLLERS: [&str; 4] = ["memory", "cpuacct", "cpuset", "blkio"];

/// Returns the mount points of the cgroup hierarchies.
///
/// The v1 hierarchies come first: on a host that has both versions, v2 has almost no controllers.
fn hierarchies(root: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mount_table = read_if_present(root.join("proc/self/mountinfo"))?.unwrap_or_default();
    let is_v2 = |mount: &MountInfo| mount.fs_type == "cgroup2";
    let has_v1_controller =
        |mount: &MountInfo| V1_CONTROLLERS.iter().any(|name| mount.super_options.contains_key(*name));
    let mut mounts: Vec<MountInfo> = mount_table
        .lines()
        .filter(|line| line.contains(" - cgroup"))
        .filter_map(|line| MountInfo::from_line(line).ok())
        .filter(|mount| is_v2(mount) || has_v1_controller(mount))
        .collect();
    mounts.sort_by_key(is_v2);
    let below_root = |mount: &MountInfo| root.join(mount.mount_point.strip_prefix("/").unwrap_or(&mount.mount_point));
    Ok(mounts.iter().map(below_root).collect())
}

/// Each job's cgroup, with its folder in each hierarchy.
type JobFolders = BTreeMap<JobCgroup, Vec<PathBuf>>;

fn find_jobs(root: &Path, output: &mut ProbeOutput) -> anyhow::Result<JobFolders> {
    let mut jobs = JobFolders::new();
    for hierarchy in hierarchies(root)? {
        search_hierarchy(&hierarchy, &mut jobs, output);
    }
    Ok(jobs)
}

fn search_hierarchy(hierarchy: &Path, jobs: &mut JobFolders, output: &mut ProbeOutput) {
    // The cgroups that are still to be listed, each as its path within the hierarchy and its depth.
    let mut pending = vec![(String::new(), 0)];
    let mut folder_count = 0;
    while let Some((path, depth)) = pending.pop() {
        if folder_count >= MAX_SEARCHED_FOLDERS {
            let unread_count = pending.len() + 1;
            output.add_note(format!(
                "the search for jobs stopped at {MAX_SEARCHED_FOLDERS} cgroups, with {unread_count} unread"
            ));
            return;
        }
        let Ok(entries) = hierarchy.join(path.trim_start_matches('/')).read_dir() else { continue };
        for entry in entries.flatten() {
            let is_folder = entry.file_type().is_ok_and(|file_type| file_type.is_dir());
            // Users can create cgroups with any name in their own slice, and could imitate a job there.
            if !is_folder || entry.file_name() == "user.slice" {
                continue;
            }
            folder_count += 1;
            let child_path = format!("{path}/{}", entry.file_name().to_string_lossy());
            if let Some(cgroup) = JobCgroup::parse(&child_path) {
                jobs.entry(cgroup).or_default().push(entry.path());
            } else if depth < MAX_SEARCH_DEPTH {
                pending.push((child_path, depth + 1));
            }
        }
    }
}

/// Reads a cgroup's files, each from the first of its folders that has the file.
///
/// A job can end between any two reads, so a file that cannot be read counts as absent. Where two names are tried for
/// one value, they are its names in v1 and in v2.
struct CgroupFiles<'a> {
    folders: &'a [PathBuf],
}

#[derive(Default)]
struct DiskBytes {
    read: u64,
    written: u64,
}

impl CgroupFiles<'_> {
    fn text(&self, file: &str) -> Option<String> {
        self.folders.iter().find_map(|folder| text::read_file(folder.join(file)).ok())
    }

    fn number(&self, file: &str) -> Option<u64> {
        self.text(file)?.trim().parse().ok()
    }

    /// Returns the number for the first of `keys` that a file has.
    fn keyed_number(&self, file: &str, keys: &[&str]) -> Option<u64> {
        let content = self.text(file)?;
        keys.iter().find_map(|key| number_for_key(&content, key))
    }

    fn cpu_nanoseconds(&self) -> Option<u64> {
        self.number("cpuacct.usage").or_else(|| self.keyed_number("cpu.stat", &["usage_usec"])?.checked_mul(1000))
    }

    /// Returns the job's anonymous memory, which does not include the page cache.
    fn memory_bytes(&self) -> Option<u64> {
        self.keyed_number("memory.stat", &["total_rss", "anon"])
    }

    fn memory_limit_bytes(&self) -> Option<u64> {
        let limit = self.number("memory.limit_in_bytes").or_else(|| self.number("memory.max"))?;
        (limit < UNLIMITED_BYTES).then_some(limit)
    }

    /// Returns the cores that the job is confined to, as a list such as `0-3,8`.
    fn cores(&self) -> Option<String> {
        let content = self.text("cpuset.cpus.effective").or_else(|| self.text("cpuset.cpus"))?;
        let list = content.trim();
        (!list.is_empty()).then(|| list.to_owned())
    }

    /// Returns the job's I/O on physical disks. Stacked devices are skipped, because the disks below them count the
    /// same bytes again.
    fn disk_bytes(&self, root: &Path) -> Option<DiskBytes> {
        let content = self.text("blkio.throttle.io_service_bytes_recursive").or_else(|| self.text("io.stat"))?;
        let mut total = DiskBytes::default();
        for line in content.lines() {
            let device = line.split(' ').next().unwrap_or_default();
            if !is_stacked_device(root, device) {
                total.read = total.read.saturating_add(number_after(line, [" Read ", " rbytes="]).unwrap_or(0));
                total.written = total.written.saturating_add(number_after(line, [" Write ", " wbytes="]).unwrap_or(0));
            }
        }
        Some(total)
    }

    /// Returns how many of the job's processes the OOM killer has killed.
    fn oom_kills(&self) -> Option<u64> {
        self.keyed_number("memory.events", &["oom_kill"]).or_else(|| self.v1_oom_kills())
    }

    /// Sums the kills in the job's cgroup and below. cgroups v1 counts a kill only in the process's own cgroup.
    fn v1_oom_kills(&self) -> Option<u64> {
        let job_folder = self.folders.iter().find(|folder| folder.join("memory.oom_control").exists())?;
        let entries = walkdir::WalkDir::new(job_folder).max_depth(3).into_iter().flatten();
        let subfolders = entries.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path);
        subfolders
            .filter_map(|folder| CgroupFiles { folders: &[folder] }.keyed_number("memory.oom_control", &["oom_kill"]))
            .reduce(u64::saturating_add)
    }
}

/// Returns whether the block device `MAJOR:MINOR` is built on other devices, as a logical volume is.
fn is_stacked_device(root: &Path, device: &str) -> bool {
    let underlying_devices = root.join("sys/dev/block").join(device).join("slaves");
    underlying_devices.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

/// Returns the number that follows either of `labels` in a line.
fn number_after(line: &str, labels: [&str; 2]) -> Option<u64> {
    labels.iter().find_map(|label| {
        let (_, rest) = line.split_once(label)?;
        rest.split(' ').next()?.parse().ok()
    })
}

/// Records one job's values. Returns the job's total number of OOM kills.
fn record_job(files: &CgroupFiles, job: &JobIdentity, root: &Path, recorder: &mut Recorder) -> u64 {
    let key = |metric| TimeSeriesKey::new(metric, Part::Job, &job.tag);
    if let Some(nanoseconds) = files.cpu_nanoseconds() {
        recorder.rate(key("job_cpus"), nanoseconds, 1e-9);
    }
    if let Some(bytes) = files.memory_bytes() {
        let series = recorder.gauge(key("job_memory"), Some(bytes as f64));
        series.limit = files.memory_limit_bytes().map(|limit| limit as f64);
    }
    if let Some(bytes) = files.disk_bytes(root) {
        recorder.rate(key("job_read"), bytes.read, 1.0);
        recorder.rate(key("job_write"), bytes.written, 1.0);
    }
    let holding = JobAssignment { job: job.tag.clone(), cores: files.cores(), gpus: job.gpus.clone() };
    let at = recorder.at;
    recorder.chunk().assignments.push((holding, at));

    let Some(oom_kills) = files.oom_kills() else { return 0 };
    recorder.gauge(key("job_oom_kills"), Some(oom_kills as f64));
    oom_kills
}

/// One lifetime of a job's cgroup. A cgroup that is created again, for a requeue or a slot's next job, has a new inode.
#[derive(PartialEq, Eq, Hash)]
struct CgroupInstance {
    cgroup: JobCgroup,
    inode: u64,
}

/// What is remembered about a job from one sample to the next.
struct TrackedJob {
    identity: JobIdentity,
    oom_kills: u64,
    processes: JobProcesses,
}

struct JobsProbe {
    root: PathBuf,
    is_kernel_log_enabled: bool,
    reads_processes: bool,
    /// Whether an earlier sample was taken. At the first sample, the CPU time of running jobs may have been reported before.
    has_sampled: bool,
    tracked_jobs: HashMap<CgroupInstance, TrackedJob>,
}

impl JobsProbe {
    fn sample(&mut self, recorder: &mut Recorder) -> anyhow::Result<()> {
        let mut previous_jobs = std::mem::take(&mut self.tracked_jobs);
        let mut resolver = JobResolver::default();
        let mut resolve_error = None;
        let mut unidentified_count = 0;
        for (cgroup, folders) in find_jobs(&self.root, &mut recorder.output)? {
            let Ok(metadata) = folders[0].metadata() else { continue };
            let instance = CgroupInstance { cgroup, inode: metadata.ino() };
            let mut job = match previous_jobs.remove(&instance) {
                Some(job) => job,
                None => match resolver.resolve(&instance.cgroup, &self.root, &folders[0]) {
                    Ok(Some(identity)) => TrackedJob { identity, oom_kills: 0, processes: JobProcesses::default() },
                    Ok(None) => {
                        // A slot without a job is normal: its cgroup can outlast the job.
                        if matches!(instance.cgroup.id, CgroupId::SlurmUnique(_)) {
                            unidentified_count += 1;
                        }
                        continue;
                    }
                    Err(error) => {
                        resolve_error = Some(error);
                        continue;
                    }
                },
            };
            self.sample_job(&instance, &folders, &mut job, recorder);
            self.tracked_jobs.insert(instance, job);
        }
        self.has_sampled = true;
        if unidentified_count > 0 {
            let jobs = counted(unidentified_count, "job");
            recorder.output.add_note(format!("left out {jobs} whose id no slurmstepd shows"));
        }
        match resolve_error {
            Some(error) => Err(error.context("cannot tell which job a slot has")),
            None => Ok(()),
        }
    }

    /// Records one job's values, and an event if the OOM killer has struck since the previous sample.
    fn sample_job(
        &self,
        instance: &CgroupInstance,
        folders: &[PathBuf],
        job: &mut TrackedJob,
        recorder: &mut Recorder,
    ) {
        recorder.host = instance.cgroup.node.clone();
        recorder.counter_generation = instance.inode;
        let oom_kills = record_job(&CgroupFiles { folders }, &job.identity, &self.root, recorder);
        if oom_kills > job.oom_kills && !self.kernel_log_reports_kills(&instance.cgroup) {
            let text =
                format!("the kernel killed {} of the job for memory", counted(oom_kills - job.oom_kills, "task"));
            recorder.event(recorder.at, EventKind::OutOfMemory, Some(job.identity.tag.clone()), &text);
        }
        job.oom_kills = oom_kills;
        if self.reads_processes {
            let busiest = job.processes.sample(&self.root, &folders[0]);
            for (name, cpu_seconds) in busiest.into_iter().filter(|_| self.has_sampled) {
                let key = TimeSeriesKey::new(&format!("{PROCESS_PREFIX}{name}"), Part::Job, &job.identity.tag);
                recorder.gauge(key, Some(cpu_seconds));
            }
        }
    }

    /// Returns whether the `kernel_log` probe reports this cgroup's OOM kills.
    ///
    /// The kernel's log has the exact time and the process, but identifies the job only if the cgroup's name does.
    fn kernel_log_reports_kills(&self, cgroup: &JobCgroup) -> bool {
        matches!(cgroup.id, CgroupId::SlurmJob(_)) && self.is_kernel_log_enabled && kernel_log::is_readable(&self.root)
    }
}

pub fn probe(root: PathBuf, is_kernel_log_enabled: bool, reads_processes: bool) -> Probe {
    let mut probe =
        JobsProbe { root, is_kernel_log_enabled, reads_processes, has_sampled: false, tracked_jobs: HashMap::new() };
    Box::new(move |recorder| probe.sample(recorder))
}
