//! The numbers by which Slurm allocates a node's GPUs and MIG instances.
//!
//! slurmd sorts its GPUs by device file, and then by their place in `Links`. NVML's autodetection gives a whole GPU its
//! place on the PCI bus. It gives a MIG instance no links, which sorts it last; before Slurm 23.02.7, it gave the
//! instance's place within its GPU.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gridscope_schema::hostlist;

use crate::sources::commands;

/// The last two are where slurmd keeps the files of a cluster without local configuration.
const CONFIG_FOLDERS: [&str; 5] =
    ["etc/slurm", "etc/slurm-llnl", "usr/local/etc", "run/slurm/conf", "var/spool/slurmd/conf-cache"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    DeviceFiles,
    InstancesLast,
    InstancesInterleaved,
}

pub struct Card {
    pub uuid: String,
    /// On the PCI bus.
    pub position: u32,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
    /// The UUIDs of its MIG instances, in NVML's order.
    pub instances: Vec<String>,
}

/// By UUID. A GPU that has instances is not allocated itself.
pub fn numbers(cards: &[Card], order: Order) -> BTreeMap<String, u32> {
    let mut ranked = Vec::new();
    for card in cards {
        if card.instances.is_empty() {
            let link = if order == Order::DeviceFiles { 0 } else { card.position };
            ranked.push(((link, card.minor, 0), &card.uuid));
        }
        for (place, uuid) in (0..).zip(&card.instances) {
            let link = match order {
                Order::DeviceFiles => 0,
                Order::InstancesLast => u32::MAX,
                Order::InstancesInterleaved => place,
            };
            ranked.push(((link, card.minor, place), uuid));
        }
    }
    ranked.sort();
    ranked.into_iter().map(|(_, uuid)| uuid.clone()).zip(0..).collect()
}

/// For what `slurmd -V` prints, such as `slurm-wlm 22.05.8`.
fn order_of_release(version: &str) -> Option<Order> {
    let parts = version.split_whitespace().last()?.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    let release = Some(Vec::from_iter(parts)).filter(|release| release.len() >= 3)?;
    Some(if release[..] < [23, 2, 7][..] { Order::InstancesInterleaved } else { Order::InstancesLast })
}

/// The order of the installed release, with autodetection.
pub fn detected_order() -> Order {
    let ask = |program| order_of_release(&commands::first_line(program, &["-V"], Duration::from_secs(5)).ok()?);
    ["slurmd", "squeue"].into_iter().find_map(ask).unwrap_or(Order::InstancesLast)
}

/// Whether this text of `gres.conf` lists the host's GPUs with neither autodetection nor links.
fn lists_device_files(text: &str, host: &str) -> bool {
    let mut has_files = false;
    let mut has_links = false;
    let mut default_detection = None;
    let mut own_detection = None;
    for line in text.replace("\\\n", " ").to_ascii_lowercase().lines() {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        let members = BTreeMap::from_iter(words.filter_map(|word| word.split_once('=')));
        let detection = members.get("autodetect").map(|method| !method.starts_with("off"));
        match members.get("nodename").map(|list| hostlist::expand(list).unwrap_or_default()) {
            Some(names) if names.iter().all(|name| !hostlist::short_name(name).eq_ignore_ascii_case(host)) => continue,
            Some(_) => own_detection = detection.or(own_detection),
            None => default_detection = detection.or(default_detection),
        }
        if members.get("name") == Some(&"gpu") {
            has_files |= members.contains_key("file") || members.contains_key("multiplefiles");
            has_links |= members.contains_key("links");
        }
    }
    has_files && !has_links && own_detection.or(default_detection) != Some(true)
}

/// Whether Slurm numbers this host's GPUs by their device files, going by its `gres.conf`.
pub fn is_by_device_file(root: &Path, host: &str) -> bool {
    let configured = std::env::var_os("SLURM_CONF").map(|file| PathBuf::from(file).with_file_name("gres.conf"));
    let usual = CONFIG_FOLDERS.iter().map(|folder| root.join(folder).join("gres.conf"));
    let text = configured.into_iter().chain(usual).find_map(|path| std::fs::read_to_string(path).ok());
    text.is_some_and(|text| lists_device_files(&text, &hostlist::short_name(host)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_has_its_own_order_of_gpus_and_instances() {
        let card = |uuid: &str, position, minor, instances: &[&str]| Card {
            uuid: uuid.into(),
            position,
            minor,
            instances: instances.iter().map(|uuid| uuid.to_string()).collect(),
        };
        let cards = [card("A", 0, 2, &["a0", "a1"]), card("B", 1, 0, &["b0", "b1"]), card("C", 2, 1, &[])];
        let listed = |order| {
            let by_number =
                BTreeMap::from_iter(numbers(&cards, order).into_iter().map(|(uuid, number)| (number, uuid)));
            Vec::from_iter(by_number.into_values()).join(" ")
        };
        assert_eq!(listed(order_of_release("slurm 23.02.7").unwrap()), "C b0 b1 a0 a1");
        assert_eq!(listed(order_of_release("slurm-wlm 22.05.8").unwrap()), "b0 a0 b1 a1 C");
        assert_eq!(listed(Order::DeviceFiles), "b0 b1 C a0 a1");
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
