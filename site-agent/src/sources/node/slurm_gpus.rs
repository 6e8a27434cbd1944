//! Works out the numbers by which Slurm allocates a node's GPUs and MIG instances.
//!
//! slurmd sorts its GPUs by device file, and then again by their position in `Links`. With NVML autodetection, a whole
//! GPU's position is its position on the PCI bus. A MIG instance has no links, so it sorts last. Before Slurm 23.02.7,
//! a MIG instance had its position within its GPU.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gridscope_runtime::text;
use gridscope_schema::hostlist;

use crate::sources::commands;

/// The folders that may hold `gres.conf`. The last two are slurmd's caches in a configless cluster.
const CONFIG_FOLDERS: [&str; 5] =
    ["etc/slurm", "etc/slurm-llnl", "usr/local/etc", "run/slurm/conf", "var/spool/slurmd/conf-cache"];
/// The first release that sorts MIG instances after whole GPUs.
const FIRST_RELEASE_WITH_INSTANCES_LAST: [u32; 3] = [23, 2, 7];
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

/// The order in which Slurm numbers GPUs and MIG instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuOrder {
    /// The order without autodetection and without links.
    DeviceFiles,
    /// The order with autodetection, from Slurm 23.02.7 on.
    InstancesLast,
    /// The order with autodetection, before Slurm 23.02.7.
    InstancesInterleaved,
}

/// A physical GPU.
pub struct Gpu {
    pub uuid: String,
    /// The GPU's position among the GPUs on the PCI bus.
    pub pci_position: u32,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
    /// The UUIDs of the GPU's MIG instances, in NVML's order.
    pub mig_instances: Vec<String>,
}

/// A GPU or a MIG instance that Slurm can allocate. The fields are in the order of slurmd's sort keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Allocatable<'a> {
    link_position: u32,
    minor: u32,
    position_in_gpu: u32,
    uuid: &'a str,
}

/// Returns Slurm's number for each GPU and MIG instance, by UUID. A GPU that has MIG instances has no number itself.
pub fn numbers_by_uuid(gpus: &[Gpu], order: GpuOrder) -> BTreeMap<String, u32> {
    let mut devices = Vec::new();
    for gpu in gpus {
        if gpu.mig_instances.is_empty() {
            let link_position = if order == GpuOrder::DeviceFiles { 0 } else { gpu.pci_position };
            devices.push(Allocatable { link_position, minor: gpu.minor, position_in_gpu: 0, uuid: &gpu.uuid });
        }
        for (position_in_gpu, uuid) in (0..).zip(&gpu.mig_instances) {
            let link_position = match order {
                GpuOrder::DeviceFiles => 0,
                GpuOrder::InstancesLast => u32::MAX,
                GpuOrder::InstancesInterleaved => position_in_gpu,
            };
            devices.push(Allocatable { link_position, minor: gpu.minor, position_in_gpu, uuid });
        }
    }
    devices.sort();
    devices.into_iter().map(|device| device.uuid.to_owned()).zip(0..).collect()
}

/// Returns a release's order with autodetection, from the output of `slurmd -V`, such as `slurm-wlm 22.05.8`.
fn order_of_release(version_line: &str) -> Option<GpuOrder> {
    let version = version_line.split_whitespace().last()?;
    let release: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if release.len() < 3 {
        return None;
    }
    let is_older = release[..] < FIRST_RELEASE_WITH_INSTANCES_LAST[..];
    Some(if is_older { GpuOrder::InstancesInterleaved } else { GpuOrder::InstancesLast })
}

/// Returns the installed release's order with autodetection. A recent release is assumed if the version is unknown.
pub fn order_of_installed_release() -> GpuOrder {
    let order_of_program = |program| {
        let version_line = commands::first_line(program, &["-V"], COMMAND_TIMEOUT).ok()?;
        order_of_release(&version_line)
    };
    order_of_program("slurmd").or_else(|| order_of_program("squeue")).unwrap_or(GpuOrder::InstancesLast)
}

