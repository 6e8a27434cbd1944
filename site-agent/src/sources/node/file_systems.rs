//! Lustre, GPFS and NFS, as their clients count.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use gridscope_schema::series::{Part, TimeSeriesKey};

use super::probe::{Readings, entries, read};
use crate::sources::commands;

const MMPMON: &str = "usr/lpp/mmfs/bin/mmpmon";

pub fn lustre(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    let mut mounts: BTreeMap<String, [u64; 3]> = BTreeMap::new();
    // Newer clients keep the figures in debugfs. Only where there is a client is it worth saying that this needs root.
    let has_client = ["proc/fs/lustre", "sys/fs/lustre"].iter().any(|folder| root.join(folder).exists());
    for folder in ["proc/fs/lustre/llite", "sys/kernel/debug/lustre/llite"].into_iter().filter(|_| has_client) {
        for (mount, folder) in if mounts.is_empty() { entries(root.join(folder))? } else { BTreeMap::new() } {
            let Some(stats) = read(folder.join("stats"))? else { continue };
            // NAME CALLS samples [UNIT] MIN MAX SUM. A line is absent until it is first used.
            let figure = |name, place| {
                stats
                    .lines()
                    .map(|line| Vec::from_iter(line.split_whitespace()))
                    .find(|words| words.first() == Some(&name))
                    .and_then(|words| words.get(place).and_then(|word: &&str| word.parse::<u64>().ok()))
            };
            let sums = mounts.entry(mount.rsplit_once('-').map_or(&*mount, |(name, _)| name).into()).or_default();
            for (sum, (name, place)) in sums.iter_mut().zip([("read_bytes", 6), ("write_bytes", 6), ("open", 1)]) {
                *sum = sum.saturating_add(figure(name, place).unwrap_or(0));
            }
        }
    }
    for (name, counts) in mounts {
        for (metric, count) in ["lustre_read", "lustre_write", "lustre_opens"].into_iter().zip(counts) {
            readings.rate(TimeSeriesKey::new(metric, Part::Device, &name), count, 1.0);
        }
    }
    Ok(())
}

pub fn gpfs(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    if !root.join(MMPMON).exists() {
        return Ok(());
    }
    let mut command = Command::new("sh");
    command.args(["-c", r#"echo fs_io_s | "$0" -p -s"#]).arg(root.join(MMPMON));
    let text = commands::run_prepared("mmpmon", command, Duration::from_secs(20), |output| {
        io::read_to_string(output.take(1 << 20))
    });
    let text = text.map_err(|error| {
        anyhow::anyhow!("{error}{}", if rustix::process::geteuid().is_root() { "" } else { "; it needs root" })
    })??;
    for line in text.lines() {
        let after = |key| line.split_whitespace().skip_while(|word| *word != key).nth(1);
        let Some(name) = after("_fs_").filter(|_| after("_rc_") == Some("0")) else { continue };
        for (metric, key) in [("gpfs_read", "_br_"), ("gpfs_write", "_bw_"), ("gpfs_opens", "_oc_")] {
            after(key)
                .and_then(|word| word.parse().ok())
                .and_then(|count| readings.rate(TimeSeriesKey::new(metric, Part::Device, name), count, 1.0));
        }
    }
    Ok(())
}

/// By server, since an export's path can name a person. Mounts of one export share their counters.
pub fn nfs(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    let text = read(root.join("proc/self/mountstats"))?.unwrap_or_default();
    let (mut export, mut exports) = ("", BTreeSet::new());
    for line in text.lines() {
        export = line.strip_prefix("device ").and_then(|rest| rest.split(' ').next()).unwrap_or(export);
        let counts = line
            .trim_start()
            .strip_prefix("bytes:")
            .map(|rest| Vec::from_iter(rest.split_whitespace().filter_map(|word| word.parse::<u64>().ok())));
        if let Some([_, _, _, _, read, written, ..]) = counts.as_deref() {
            exports.insert((export.split(":/").next().unwrap_or(export), [*read, *written]));
        }
    }
    let mut servers: BTreeMap<&str, [u64; 2]> = BTreeMap::new();
    for (server, counts) in exports {
        let sums = servers.entry(server).or_default();
        *sums = [0, 1].map(|part| sums[part].saturating_add(counts[part]));
    }
    for (server, sums) in servers {
        for (metric, count) in ["nfs_read", "nfs_write"].into_iter().zip(sums) {
            readings.rate(TimeSeriesKey::new(metric, Part::Device, server), count, 1.0);
        }
    }
    Ok(())
}
