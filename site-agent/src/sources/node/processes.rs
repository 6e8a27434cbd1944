//! Measures which of a job's processes use its CPU time. Only a process's name is read, and never its arguments.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use gridscope_runtime::text;
use procfs::FromRead;
use procfs::process::Stat;

/// The number of names that one sample of a job has.
const MAX_NAMES: usize = 3;
/// The number of names that one job can have in all. Each name is a time series, and a host's series are limited.
const MAX_NAMES_PER_JOB: usize = 12;
/// The CPU time in one sample with which a name begins to be reported. Shells and short commands stay below it.
const MIN_CPU_SECONDS: f64 = 0.2;
/// The limit on the processes that are read for one job in one sample.
const MAX_PROCESSES: usize = 4096;
/// How far below a job's cgroup its processes are searched for. Slurm puts them in `step_N/user/task_N`.
const MAX_CGROUP_DEPTH: usize = 4;

/// A process, told from a later process with the same id by its start time.
#[derive(PartialEq, Eq, Hash)]
struct ProcessId {
    pid: i32,
    started_ticks: u64,
}

/// The CPU time that each of one job's processes had used at the previous sample.
#[derive(Default)]
pub struct JobProcesses {
    ticks_by_process: HashMap<ProcessId, u64>,
    reported_names: Vec<String>,
}

impl JobProcesses {
    /// Returns the busiest names, each with the CPU seconds that its processes have used since the previous call.
    pub fn sample(&mut self, root: &Path, cgroup: &Path) -> Vec<(String, f64)> {
        let previous = std::mem::take(&mut self.ticks_by_process);
        let mut ticks_by_name = BTreeMap::<String, u64>::new();
        for stat in process_ids(cgroup).take(MAX_PROCESSES).filter_map(|pid| read_stat(root, pid)) {
            let id = ProcessId { pid: stat.pid, started_ticks: stat.starttime };
            let ticks = stat.utime.saturating_add(stat.stime);
            let new_ticks = ticks.saturating_sub(previous.get(&id).copied().unwrap_or(0));
            // cgroups v1 lists a process in the cgroup of each of its threads.
            let is_first_listing = self.ticks_by_process.insert(id, ticks).is_none();
            if is_first_listing && new_ticks > 0 {
                *ticks_by_name.entry(stat.comm.replace(char::is_control, "?")).or_default() += new_ticks;
            }
        }
        let mut busiest = Vec::from_iter(ticks_by_name);
        busiest.sort_by_key(|(_, ticks)| Reverse(*ticks));
        let ticks_per_second = procfs::ticks_per_second() as f64;
        let with_seconds = busiest.into_iter().map(|(name, ticks)| (name, ticks as f64 / ticks_per_second));
        with_seconds.filter(|(name, seconds)| self.admit_name(name, *seconds)).take(MAX_NAMES).collect()
    }

    fn admit_name(&mut self, name: &String, cpu_seconds: f64) -> bool {
        if self.reported_names.contains(name) {
            return true;
        }
        let is_admitted = cpu_seconds >= MIN_CPU_SECONDS && self.reported_names.len() < MAX_NAMES_PER_JOB;
        if is_admitted {
            self.reported_names.push(name.clone());
        }
        is_admitted
    }
}

/// Lists the processes in a cgroup and below it. A job can end at any time, so a file that cannot be read is skipped.
fn process_ids(cgroup: &Path) -> impl Iterator<Item = u32> {
    let entries = walkdir::WalkDir::new(cgroup).max_depth(MAX_CGROUP_DEPTH).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_dir()).flat_map(|folder| {
        let list = text::read_file(folder.path().join("cgroup.procs")).unwrap_or_default();
        Vec::from_iter(list.lines().filter_map(|line| line.parse::<u32>().ok()))
    })
}

fn read_stat(root: &Path, pid: u32) -> Option<Stat> {
    Stat::from_file(root.join(format!("proc/{pid}/stat"))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_added_up_by_name_and_counted_once() {
        let root = tempfile::tempdir().unwrap();
        let cgroup = root.path().join("job_7");
        let write = |path: &Path, content: String| {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        };
        let set_process = |pid: u32, name: &str, started: u64, seconds: u64| {
            let ticks = seconds * procfs::ticks_per_second();
            let stat =
                format!("{pid} ({name}) R 1 1 1 0 -1 0 0 0 0 0 {ticks} 0 0 0 20 0 1 0 {started}{}", " 0".repeat(30));
            write(&root.path().join(format!("proc/{pid}/stat")), stat);
        };
        write(&cgroup.join("step_0/user/task_0/cgroup.procs"), "10\n11\n12\n99\n".into());
        write(&cgroup.join("step_0/cgroup.procs"), "10\n".into());
        let mut processes = JobProcesses::default();
        for (pid, name, seconds) in [(10, "gmx_mpi", 5), (11, "gmx_mpi", 4), (12, "a) b", 1)] {
            set_process(pid, name, 100, seconds);
        }
        assert_eq!(processes.sample(root.path(), &cgroup), [("gmx_mpi".into(), 9.0), ("a) b".into(), 1.0)]);

        set_process(10, "gmx_mpi", 100, 8);
        set_process(11, "gzip", 200, 2);
        assert_eq!(processes.sample(root.path(), &cgroup), [("gmx_mpi".into(), 3.0), ("gzip".into(), 2.0)]);
    }
}