/// Returns whether a `gres.conf` lists the host's GPUs by file, with neither autodetection nor links.
fn lists_device_files(gres_conf: &str, host: &str) -> bool {
    let mut has_files = false;
    let mut has_links = false;
    let mut global_autodetect = None;
    let mut host_autodetect = None;
    for line in gres_conf.replace("\\\n", " ").to_ascii_lowercase().lines() {
        let without_comment = line.split('#').next().unwrap_or_default();
        let parameters: BTreeMap<&str, &str> =
            without_comment.split_whitespace().filter_map(|word| word.split_once('=')).collect();
        let autodetect = parameters.get("autodetect").map(|method| !method.starts_with("off"));
        match parameters.get("nodename") {
            Some(node_list) if includes_host(node_list, host) => host_autodetect = autodetect.or(host_autodetect),
            Some(_) => continue,
            None => global_autodetect = autodetect.or(global_autodetect),
        }
        if parameters.get("name") == Some(&"gpu") {
            has_files |= parameters.contains_key("file") || parameters.contains_key("multiplefiles");
            has_links |= parameters.contains_key("links");
        }
    }
    let uses_autodetect = host_autodetect.or(global_autodetect).unwrap_or(false);
    has_files && !has_links && !uses_autodetect
}

fn includes_host(node_list: &str, host: &str) -> bool {
    let names = hostlist::expand(node_list).unwrap_or_default();
    names.iter().any(|name| hostlist::short_name(name).eq_ignore_ascii_case(host))
}

/// Returns whether Slurm numbers this host's GPUs by their device files, according to the host's `gres.conf`.
pub fn is_numbered_by_device_file(root: &Path, host: &str) -> bool {
    let from_env = std::env::var_os("SLURM_CONF").map(|file| PathBuf::from(file).with_file_name("gres.conf"));
    let usual_paths = CONFIG_FOLDERS.iter().map(|folder| root.join(folder).join("gres.conf"));
    let gres_conf = from_env.into_iter().chain(usual_paths).find_map(|path| text::read_file(path).ok());
    gres_conf.is_some_and(|content| lists_device_files(&content, &hostlist::short_name(host)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_has_its_own_order_of_gpus_and_instances() {
        let gpu = |uuid: &str, pci_position, minor, mig_instances: &[&str]| Gpu {
            uuid: uuid.into(),
            pci_position,
            minor,
            mig_instances: mig_instances.iter().map(|uuid| uuid.to_string()).collect(),
        };
        let gpus = [gpu("A", 0, 2, &["a0", "a1"]), gpu("B", 1, 0, &["b0", "b1"]), gpu("C", 2, 1, &[])];
        let uuids_in = |order| {
            let by_number: BTreeMap<u32, String> =
                numbers_by_uuid(&gpus, order).into_iter().map(|(uuid, number)| (number, uuid)).collect();
            Vec::from_iter(by_number.into_values()).join(" ")
        };
        assert_eq!(uuids_in(order_of_release("slurm 23.02.7").unwrap()), "C b0 b1 a0 a1");
        assert_eq!(uuids_in(order_of_release("slurm-wlm 22.05.8").unwrap()), "b0 a0 b1 a1 C");
        assert_eq!(uuids_in(GpuOrder::DeviceFiles), "b0 b1 C a0 a1");
    }

    #[test]
    fn gres_conf_says_whether_gpus_go_by_device_file() {
        let files = "Name=gpu File=/dev/nvidia[0-3]";
        for (text, expected) in [
            (files.to_owned(), true),
            (format!("# AutoDetect=nvml\nNodeName=g[1-4] {files}"), true),
            (format!("AutoDetect=nvml\nNodeName=g1 AutoDetect=off {files}"), true),
            (format!("AutoDetect=nvml\n{files}"), false),
            (format!("{files} Links=-1,0"), false),
            (format!("NodeName=g2 {files}"), false),
        ] {
            assert_eq!(lists_device_files(&text, "g1"), expected, "{text}");
        }
    }
}
