//! Measures this host's traffic to Lustre, GPFS and NFS, from the counters of their clients.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use gridscope_runtime::text;

use super::kernel_files::{list_folder, read_if_present};
use super::probe::{Recorder, device_key};
use crate::sources::commands;

/// The folders that may hold the statistics of Lustre mounts. Newer clients use debugfs.
const LUSTRE_STATS_FOLDERS: [&str; 2] = ["proc/fs/lustre/llite", "sys/kernel/debug/lustre/llite"];
// Two columns of a line in Lustre's `stats`, which reads `NAME CALLS samples [UNIT] MIN MAX SUM`.
const LUSTRE_CALLS_COLUMN: usize = 1;
const LUSTRE_SUM_COLUMN: usize = 6;

/// The path of GPFS's performance monitor.
const MMPMON: &str = "usr/lpp/mmfs/bin/mmpmon";
const MMPMON_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_MMPMON_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct LustreCounters {
    read_bytes: u64,
    written_bytes: u64,
    opens: u64,
}

impl LustreCounters {
    /// Adds the counters in one mount's `stats` file.
    fn add_mount(&mut self, stats: &str) {
        // A line is absent until its operation is first used.
        let counter = |name, column| lustre_statistic(stats, name, column).unwrap_or(0);
        self.read_bytes = self.read_bytes.saturating_add(counter("read_bytes", LUSTRE_SUM_COLUMN));
        self.written_bytes = self.written_bytes.saturating_add(counter("write_bytes", LUSTRE_SUM_COLUMN));
        self.opens = self.opens.saturating_add(counter("open", LUSTRE_CALLS_COLUMN));
    }
}

fn lustre_statistic(stats: &str, name: &str, column: usize) -> Option<u64> {
    let line = stats.lines().find(|line| line.split_whitespace().next() == Some(name))?;
    line.split_whitespace().nth(column)?.parse().ok()
}

/// Records the traffic and the opens of each Lustre file system, summed over its mounts.
pub fn lustre(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    // Reading debugfs needs root. Without this check, a host that has no Lustre would get a note that says so.
    let has_client = ["proc/fs/lustre", "sys/fs/lustre"].iter().any(|folder| root.join(folder).exists());
    if !has_client {
        return Ok(());
    }
    let mut by_file_system: BTreeMap<String, LustreCounters> = BTreeMap::new();
    for stats_folder in LUSTRE_STATS_FOLDERS {
        for (mount, mount_folder) in list_folder(root.join(stats_folder))? {
            let Some(stats) = read_if_present(mount_folder.join("stats"))? else { continue };
            // A mount's folder is named `FILE_SYSTEM-INSTANCE`.
            let file_system = mount.rsplit_once('-').map_or(mount.as_str(), |(file_system, _)| file_system);
            by_file_system.entry(file_system.into()).or_default().add_mount(&stats);
        }
        if !by_file_system.is_empty() {
            break;
        }
    }
    for (file_system, counters) in by_file_system {
        recorder.rate(device_key("lustre_read", &file_system), counters.read_bytes, 1.0);
        recorder.rate(device_key("lustre_write", &file_system), counters.written_bytes, 1.0);
        recorder.rate(device_key("lustre_opens", &file_system), counters.opens, 1.0);
    }
    Ok(())
}

/// Records the traffic and the opens of each GPFS file system.
pub fn gpfs(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    let mmpmon = root.join(MMPMON);
    if !mmpmon.exists() {
        return Ok(());
    }
    // Each line describes one file system, as alternating keys and values.
    for line in run_mmpmon(&mmpmon)?.lines() {
        let value_of = |key| line.split_whitespace().skip_while(|word| *word != key).nth(1);
        if value_of("_rc_") != Some("0") {
            continue;
        }
        let Some(file_system) = value_of("_fs_") else { continue };
        for (metric, key) in [("gpfs_read", "_br_"), ("gpfs_write", "_bw_"), ("gpfs_opens", "_oc_")] {
            if let Some(count) = value_of(key).and_then(|value| value.parse().ok()) {
                recorder.rate(device_key(metric, file_system), count, 1.0);
            }
        }
    }
    Ok(())
}

/// Returns mmpmon's response to the request `fs_io_s`.
fn run_mmpmon(mmpmon: &Path) -> anyhow::Result<String> {
    let mut command = Command::new("sh");
    command.args(["-c", r#"echo fs_io_s | "$0" -p -s"#]).arg(mmpmon);
    let result = commands::run_command("mmpmon", command, MMPMON_TIMEOUT, |output| {
        io::read_to_string(text::utf8_reader(output.take(MAX_MMPMON_OUTPUT_BYTES)))
    });
    match result {
        Ok(response) => Ok(response?),
        Err(error) => {
            let hint = if rustix::process::geteuid().is_root() { "" } else { "; it needs root" };
            anyhow::bail!("{error}{hint}")
        }
    }
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct NfsCounters {
    read_bytes: u64,
    written_bytes: u64,
}

/// Parses the `bytes:` line of a mount in `mountstats`, for the bytes that were read from and written to the server.
fn parse_nfs_bytes(line: &str) -> Option<NfsCounters> {
    let words = line.trim_start().strip_prefix("bytes:")?.split_whitespace();
    let columns: Vec<u64> = words.filter_map(|word| word.parse().ok()).collect();
    let [_, _, _, _, read_bytes, written_bytes, ..] = columns[..] else { return None };
    Some(NfsCounters { read_bytes, written_bytes })
}

/// Records the traffic to each NFS server. It is not broken down by export, because an export's path can name a person.
pub fn nfs(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    let mountstats = read_if_present(root.join("proc/self/mountstats"))?.unwrap_or_default();
    // Mounts of the same export share their counters, and the set keeps them from being counted twice.
    let mut exports = BTreeSet::new();
    let mut server = "";
    for line in mountstats.lines() {
        if let Some(export) = line.strip_prefix("device ").and_then(|rest| rest.split(' ').next()) {
            server = export.split(":/").next().unwrap_or(export);
        }
        if let Some(counters) = parse_nfs_bytes(line) {
            exports.insert((server, counters));
        }
    }
    let mut by_server: BTreeMap<&str, NfsCounters> = BTreeMap::new();
    for (server, counters) in exports {
        let total = by_server.entry(server).or_default();
        total.read_bytes = total.read_bytes.saturating_add(counters.read_bytes);
        total.written_bytes = total.written_bytes.saturating_add(counters.written_bytes);
    }
    for (server, total) in by_server {
        recorder.rate(device_key("nfs_read", server), total.read_bytes, 1.0);
        recorder.rate(device_key("nfs_write", server), total.written_bytes, 1.0);
    }
    Ok(())
}
